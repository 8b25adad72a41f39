import numpy as np
import pytest
from pytest import approx
from scipy.special import ndtr, ndtri

from solvers import contracts, options
from solvers.core.progress import monitoring
from solvers.core.threads import using_threads
from tests.solvers.contracts.deals import GAS, QUARTERS, RATES, STOCK, STORAGE, UNLIKE, formula, put_value
from tests.solvers.contracts.truths import black, bond_option, lognormal, with_level


def holds(request, truth, slack=0.0, **more):
    result = contracts.value(**request, confidence=0.999, seed=1, **more)
    assert result.interval[0] - slack <= truth <= result.interval[1] + slack
    assert result.converged
    return result


def european(strike, time, sign=1, volatility=0.3):
    return np.exp(-0.04 * time) * black(100 * np.exp(0.02 * time), strike, volatility * np.sqrt(time), sign)


@pytest.mark.parametrize("name", UNLIKE)
def test_the_interval_holds_the_true_value(name):
    result = holds(*UNLIKE[name]())
    assert result.interval[1] - result.interval[0] <= 0.002 * abs(result.price)
    assert result.lower.value <= result.price <= result.upper.value


@pytest.mark.slow
@pytest.mark.parametrize("name", UNLIKE)
def test_intervals_cover_at_their_confidence(name):
    request, truth = UNLIKE[name]()
    # Heston's default target takes seconds, and a looser one leaves its steps as they are.
    request = request | ({"target_width": 0.1} if name == "heston_call" else {})
    intervals = np.array([contracts.value(**request, seed=seed).interval for seed in range(200)])
    assert ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).sum() >= 183


def test_a_bermudan_put_agrees_with_the_bounds_of_options():
    market = {"type": "black_scholes", "spot": 36, "volatility": 0.2, "rate": 0.06}
    put = {
        "payoff": {"type": "put", "strike": 40},
        "expiry": 1,
        "exercise": {"type": "bermudan", "count": 50},
    }
    low, high = options.bounds(option=put, market=market, target_width=0.005, seed=1).interval
    request = formula(np.arange(1, 51) / 50, market, holder={"payoff": "40 - s"})
    result = holds(request, 4.477811, 1e-5, target_width=0.002)
    assert low <= result.interval[1] and result.interval[0] <= high


def test_an_obligation_may_be_worth_less_than_nothing():
    holds(
        formula([1], redemption="max(s - 125, 0) - max(100 - s, 0)"), european(125, 1) - european(100, 1, -1)
    )


def test_a_value_of_nothing_converges():
    holds(formula([0.5, 1], redemption="s - 100 * exp(0.02)"), 0)


def test_discrete_fixings_of_a_geometric_average():
    variance = 0.3**2 * np.minimum.outer(QUARTERS, QUARTERS).mean()
    forward = 100 * np.exp((0.02 - 0.3**2 / 2) * QUARTERS.mean() + variance / 2)
    request = formula(
        QUARTERS,
        memory={"total": {"initial": 0, "next": "total + log(s)"}},
        redemption="max(exp(total / 8) - 100, 0)",
    )
    holds(request, np.exp(-0.08) * black(forward, 100, np.sqrt(variance)))


def test_memory_changes_at_once_from_the_old_memory():
    memory = {"last": {"initial": 100, "next": "s"}, "gain": {"initial": 0, "next": "s / last - 1"}}
    one = np.exp(0.01) * european(100, 0.25)
    holds(
        formula(QUARTERS, memory=memory, cashflow="100 * max(gain, 0)"), one * np.exp(-0.04 * QUARTERS).sum()
    )


def test_an_autocall_remembers_its_missed_coupons():
    def settle(date, s, going):
        going = np.tile(np.where(s >= 60, 100, s), (9, 1)) if going is None else going
        after = np.where(s >= 105, 100, going[0])
        return [np.where(s >= 80, 2 * (missed + 1) + after, going[min(missed + 1, 8)]) for missed in range(9)]

    memory = {
        "missed": {"initial": 0, "next": "where(s >= 80, 0, missed + 1)"},
        "due": {"initial": 0, "next": "(s >= 80) * (missed + 1)"},
    }
    terms = {"trigger": {"when": "s >= 105", "payoff": 100}, "redemption": "where(s >= 60, 100, s)"}
    holds(formula(QUARTERS, memory=memory, cashflow="2 * due", **terms), lognormal(QUARTERS, settle)[0], 1e-3)


def test_the_best_of_two_assets():
    market = STOCK | {"spot": [100, 90], "volatility": [0.3, 0.2], "correlation": 0.5}
    truth = np.exp(-0.02) * (90 + black(100, 90, np.sqrt(0.3**2 + 0.2**2 - 0.3 * 0.2)))
    holds(formula([0.5, 1], market, redemption="max(s)"), truth)


