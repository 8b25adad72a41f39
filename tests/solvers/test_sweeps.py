"""Sweeps in the library, against a loop over the task and against closed forms."""

import itertools
import math
import random

import numpy as np
import orjson
import pandas as pd
import pytest
from scipy.stats import norm

import solvers
from app.catalog import examples
from app.kinds import KINDS
from solvers import mdp, options
from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.sweeps import SweepRequest
from solvers.sweeps.pointers import Base
from solvers.sweeps.task import Sweeping
from solvers.sweeps.variants import Variants
from tests.requests import annuity, discounted, machine, put

TASKS = {kind.route: kind.task for kind in KINDS.values()}


def european(**market):
    request = put() | {"method": {"type": "auto"}}
    request["option"]["exercise"] = {"type": "european"}
    request["market"] |= market
    return request


def black_scholes(spot, strike, volatility=0.2, sign=-1):
    d = (math.log(spot / strike) + 0.06) / volatility + volatility / 2
    return sign * (spot * norm.cdf(sign * d) - strike * math.exp(-0.06) * norm.cdf(sign * (d - volatility)))


def patience():
    """Taking 1 now beats waiting a step for `k` while the discount is below 1 / k."""
    rows = [("end", "rest", "end", 0)]
    for k in (2, 4):
        rows += [(f"s{k}", "take", "end", 1), (f"s{k}", "wait", f"w{k}", 0), (f"w{k}", "take", "end", k)]
    names = ("state", "action", "next_state", "reward")
    return discounted([dict(zip(names, row, strict=True)) | {"probability": 1} for row in rows])


def test_every_combination_comes_in_order():
    vary = {"/market/spot": np.array([30, 36, 45]), "/market/volatility": (0.1, 0.4)}
    found = solvers.sweep(options.price, european(), vary=vary)
    pairs = list(itertools.product(*vary.values()))
    assert [tuple(row.values.values()) for row in found.rows] == pairs
    assert found.table()["price"] == pytest.approx([black_scholes(spot, 40, sigma) for spot, sigma in pairs])


def test_a_sheet_of_trades_may_change_types_and_leave_blanks():
    rows = {"ID": ["a", "b", "c", "d"], "/option/payoff/type": ["Call", None, "put", "call"]}
    rows |= {"/option/payoff/strike": [None, 38, -1, 30], "/market/volatility": ["30%", "", "0.2", "high"]}
    first, second, third, fourth = solvers.sweep(options.price, european(), rows=pd.DataFrame(rows)).rows
    assert (first.id, first.values) == ("a", {"/option/payoff/type": "call", "/market/volatility": 0.3})
    assert first.figures["price"] == pytest.approx(black_scholes(36, 40, 0.3, sign=1))
    assert second.figures["price"] == pytest.approx(black_scholes(36, 38))
    assert "/option/payoff/strike" in third.error and "/market/volatility" in fourth.error


def test_variants_share_a_seed_that_nobody_gave():
    rows = solvers.sweep(options.price, put(paths=2000), vary={"/market/spot": [36, 36.0001, 36]}).rows
    assert rows[0].figures == rows[2].figures
    assert abs(rows[1].figures["price"] - rows[0].figures["price"]) < rows[0].figures["std_error"] / 5


def test_each_row_names_the_states_that_changed():
    found = solvers.sweep(mdp.solve, patience(), vary={"/criterion/discount": [0.2, 0.3, 2, 0.4, 0.6, 0.1]})
    assert [row.changed_states for row in found.rows] == [[], ["s4"], None, [], ["s2"], ["s2", "s4"]]
    assert [row.policy for row in found.rows] == [1, 2, None, 2, 3, 1]
    assert found.rows[-1].new_actions == ["take", "take"]


@pytest.mark.parametrize("pointer", ["/model/transitions/0/reward", "/model/transitions/Reward/0"])
def test_a_cell_of_a_table_varies(pointer):
    found = solvers.sweep(mdp.solve, annuity(1), vary={pointer: range(3)})
    assert found.table()["start_value"] == pytest.approx([0, 2, 4], abs=1e-6)


