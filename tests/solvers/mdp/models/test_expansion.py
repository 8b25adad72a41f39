"""Formula models beside plain loops, which evaluate the same texts with Python itself."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import stats

from solvers import mdp
from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.mdp.models import formula
from solvers.mdp.models.base import Form
from solvers.mdp.models.formula import FormulaModel
from tests.solvers.mdp.oracles import METHODS, discounted

FUNCTIONS = {"exp": math.exp, "sqrt": math.sqrt, "where": lambda c, a, b: a if c else b}
THREE = {"type": "finite_horizon", "horizon": 3, "discount": 0.9}


@pytest.fixture
def always_shared(monkeypatch):
    monkeypatch.setattr(formula, "_is_worth_sharing", lambda rows: True)


def rouwenhorst(spec):
    """By the textbook's recursion on matrices."""
    size, p = spec["points"], (1 + spec["persistence"]) / 2
    matrix = np.ones((1, 1))
    for _ in range(size - 1):
        corners = product([(0, 1), (1, 0)], repeat=2)
        matrix = sum(np.pad(matrix, pads) * (p if pads[0] == pads[1] else 1 - p) for pads in corners)
        matrix[1:-1] /= 2
    reach = spec["std"] * math.sqrt((size - 1) / (1 - spec["persistence"] ** 2))
    return spec.get("mean", 0) + np.linspace(-reach, reach, size), matrix


def points_of(spec):
    if spec.get("type") == "ar1":
        return rouwenhorst(spec)[0].tolist()
    return spec.get("values") or list(range(spec["min"], spec["max"] + 1))


def draws(spec, value):
    if spec["type"] == "discrete":
        return list(zip(map(value, spec["values"]), map(value, spec["probabilities"]), strict=True))
    if spec["type"] == "binomial":
        trials = value(spec["trials"])
        return [(k, stats.binom.pmf(k, trials, value(spec["probability"]))) for k in range(trials + 1)]
    law, cap = stats.poisson(value(spec["mean"])), spec["max"]
    return [*((k, law.pmf(k)) for k in range(cap)), (cap, law.sf(cap - 1))]


def looped(model, time=0):
    """Return the probabilities and the mean rewards by state and action, with −∞ where that is barred."""
    grids = {name: points_of(spec) for name, spec in model["state"].items()}
    states, actions = (
        list(product(*grids.values())),
        list(product(*map(points_of, model["actions"].values()))),
    )
    moves, rewards = np.zeros((len(states), len(actions), len(states))), np.zeros((len(states), len(actions)))
    for (s, state), (a, action) in product(enumerate(states), enumerate(actions)):
        names = FUNCTIONS | dict(zip([*grids, *model["actions"]], state + action, strict=True)) | {"t": time}

        def value(text, names=names):
            return eval(str(text), names)

        if not all(map(value, model.get("constraints", []))):
            rewards[s, a] = -np.inf
            continue
        for outcome in product(*(draws(spec, value) for spec in model["noise"].values())):
            names |= {name: drawn for name, (drawn, _) in zip(model["noise"], outcome, strict=True)}
            weights = np.array(math.prod(chance for _, chance in outcome))
            rewards[s, a] += weights * value(model["reward"])
            for name, points in grids.items():
                if name in model["next"]:
                    own = [
                        np.interp(value(model["next"][name]), points, unit) for unit in np.eye(len(points))
                    ]
                else:
                    own = rouwenhorst(model["state"][name])[1][points.index(names[name])]
                weights = np.multiply.outer(weights, own)
            moves[s, a] += weights.ravel()
    return moves, rewards


def random_model(seed, time="0"):
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    state = {
        "s": {"min": -1, "max": 2},
        "k": {"min": 0, "max": 2},
        "y": pick(
            {"values": [0, 0.5, 2]}, {"type": "ar1", "points": 3, "persistence": pick(-0.4, 0.7), "std": 0.3}
        ),
    }
    following = {
        "s": pick("max(min(s + u - d, 2), -1)", "max(min(max(s - d, 0) + k - w, 2), -1)", "min(u, 2) - 1"),
        "k": pick("(k + 1) % 3", "u", f"where(w > 0, 0, (k + {time}) % 3)", "k"),
    }
    if "values" in state["y"]:
        following["y"] = pick(
            "min(0.7 * y + 0.3 * u, 2)", "2 * v", "min(y * (0.5 + w), 2)", "where(u > 0, 0.5, y)"
        )
    noise = {
        "d": pick(
            {"type": "poisson", "mean": pick(1.2, f"0.5 + k + {time}", "exp(y) * v"), "max": 3},
            {"type": "binomial", "trials": pick(2, "s + 1", "u"), "probability": pick(0.3, "v", "k / 2")},
        ),
        "w": {
            "type": "discrete",
            "values": [0, pick(1, "k")],
            "probabilities": pick([0.6, 0.4], ["1 - v", "v"]),
        },
    }
    terms = [
        "2 * min(s + u, d)",
        "-(u > 0)",
        "w * y",
        f"-v * (d - {time})",
        "sqrt(k + w)",
        "-(s - d * w) ** 2 / 4",
    ]
    return {
        "type": "formula",
        "state": {name: state[name] for name in generator.permutation(list(state)).tolist()},
        "actions": {"u": {"min": 0, "max": 2}, "v": {"values": [0.25, 1]}},
        "noise": noise,
        "constraints": pick([], ["s + u <= 2"], [f"u != (k + {time}) % 3 or v < 1"]),
        "next": following,
        "reward": " + ".join(generator.choice(terms, 3, replace=False)),
    }


