from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.core.threads import using_threads
from solvers.mdp import Evaluation, evaluate, solve
from solvers.mdp.policies.outcome import binning
from tests.solvers.mdp.oracles import Small, discounted, table

LEVELS = [0.01, 0.25, 0.5, 0.9]


def finite(horizon, discount=1.0):
    return {"type": "finite_horizon", "horizon": horizon, "discount": discount}


def outcome(rows, criterion, amount="cost", terminal_states=(), **asked):
    model = table(rows, amount, terminal_states=list(terminal_states))
    return evaluate(model=model, criterion=criterion, policy={}, start="s", outcome=asked).outcome


def risks(totals, probabilities, levels, is_cost):
    """Return quantiles and CVaR by their definitions: the latter as a mean of quantiles over the tail."""
    order = np.argsort(totals)
    totals, above = np.asarray(totals)[order], np.cumsum(np.asarray(probabilities)[order])
    quantiles, cvar = [totals[np.argmax(above >= level - 1e-12)] for level in levels], []
    for level in levels:
        low, high = (level, 1) if is_cost else (0, level)
        cvar.append(np.diff(np.append(0, above).clip(low, high)) @ totals / (high - low))
    return np.array(quantiles), np.array(cvar)


def check_against_every_path(seed):
    small, generator = Small(seed, size=3), np.random.default_rng([seed, 2])
    horizon, discount, amount = 4, [1, 0.9][seed % 2], ["cost", "reward"][seed // 2 % 2]
    paid = generator.normal(0, 5, small.probabilities.shape).round([0, 2, 12][seed // 4 % 3])
    shares = generator.dirichlet([0.5, 0.5], (horizon, small.size)).round(1)
    shares[..., 1] = 1 - shares[..., 0]
    final, start = generator.integers(-3, 4, small.size), generator.dirichlet(np.ones(small.count))
    paths, state_shares = {(state, 0.0): chance for state, chance in enumerate(start)}, [start]
    for time in range(horizon):
        following = defaultdict(float)
        for (state, total), chance in paths.items():
            if state >= small.size:
                following[state, total] += chance
                continue
            for action, successor in np.argwhere(small.probabilities[state]):
                step = shares[time, state, action] * small.probabilities[state, action, successor]
                following[successor, total + discount**time * paid[state, action, successor]] += chance * step
        paths = following
        state_shares.append(np.bincount([state for state, _ in paths], list(paths.values()), small.count))
    ends = np.append(final, np.zeros(small.count - small.size))
    totals = np.array([total + discount**horizon * ends[state] for state, total in paths])
    chances = np.array(list(paths.values()))
    moves = np.argwhere(small.probabilities[: small.size]).tolist()
    rows = [(*move, small.probabilities[tuple(move)], paid[tuple(move)]) for move in moves]
    times, states, actions = np.indices(shares.shape).reshape(3, -1)
    result = evaluate(
        model=table(rows, amount, terminal_states=list(range(small.size, small.count))),
        criterion=finite(horizon, discount)
        | {"terminal_values": {str(s): float(v) for s, v in enumerate(ends)}},
        policy={"time": times, "state": states, "action": actions, "probability": shares.ravel()},
        start={str(state): weight for state, weight in enumerate(start)},
        outcome={"levels": LEVELS},
    )
    found, mean = Evaluation.load(*result.dump()).outcome, chances @ totals
    assert (found.mean, found.std) == pytest.approx((mean, np.sqrt(chances @ (totals - mean) ** 2)))
    quantiles, cvar = risks(totals, chances, LEVELS, amount == "cost")
    assert np.abs(np.array([found.quantiles, found.cvar]) - [quantiles, cvar]).max() <= found.error_bound
    is_exact = discount == 1 and seed // 4 % 3 < 2
    assert result.converged and found.error_bound <= (1e-7 if is_exact else found.std / 100)
    assert found.state_shares == pytest.approx(np.array(state_shares)[:, result.states.astype(int)])
    assert found.histogram.probabilities.sum() > 0.999


@pytest.mark.parametrize("seed", range(24))
def test_random_models_agree_with_every_path(seed):
    check_against_every_path(seed)


def test_halving_coin_tosses_are_uniform():
    rows = [("s", "go", "s", 0.5, 0), ("s", "go", "s", 0.5, 5)]
    found = outcome(rows, discounted(0.5), "reward", levels=[0.2, 0.7], tolerance=1e-3)
    assert found.std == pytest.approx(10 / 12**0.5) and found.error_bound <= 1e-3
    assert found.quantiles + found.cvar == pytest.approx([2, 7, 1, 3.5], abs=found.error_bound)
    assert found.state_shares.shape == (21, 1)


@pytest.mark.parametrize("price", [1, 0.25, np.pi])
def test_the_wait_for_a_success_is_geometric(price):
    rows = [("s", "go", "s", 0.9, price), ("s", "go", "end", 0.1, price), ("pit", "stay", "pit", 1, 1)]
    found = outcome(rows, {"type": "total"}, terminal_states=["end"], levels=LEVELS)
    steps = np.arange(1, 600)
    quantiles, cvar = risks(price * steps, stats.geom.pmf(steps, 0.1), LEVELS, True)
    assert found.std == pytest.approx(price * 90**0.5)
    assert found.quantiles + found.cvar == pytest.approx([*quantiles, *cvar], abs=found.error_bound)
    assert found.error_bound <= (found.std / 100 if price == np.pi else 1e-6)


@pytest.mark.parametrize("criterion", [finite(7, 0.93), discounted(0.99), discounted(0)], ids=str)
def test_a_sure_total_has_no_spread(criterion):
    found = outcome([("s", "go", "t", 1, 0.1), ("t", "go", "s", 1, np.e)], criterion)
    assert found.std == 0 and found.converged
    assert found.quantiles + found.cvar == pytest.approx([found.mean] * 6, abs=1e-6)


def test_nothing_paid_is_no_error():
    found = outcome([("s", "go", "s", 1, 0)], discounted())
    assert found.converged and found.quantiles + found.cvar == [0] * 6


def test_a_tolerance_past_the_limits_still_gives_a_bound():
    rows = [("s", "go", "s", 0.5, 0), ("s", "go", "s", 0.5, 5)]
    asked = {"levels": [0.3], "tolerance": 1e-12}
    result = evaluate(model=table(rows), criterion=discounted(0.5), policy={}, start="s", outcome=asked)
    assert not result.converged and not result.outcome.converged
    assert abs(result.outcome.quantiles[0] - 3) <= result.outcome.error_bound < 1e-3


@pytest.fixture
def sampling(monkeypatch):
    monkeypatch.setattr(binning, "_MOST_WORK", 1)


def test_sampled_bands_hold_at_their_confidence(sampling):
    rows, missed = [("s", "go", "s", 0.5, 0), ("s", "go", "s", 0.5, 5)], 0
    for seed in range(60):
        found = outcome(rows, discounted(0.5), levels=[0.2, 0.9], tolerance=0.5, seed=seed, confidence=0.9)
        bands, truth = np.vstack([found.bands.quantiles, found.bands.cvar]), np.array([2, 9, 6, 9.5])
        missed += not ((bands[:, 0] <= truth) & (truth <= bands[:, 1])).all()
        assert found.error_bound is None and found.converged
    assert missed <= 6


def test_a_sampled_band_covers_a_loss_too_rare_to_draw(sampling):
    rows = [("s", "go", "s", 0.5, 0), ("s", "go", "s", 0.5 - 1e-9, 1), ("s", "go", "s", 1e-9, 1e9)]
    low, high = outcome(rows, finite(1), levels=[0.9], seed=0).bands.cvar[0]
    assert low <= 11 <= high


def test_sampling_gives_the_same_digits_on_any_threads(sampling):
    rows, found = [("s", "go", "s", 0.8, 1.5), ("s", "go", "end", 0.2, 0)], []
    for count in 1, 2:
        with using_threads(count):
            found.append(outcome(rows, {"type": "total"}, terminal_states=["end"], seed=3, tolerance=0.2))
    assert found[0].cvar == found[1].cvar
    assert found[0].quantiles == [1.5 * (stats.geom.ppf(level, 0.2) - 1) for level in (0.05, 0.5, 0.95)]


def test_a_formula_model_is_expanded_for_the_policy_alone():
    model = {
        "type": "formula",
        "state": {"stock": {"min": 0, "max": 30}},
        "actions": {"order": {"min": 0, "max": "30 - stock"}},
        "noise": {"demand": {"type": "binomial", "trials": 40, "probability": 0.25}},
        "next": {"stock": "max(stock + order - demand, 0)"},
        "cost": "demand + t",
        "blocked_actions": [{"state": "stock=3", "action": "order=0"}],
    }
    request = {"model": model, "criterion": finite(3), "start": "stock=0"}
    with limited({"transitions": 8000}):  # All the pairs would take 60,000.
        found = evaluate(**request, policy=solve(**request), outcome={}).outcome
    assert found.std == pytest.approx(stats.binom.std(120, 0.25))
    assert found.quantiles == (3 + stats.binom.ppf([0.05, 0.5, 0.95], 120, 0.25)).tolist()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"criterion": {"type": "average"}}, "`average`"),
        ({"criterion": {"type": "total"}}, "may never end"),
        ({"start": None}, "needs a `start`"),
        ({"uncertainty": {"type": "l1", "radius": 0.1}}, "`uncertainty`"),
        ({"criterion": finite(3), "outcome": {"periods": 4}}, "at most the horizon"),
        ({"outcome": {"levels": [1]}}, "/outcome/levels/0"),
        (
            {
                "model": {
                    "type": "table",
                    "transitions": [{"state": "s", "action": "a", "next_state": "s", "rate": 1, "cost": 1}],
                }
            },
            "`rate`",
        ),
    ],
)
def test_refusals_name_the_cause(fields, message):
    request = {"model": table([("s", "go", "s", 1, 0)]), "criterion": discounted(), "policy": {}}
    with pytest.raises(InputError, match=message):
        evaluate(**request | {"start": "s", "outcome": {}} | fields)
