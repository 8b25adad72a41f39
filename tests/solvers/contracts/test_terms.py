import numpy as np
import pytest
from pytest import approx

from solvers import contracts, options
from solvers.core.errors import InputError
from tests.solvers.contracts.deals import GAS, RATES, STOCK, STORAGE, SWAPTION, formula

BOND = {"type": "bond", "face": 100, "coupon_rate": 0.04, "coupon_times": [1, 2]}
SWING = {"type": "swing", "times": [0.1, 0.2], "strike": 30, "max_take": 2, "max_total": 3}
LEVEL = {"level": {"max": 4, "initial": 0}, "move": {"min": 0, "max": 1}}
DOUBLING = {"type": "formula", "state": {"x": {"initial": 1}}, "next": {"x": "2 * x"}}
TODAY = {"valuation_date": "2027-01-01"}


def named(market, contract, **changes):
    return {"market": market, "contract": contract | changes}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (formula([1, 1]), "/contract/times/1"),
        (formula([1], cashflow="spot"), "/contract/cashflow: At character 1"),
        (formula([1], RATES, cashflow="bond(2) + bond(x)"), "/contract/cashflow: At character 16"),
        (formula([1], parameters={"s": 1}), "/contract/parameters/s"),
        (formula([1, 2], cashflow="log(s - 90 * i)") | TODAY, "/contract/cashflow: .* on 2028-12-31"),
        (formula([1, 2, 3], parameters={"k": [1, 2]}, cashflow="k[i]"), "/contract/cashflow: .* at 3 years"),
        (formula([20], STOCK | {"volatility": 10}, redemption="s"), "/market/volatility: .*too rare"),
        (formula([1], STOCK | {"spot": 5e14}, redemption="s"), "/market/spot"),
        (formula([1, 2], DOUBLING | {"short_rate": "log(1.5 - x)"}), "/market/short_rate: .* at 1 years"),
        (formula([1, 2], DOUBLING | {"next": {"x": "log(x - 1)"}}), "/market: .*`next`.* at 1 years"),
        (formula([1], **LEVEL, holder={}), "`level`.*`holder`"),
        (formula([1], **LEVEL | {"move": {"max": "s"}}), "/contract/move/max: .*'s'"),
        (formula([1, 2], **LEVEL | {"move": {"min": 3}}), "/contract/move: .* at 2 years"),
        (formula([1, 2], **LEVEL | {"level": {"max": 4, "initial": 0, "final": 3}}), "final: .* from 0 to 2"),
        (formula([1], level={"max": 4, "initial": 0.5}), "`initial`.*`step`"),
        (formula([1], level={"max": 4, "initial": 0, "step": 3}), "`max`.*`step`"),
        (
            formula(np.arange(1, 8761) / 8760, level={"max": 1e3, "initial": 0}),
            "dates × levels, past the limit",
        ),
        (named(GAS, STORAGE, capacity=6.5), "/contract/capacity: .*`lot`"),
        (named(GAS, STORAGE, max_injection=1), "/contract/max_injection: .*`ratchets`"),
        (named(GAS, STORAGE, ratchets=STORAGE["ratchets"][1:]), "/contract/ratchets"),
        (named(RATES, STORAGE), "one price `s`"),
        (named(GAS, SWING, max_total=9, min_total=5), "/contract/min_total"),
        (named(STOCK, SWAPTION), "hull_white"),
        (named(RATES, SWAPTION, fixed_rate=3), "/contract/fixed_rate"),
        (named(RATES, SWAPTION, exercise_times=[1, 9.5]), "/contract/exercise_times: .* 9.5 years"),
        (
            named(RATES, BOND, calls=[{"time": "2030-01-01", "price": 1}]) | TODAY,
            "/contract/calls: .*2030-01-01",
        ),
        (named(RATES, BOND, conversion={"ratio": 1, "times": [1]}), "/contract/conversion"),
        (named(RATES | {"volatility": 0.2}, BOND), "/market/volatility"),
        (
            named(GAS | {"forwards": {"times": [0.15], "prices": [1]}}, SWING),
            "/market/forwards: .* 0.1 years",
        ),
        (named(GAS | {"forwards": [{"time": "03/04/2027", "price": 1}]}, SWING) | TODAY, "row 1.*date_order"),
        (
            named(STOCK | {"volatility": {"times": [1, 2], "volatilities": [0.4, 0.2]}}, BOND),
            "volatilities/1",
        ),
    ],
)
def test_bad_terms_are_refused_by_name(request_, message):
    with pytest.raises(InputError, match=message):
        contracts.value(**request_, seed=1)


def test_options_refuse_jumps_which_only_contracts_model():
    name, given = "jumps", {"intensity": 1, "log_mean": 0, "log_std": 0.1}
    put = {"payoff": {"type": "put", "strike": 100}, "expiry": 1, "exercise": {"type": "american"}}
    for task in (options.price, options.bounds):
        with pytest.raises(InputError, match=f"/market/{name}"):
            task(option=put, market=STOCK | {name: given})


def test_what_is_never_paid_may_be_undefined():
    request = formula([1], holder={"when": "s > 100", "payoff": "sqrt(s - 100) ** 2"})
    plain = formula([1], holder={"payoff": "s - 100"})
    assert contracts.value(**request, seed=1).price == approx(contracts.value(**plain, seed=1).price)


def test_sheets_give_the_same_as_lists():
    days = ["2027-02-01", "2027-02-15", "2027-03-01", "2027-03-15"]
    market = GAS | {"forwards": {"times": days[::2], "prices": [26, 34]}}
    listed = contracts.value(**named(market, STORAGE, times=days), **TODAY, seed=1)
    market = GAS | {"forwards": {"Month": ["Mar-27", "Feb-27"], "Settle": ["34", "26"], "Volume": [1, 2]}}
    ratchets = {"Inventory": [3, 0], "Max injection": [1, 2], "Max withdrawal": [2, 1]}
    times = {"Date": ["1 Feb 2027", "15/02/2027", 46447, "Mar 15, 2027"]}
    typed = contracts.value(**named(market, STORAGE, times=times, ratchets=ratchets), **TODAY, seed=1)
    assert typed.interval == listed.interval and typed.dates == days
    assert typed.ignored_columns == ["volume"]
    assert contracts.ContractValue.load(*typed.dump()).act([{"s": 20, "level": 0}], days[0]).actions == [2]


def test_a_seasoned_bond_accrues_from_its_last_coupon():
    terms = {"coupon_times": [0.25, 0.75], "accrual_start": -0.25, "calls": {"time": [0.1], "price": [50]}}
    result = contracts.value(**named(RATES, BOND, **terms), seed=1)
    assert result.price == approx(np.exp(-0.003) * (50 + 4 * 0.35))
    assert contracts.value(**named(RATES, BOND, **terms | {"calls": []}), seed=1).price == approx(
        2 * np.exp(-0.0075) + 102 * np.exp(-0.0225)
    )


def test_a_parameter_may_have_an_entry_for_each_hour():
    amounts = np.arange(1500.0)
    request = formula(
        amounts / 8760, STOCK | {"rate": 0}, parameters={"amount": amounts}, cashflow="amount[i]"
    )
    assert contracts.value(**request, seed=1).price == approx(amounts.sum())