def optimum(moves, rewards, discount=0.9):
    values = np.zeros(len(rewards))
    for _ in range(400):
        values = (rewards + discount * moves @ values).max(axis=1)
    return values


@pytest.mark.parametrize("seed", range(40))
def test_shared_and_expanded_rows_agree_with_plain_loops(seed, always_shared):
    model = random_model(seed)
    moves, rewards = looped(model)
    spec, is_allowed = FormulaModel.parse(model), np.isfinite(rewards)
    shared, expanded = spec.build(Form(by_outcome=False)), spec.build()
    assert shared.rows.sharing is not None and expanded.rows.sharing is None
    for built in (shared, expanded):
        assert built.matrix().toarray() == pytest.approx(moves[is_allowed], abs=1e-14)
        assert built.rewards == pytest.approx(rewards[is_allowed], abs=1e-13)
    result = mdp.solve(model=model, criterion=discounted(), method=METHODS[seed % len(METHODS)])
    assert np.abs(result.values - optimum(moves, rewards)).max() <= result.error_bound + 1e-12 <= 1e-6


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("criterion", [{"type": "average"}, {"type": "total"}, THREE])
def test_every_criterion_takes_shared_rows(seed, criterion, always_shared):
    model = random_model(seed) | {"terminal": "s == 2 and k == 0"} if seed % 2 else random_model(seed)
    model["reward"] += " - 20"
    request = {"criterion": criterion, "policy": {"formulas": {"u": "0", "v": "0.25"}}}
    shared = mdp.evaluate(model=model, **request)
    policy = {name: cells for name, cells in shared.table().items() if name in ("time", "state", "action")}
    expanded = mdp.evaluate(model=FormulaModel.parse(model).build(), **request | {"policy": policy})
    for name in ("gain", "optimal_gain") if criterion["type"] == "average" else ("values", "optimal_values"):
        assert getattr(shared, name) == pytest.approx(getattr(expanded, name), abs=2e-6, nan_ok=True)


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_period_may_change_everything(seed, is_shared, request):
    if is_shared:
        request.getfixturevalue("always_shared")
    model = random_model(seed, time="t") | {"terminal_reward": "s * t"}
    result = mdp.solve(model=model, criterion=THREE)
    values = 3.0 * result.table()["s"][: len(result.states)]
    for time in (2, 1, 0):
        moves, rewards = looped(model, time)
        values = (rewards + 0.9 * moves @ values).max(axis=1)
        assert result.values[time] == pytest.approx(values, abs=1e-12)
    assert mdp.evaluate(model=model, criterion=THREE, policy=result).values == pytest.approx(result.values)
    gap = mdp.bounds(model=model, criterion=THREE, policy=result, start=result.states[5], seed=0)
    assert gap.interval == pytest.approx([values[5], values[5]])


def pipeline(order, lead=2):
    state = {
        "month": {"min": 0, "max": 3},
        "s": {"min": 0, "max": 12},
        "due": {"size": lead, "min": 0, "max": 3},
    }
    return {
        "type": "formula",
        "parameters": {"mu": [0.5, 1, 3, 2]},
        "state": {name: state[name] for name in order},
        "actions": {"o": {"min": 0, "max": 3}},
        "noise": {"d": {"type": "poisson", "mean": "mu[month]"}},
        "next": {"month": "(month + 1) % 4", "s": "min(max(s - d, 0) + due[0], 12)", "due": "[*due[1:], o]"},
        "cost": "max(s - d, 0) + 9 * max(d - s, 0) + 4 * (o > 0)",
    }


@pytest.mark.parametrize("order", [("month", "s", "due"), ("due", "month", "s")])
@pytest.mark.parametrize("criterion", [discounted(0.999), {"type": "average"}])
def test_seasons_are_swept_phase_by_phase(order, criterion, always_shared, monkeypatch):
    exact = mdp.solve(model=pipeline(order), criterion=criterion, method=METHODS[2])
    monkeypatch.setattr("solvers.mdp.exact.linear.chain.Chain.unshared", None)
    result = mdp.solve(model=pipeline(order), criterion=criterion)
    assert result.converged and result.iterations < 20
    assert result.start_value == pytest.approx(exact.start_value, abs=2e-6)


