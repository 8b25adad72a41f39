import json

import numpy as np
import pytest

from solvers.core import progress
from solvers.core.arrays import to_json
from solvers.mdp import approximate
from tests.solvers.mdp.approximation.models import CITY, DISCOUNTED, random_table

METHODS = [
    {"type": "aggregation", "clustering": {"type": "kmeans", "clusters": 3}, "refine": False},
    {"type": "aggregation", "clustering": {"type": "given", "clusters": [{"state": 0, "cluster": "a"}]}},
    {"type": "approximate_lp", "reduced": True},
    {"type": "forward_adp", "steps": 2000},
]


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_request_gives_the_same_proven_answer(method):
    fields = {"model": random_table(4), "criterion": DISCOUNTED, "method": method, "compare": True}
    request, fractions = approximate.request_type.parse(fields), []
    with progress.monitoring(lambda fraction, stage: fractions.append(fraction)):
        result = approximate.run(request)
    again = approximate(**json.loads(to_json(request.model_dump())))
    assert again.values.tolist() == result.values.tolist()
    assert np.abs(result.values - result.optimal_values).max() <= result.error_bound + 1e-9
    assert result.reduction_rate == 1 - len(set(result.clusters)) / 24
    assert 0 <= min(fractions) <= max(fractions) <= 1


@pytest.mark.parametrize(
    "method",
    [
        *METHODS[::2],
        {"type": "aggregation"},
        {"type": "approximate_lp", "refine": False},
        {"type": "approximate_lp", "clustering": {"type": "kmeans"}},
        {"type": "forward_adp"},
        {"type": "forward_adp", "steps": 300},
        {"type": "forward_adp", "regressor": {"type": "polynomial", "degree": 1}},
    ],
)
def test_a_parent_does_not_change_the_answer(method):
    city = {"type": "grid", "rows": 7, "columns": 7, "exits": [[0, 0], [6, 6]], "slip": 0.1}
    request = {"criterion": DISCOUNTED, "method": method, "seed": 1}
    parent, detour = approximate(model=city, **request), city | {"blocked": [[0, 2], [1, 1]]}
    derived, fresh = approximate(model=detour, **request, parent=parent), approximate(model=detour, **request)
    assert derived.values == pytest.approx(fresh.values, abs=2e-6)
    assert derived.repaired == (method["type"] != "forward_adp" and method.get("refine", True))


def test_only_small_models_are_quick():
    requests = [{"model": CITY | {"rows": rows}, "criterion": DISCOUNTED} for rows in (16, 1000)]
    assert [approximate.request_type.parse(request).is_quick() for request in requests] == [True, False]