@pytest.mark.parametrize("model", ["spot_drop", "escrowed"])
def test_cash_dividends_agree_with_a_grid(model):
    market = STOCK | {
        "dividends": [{"time": 0.4, "amount": 4}, {"time": 0.75, "amount": 3}],
        "dividend_model": model,
    }
    call = {
        "payoff": {"type": "call", "strike": 95},
        "expiry": 1,
        "exercise": {"type": "bermudan", "count": 4},
    }
    truth = options.price(option=call, market=market).price
    holds(formula(QUARTERS[:4], market, holder={"payoff": "s - 95"}), truth, 1e-3)


def test_curves_of_volatility_and_yield():
    curves = {
        "volatility": {"times": [0.5, 2], "volatilities": [0.4, 0.25]},
        "dividend_yield": {"times": [0.5, 1.5], "rates": [0.0, 0.04]},
    }
    variances = [0.16 * 0.25, 0.08 + 0.045 / 3, 0.0625 * 3]
    times, yields = np.array([0.25, 1, 3]), np.array([0, 0.02, 0.04])
    truth = np.exp(-0.04 * times) @ black(100 * np.exp((0.04 - yields) * times), 100, np.sqrt(variances))
    holds(formula(times, STOCK | curves, cashflow="max(s - 100, 0)"), truth)


def test_a_cap_under_hull_white():
    times = np.arange(1, 9) / 2
    truth = sum(1015 * bond_option(0.03, 0.05, 0.01, time, time + 0.5, 1 / 1.015, -1) for time in times)
    holds(
        formula(times, RATES, cashflow="1000 * max(1 - 1.015 * bond(t + 0.5), 0)"), truth, target_width=0.005
    )


def test_payer_less_receiver_is_the_swap():
    terms = {
        "type": "swaption",
        "notional": 100,
        "fixed_rate": 0.035,
        "schedule": [2, 3, 4],
        "exercise_times": [1.5],
    }
    payer, receiver = (
        contracts.value(market=RATES, contract=terms | {"side": side, "accruals": [1.01, 1.02]}, seed=1).price
        for side in ("payer", "receiver")
    )
    bonds = np.exp(-0.03 * np.array([2, 3, 4]))
    assert payer - receiver == approx(100 * bonds @ [1, -0.035 * 1.01, -1 - 0.035 * 1.02], abs=1e-4)


def test_a_swing_with_limits_on_both_sides():
    times = np.linspace(0.4, 0.6, 11)
    swing = {"strike": 30, "lot": 50, "min_take": 50, "max_take": 170, "min_total": 800, "max_total": 1100}
    forwards = np.where(times < 0.4999, 26, 34)

    def moves(level):
        return range(1, 4) if level < 22 else [0]

    def cash(move, s):
        return 50 * move * (s - 30) if move else -1e6 + 0 * s

    truth = with_level(times, forwards, 0.8, 6, cash, 23, moves, lambda level: level >= 16, 0.05)[0]
    request = {
        "market": GAS | {"rate": 0.05},
        "contract": {"type": "swing", "times": times.tolist(), **swing},
    }
    assert 800 <= holds(request, truth, 0.01).volumes.sum() <= 1100


def test_factors_that_share_a_speed_act_as_one():
    factors = [{"volatility": 0.8 / 3**0.5, "mean_reversion": 6}] * 2
    holds(
        {"market": GAS | {"factors": factors, "correlation": 0.5}, "contract": STORAGE},
        UNLIKE["storage"]()[1],
        target_width=0.1,
    )


def test_a_formula_market_with_discrete_noise_and_a_random_rate():
    market = {
        "type": "formula",
        "state": {"r": {"initial": 0.05}},
        "noise": {"up": {"type": "discrete", "values": [-1, 1], "probabilities": [0.4, 0.6]}},
        "next": {"r": "r + 0.01 * up"},
        "short_rate": "r",
    }
    values = np.full(6, 105.0)
    for step in reversed(range(5)):
        rates = 0.05 + 0.01 * np.arange(-step, step + 1, 2)
        values = np.exp(-rates) * (0.4 * values[:-1] + 0.6 * values[1:])
        values = 5 + np.minimum(values, 100) if step else values
    holds(formula([1, 2, 3, 4, 5], market, cashflow=5, redemption=100, issuer={"payoff": 100}), values[0])


def test_a_cash_flow_that_sees_the_level_and_a_trigger_beside_it():
    """One right, as a level: a knock-out put that pays rent until it is used."""

    def settle(date, s, going):
        return 0.5 + np.maximum(100 - s, (s < 120) * (0 if going is None else going))

    request = formula(
        QUARTERS,
        level={"max": 1, "initial": 0},
        move={"min": 0, "max": 1},
        cashflow="move * (100 - s) + 0.5 * (1 - level)",
        trigger={"when": "s >= 120"},
    )
    holds(request, lognormal(QUARTERS, settle)[0], 1e-3)