def test_the_limit_counts_pairs_and_stored_outcomes():
    model = pipeline(("month", "s", "due"), lead=5)
    with limited({"transitions": 250_000}):
        assert mdp.solve(model=model, criterion=discounted()).converged
        with pytest.raises(InputError, match="transitions, past the limit"):
            mdp.solve(model=model, criterion=discounted(), uncertainty={"type": "l1", "radius": 0.1})
    with limited({"transitions": 213_000}), pytest.raises(InputError, match="past the limit"):
        mdp.solve(model=model, criterion=discounted())


def test_a_parameter_may_hold_a_year_of_hours():
    prices = np.random.default_rng(0).uniform(10, 90, 8760)
    battery = {
        "type": "formula",
        "parameters": {"price": prices},
        "state": {"full": {"min": 0, "max": 1}},
        "actions": {"keep": {"min": 0, "max": 1}},
        "next": {"full": "keep"},
        "reward": "(price / 2)[t] * (full - keep)",
    }
    result = mdp.solve(model=battery, criterion={"type": "finite_horizon", "horizon": 8760})
    assert result.values[0, 0] == pytest.approx(np.diff(prices).clip(min=0).sum() / 2)


SEATS = {
    "type": "formula",
    "state": {
        "seats": {"min": 0, "max": 3},
        "z": {"type": "ar1", "points": 3, "persistence": 0.6, "std": 0.2},
    },
    "actions": {"price": {"values": [60, 90.5]}},
    "noise": {"d": {"type": "binomial", "trials": "seats", "probability": "exp(z - price / (50 + 10 * t))"}},
    "next": {"seats": "seats - d"},
    "reward": "price * d",
}


def test_real_values_are_named_and_found():
    result = mdp.solve(model=SEATS, criterion=THREE)
    assert result.states[:3].tolist() == [
        "seats=0,z=-0.353553390593",
        "seats=0,z=0",
        "seats=0,z=0.353553390593",
    ]
    assert result.act([{"seats": 3, "z": -math.sqrt(1 / 8)}], 0).values == result.values[0, 9]
    assert set(result.table()["price"][:36]) == {60, 90.5}
    rule = mdp.evaluate(model=SEATS, criterion=THREE, policy={"formulas": {"price": "where(t, 90.5, 70)"}})
    assert rule.policy[:, 0].tolist() == ["price=60", "price=90.5", "price=90.5"]
    assert rule.repaired_share == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"noise": {"d": SEATS["noise"]["d"] | {"trials": "seats / 2"}}},
            "/noise/d/trials: .*'seats=1,.*t=0.* whole",
        ),
        ({"noise": {"d": SEATS["noise"]["d"] | {"probability": "t"}}}, "/noise/d/probability: .*t=2"),
        ({"noise": {"d": {"type": "poisson", "mean": "z", "max": 0}}}, "/noise/d/mean: .*z=-0.35"),
        ({"noise": {"d": {"type": "poisson", "mean": "d"}}}, "/noise/d/mean: .*'d' is unknown"),
        ({"actions": {"price": {"values": [90, 60]}}}, "/actions/price/values: .*rising"),
        ({"actions": {"price": {"values": [1, 1 + 1e-14]}}}, "12 digits"),
        ({"actions": {"price": {"values": [60], "max": 70}}}, "either `values`"),
        ({"next": {"seats": "seats - d", "z": "z"}}, "/next/z: .*by itself"),
        ({"next": {}}, "/next/seats"),
        ({"state": SEATS["state"] | {"z": SEATS["state"]["z"] | {"persistence": 1}}}, "/state/z/persistence"),
        ({"terminal": "t == 2"}, "/terminal: .*no `t`"),
        ({"constraints": ["t < 2 or seats > 0"]}, "'seats=0,.* no action at time 2"),
        ({"measures": {"odd": "1 / d"}}, "/measures/odd: .*d '0.0', this overflows or is undefined"),
    ],
)
def test_a_fault_names_its_place(change, message):
    with pytest.raises(InputError, match=message):
        mdp.solve(model=SEATS | change, criterion=THREE)


def test_noise_is_checked_only_for_allowed_pairs():
    noise = {"d": {"type": "binomial", "trials": "seats - 1", "probability": "price / 70"}}
    model = SEATS | {"noise": noise, "constraints": ["price < 70"], "terminal": "seats == 0"}
    assert mdp.solve(model=model, criterion=THREE | {"horizon": 1}).values[0, -1] == pytest.approx(
        120 * 6 / 7
    )
