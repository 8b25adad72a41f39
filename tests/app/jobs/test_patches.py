import pytest

from app.jobs.patches import merge


@pytest.mark.parametrize(
    ("target", "patch", "merged"),
    [
        ({"a": 1, "b": {"c": 2, "d": 3}}, {"a": None, "b": {"c": [4]}}, {"b": {"c": [4], "d": 3}}),
        ({"a": [1]}, {"a": {"b": None}}, {"a": {}}),
        ({"type": "x", "size": 1}, {"type": "x"}, {"type": "x", "size": 1}),
        ({"type": "x", "size": 1}, {"type": "y"}, {"type": "y"}),
        ({"spot": 1}, {"type": "put"}, {"spot": 1, "type": "put"}),
        ({"state": [1]}, {"dataset": "d"}, {"dataset": "d"}),
        ({"job": "j"}, {"state": [1]}, {"state": [1]}),
        ({"job": "j"}, {}, {"job": "j"}),
    ],
)
def test_merge(target, patch, merged):
    assert merge(target, patch) == merged
