"""A patch to a request's policy, as `derive` applies it."""

import pytest

from solvers.core.patches import merge
from solvers.mdp import bounds, evaluate

FORMS = [
    {"stock=0": "order=2", "stock=1": "order=0", "stock=2": None},
    {"formulas": {"order": "2 - stock"}},
    {"state": ["stock=0"], "action": ["order=1"]},
    [{"state": "stock=0", "action": "order=1"}],
    {"dataset": "a", "columns": {"action": "choice"}},
    {"job": "b"},
]


def patched(task, policy, changes):
    patch = {"policy": changes}
    return task.request_type.amended(merge({"policy": policy}, patch, [task.request_type]), patch)["policy"]


@pytest.mark.parametrize("task", [evaluate, bounds])
def test_a_policy_in_another_form_replaces_the_old_one(task):
    for old in FORMS:
        for new in FORMS[1:]:
            assert patched(task, old, new) == new
    for old in FORMS[1:]:
        assert patched(task, old, {"stock=0": "order=1"}) == {"stock=0": "order=1"}


@pytest.mark.parametrize(
    ("old", "changes", "new"),
    [
        ({"a": "run", "b": 1, "end": None}, {"b": "stop"}, {"a": "run", "b": "stop", "end": None}),
        ({"a": "run", "b": "run"}, {"b": None}, {"a": "run"}),
        ({"formulas": {"x": "1", "y": "2"}}, {"formulas": {"y": "3"}}, {"formulas": {"x": "1", "y": "3"}}),
        ({"state": ["a"], "action": ["run"]}, {"action": ["stop"]}, {"state": ["a"], "action": ["stop"]}),
        ({"dataset": "a"}, {"columns": {"action": "do"}}, {"dataset": "a", "columns": {"action": "do"}}),
    ],
)
def test_a_patch_in_the_same_form_amends_the_policy(old, changes, new):
    assert patched(evaluate, old, changes) == new