@pytest.mark.parametrize(
    ("pointer", "words"),
    [
        ("/market/spto", "Did you mean 'spot'"),
        ("market/spot", "should be a JSON Pointer"),
        ("/market/kappa", "names nothing"),
        ("/market/spot/0", "a single value"),
        ("/method/paths", "names nothing"),
        ("/", "names nothing"),
    ],
)
def test_a_pointer_that_names_nothing_is_refused(pointer, words):
    for variants in ({"vary": {pointer: [1]}}, {"rows": {pointer: [1]}}):
        with pytest.raises(InputError, match=words):
            solvers.sweep(options.price, european(), **variants)


def test_too_many_variants_are_refused_before_they_are_listed():
    with limited({"variants": 1000}), pytest.raises(InputError, match="SNELL_MAX_VARIANTS"):
        solvers.sweep(options.price, european(), vary={f"/{name}": list(range(1000)) for name in "abcdef"})


def test_a_book_is_laddered_over_shifts_that_it_did_not_have():
    defaults = {"spot": 36, "expiry": 1, "rate": 0.06, "volatility": 0.2, "exercise": "european"}
    book = {"rows": [{"type": "put", "strike": 40, "quantity": -3}], "defaults": defaults}
    found = solvers.sweep(options.chain, book, vary={"/shifts/spot": [-0.1, 0, 0.1]})
    assert found.table()["value"] == pytest.approx([-3 * black_scholes(s, 40) for s in (32.4, 36, 39.6)])


@pytest.mark.parametrize("name", examples())
def test_a_variant_without_changes_is_its_request(name):
    request_type = TASKS[examples()[name].route].request_type
    request = request_type.parse(examples()[name].request)
    variant = request_type.parse(Base(request_type, dict(request)).variant({}))
    assert to_json(variant.model_dump()) == to_json(request.model_dump())


def cut_at_random(make, chance):
    """Work out each part afresh, as another process would, and pass its units through JSON."""
    count = make().count
    cuts = [0, *sorted(chance.sample(range(1, count), min(4, count - 1))), count]
    parts = (range(*ends) for ends in itertools.pairwise(cuts))
    return make().joined(orjson.loads(to_json(unit)) for part in parts for unit in make().units(part))


@pytest.mark.parametrize("seed", range(4))
def test_no_cut_changes_a_sweep(seed):
    chance = random.Random(seed)
    grid = {"type": "grid", "rows": 3, "columns": 4, "exits": [[0, 0]], "slip": 0.1}
    request = {"model": grid, "criterion": {"type": "finite_horizon", "horizon": 4}}
    rows = [
        {"/model/rows": chance.choice([3, 3, 4, 0]), "/criterion/horizon": chance.choice([4, 4, 6])}
        | {"/model/exits/0/1": chance.randrange(4)}
        for _ in range(20)
    ]
    base = Base(mdp.solve.request_type, dict(mdp.solve.request_type.parse(request)))
    make = lambda: Sweeping(mdp.solve, base, Variants(base, SweepRequest(rows=rows), {}), None)  # noqa: E731
    assert cut_at_random(make, chance).dump() == make().whole().dump()


def test_no_cut_changes_a_chain(monkeypatch):
    monkeypatch.setattr("solvers.options.chains.task._GRID_BATCH", 4)
    chance = random.Random(1)
    rows = [
        {"type": chance.choice(["put", "call"]), "strike": chance.choice([-1, 90, 100, 110]), "quantity": 2}
        | {
            "expiry": chance.choice([0.2, 1]),
            "bid": chance.choice([0.01, 11]),
            "ask": chance.choice([12, 500]),
        }
        for _ in range(40)
    ]
    request = {
        "rows": rows,
        "defaults": {"spot": 100, "rate": 0.03},
        "dividends": [{"time": 0.5, "amount": 2}],
    }
    make = lambda: options.chain.divided(options.chain.request_type.parse(request))  # noqa: E731
    assert cut_at_random(make, chance).dump() == make().whole().dump()


def test_a_sweep_starts_warm_and_reads_back_whole():
    request = machine() | {"method": {"type": "value_iteration"}}
    found = solvers.sweep(
        mdp.solve, request, vary={"/criterion/discount": [0.9, 0.5]}, parent=mdp.solve(**request)
    )
    assert found.rows[0].figures["start_value"] == pytest.approx(mdp.solve(**machine()).start_value, abs=2e-6)
    assert type(found).load(*found.dump()) == found