def test_without_noise_the_value_is_intrinsic():
    market = GAS | {"factors": [{"volatility": 0, "mean_reversion": 6}]}
    result = contracts.value(market=market, contract=STORAGE, seed=1)
    # Buy six at 26.3, and sell four at 0.98 × 34.
    assert result.intrinsic == approx(4 * 33.32 - 6 * 26.3)
    assert result.interval == approx([result.intrinsic] * 2, abs=1e-3)
    assert result.volumes[:6].sum() == approx(6) and result.levels.mean[-1] == approx(2)


def test_a_date_at_time_zero_is_settled_today():
    result = holds(formula([0, 0.25], STOCK | {"spot": 50.1}, holder={"payoff": "100 - s"}), 49.9)
    assert result.endings.holder.tolist() == [1, 0]
    holds(formula([0], STOCK | {"spot": 100.1}, cashflow="s >= 100.1"), 1)


def test_times_compare_despite_rounding():
    contract = {
        "type": "formula",
        "times": {"start": 0.1, "end": 1, "count": 10},
        "cashflow": "t == 0.3 or t == 0.7",
    }
    holds({"market": STOCK | {"rate": 0}, "contract": contract}, 2)


@pytest.mark.parametrize("assets", [1, 3])
@pytest.mark.parametrize("deviations", [3.5, 4.5, 5.5, 7])
def test_a_rare_payoff_gives_no_confident_wrong_interval(deviations, assets):
    barrier = 100 * np.exp((0.02 - 0.045) * 2 + deviations * 0.3 * 2**0.5)
    market, price = (STOCK | {"spot": [100] * assets}, "max(s)") if assets > 1 else (STOCK, "s")
    truth = 1e6 * np.exp(-0.08) * -np.expm1(assets * np.log1p(-ndtr(-deviations)))
    request = formula(QUARTERS, market, redemption=f"1e6 * ({price} > {barrier})")
    for seed in range(3):
        low, high = contracts.value(**request, target_width=1e5, seed=seed).interval
        assert low <= truth <= high


def test_a_heavy_tail_is_not_cut_off():
    market = STOCK | {"volatility": 1.5}
    for times in ([4], [1, 2, 3, 4]):
        holds(formula(times, market, redemption="max(s - 100, 0)"), european(100, 4, volatility=1.5))


def test_the_figures_by_date():
    result = holds(
        formula([1, 2], trigger={"when": "s > 110 and i == 0", "payoff": 5}, cashflow=1, redemption="s"),
        np.exp(-0.04) * (1 + 5 * (chance := ndtr((np.log(100 / 110) - 0.025) / 0.3)))
        + np.exp(-0.08) * (1 - chance + (rest := 100 * np.exp(0.04) * ndtr((np.log(1.1) - 0.065) / 0.3))),
    )
    assert result.endings.trigger == approx([chance, 0], abs=2e-3)
    assert result.endings.redemption == approx([0, 1 - chance], abs=2e-3)
    assert result.cash_flows == approx([1 + 5 * chance, 1 - chance + rest], rel=3e-3)
    assert result.present_values.sum() == approx(result.price, rel=3e-3)
    assert result.exposure.mean == approx([np.exp(-0.04) * result.cash_flows[1], 0], rel=3e-3)
    highest = 100 * np.exp(-0.025 + 0.3 * ndtri(0.95 - chance))
    assert result.exposure.quantile[0] == approx(np.exp(-0.04) + np.exp(-0.02) * highest, rel=3e-3)
    assert result.regions.actions["trigger"].low[0] == approx(110, rel=1e-3)


def test_threads_change_no_digit_and_progress_only_rises():
    request = UNLIKE["geometric_basket"]()[0] | {"seed": 3}
    fractions, dumps = [], []
    for count in (1, 3):
        with using_threads(count), monitoring(lambda fraction, stage: fractions.append(fraction)):
            fractions.clear()
            dumps.append(contracts.value(**request).dump())
    assert dumps[0] == dumps[1]
    assert len(fractions) > 3 and np.diff(fractions).min() >= -1e-12


def test_a_target_out_of_reach_is_not_called_converged(monkeypatch):
    monkeypatch.setattr("solvers.contracts.engine.sizing._MOST_WORK", 5e7)
    result = contracts.value(**formula(QUARTERS, holder={"payoff": "100 - s"}), target_width=1e-9, seed=1)
    assert not result.converged and result.interval[0] <= put_value() <= result.interval[1]
