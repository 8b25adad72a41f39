"""Vanilla options beside QuantLib.

python -m benchmarks.vanilla [accuracy] [chain] [http] [implied] [desk] [lattice]
"""

import sys
from typing import Any

import numpy as np
import polars as pl
import QuantLib as ql  # noqa: N813

from benchmarks.harness import show, timed
from benchmarks.service import serving
from solvers.options import chain, price

Columns = dict[str, Any]

TODAY = ql.Date(4, 1, 2027)
DAYS = ql.Actual365Fixed()


def listed_options(count: int, seed: int = 0) -> Columns:
    """Options such as an exchange lists, on a spot of 100, each with its own volatility."""
    generator = np.random.default_rng(seed)
    return {
        "type": generator.choice(["put", "call"], count),
        "spot": np.full(count, 100.0),
        "strike": generator.uniform(70, 130, count),
        "expiry": generator.integers(7, 731, count) / 365,
        "rate": generator.uniform(0.01, 0.08, count),
        "dividend_yield": generator.uniform(0.005, 0.05, count),
        "volatility": generator.uniform(0.1, 0.6, count),
    }


def first(columns: Columns, count: int) -> list[Columns]:
    cells = (column[:count].tolist() for column in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def peer_market(row: Columns, curve: Any = None) -> tuple[Any, Any, Any]:
    """Return QuantLib's option and process for a row, and the quote that holds its volatility."""
    kind = ql.Option.Put if row["type"] == "put" else ql.Option.Call
    exercise = ql.AmericanExercise(TODAY, TODAY + round(row["expiry"] * 365))
    volatility = ql.SimpleQuote(row["volatility"])
    process = ql.BlackScholesMertonProcess(
        ql.QuoteHandle(ql.SimpleQuote(row["spot"])),
        ql.YieldTermStructureHandle(ql.FlatForward(TODAY, row.get("dividend_yield", 0.0), DAYS)),
        ql.YieldTermStructureHandle(curve or ql.FlatForward(TODAY, row["rate"], DAYS)),
        ql.BlackVolTermStructureHandle(
            ql.BlackConstantVol(TODAY, ql.NullCalendar(), ql.QuoteHandle(volatility), DAYS)
        ),
    )
    return ql.VanillaOption(ql.PlainVanillaPayoff(kind, row["strike"]), exercise), process, volatility


def peer_options(rows: list[Columns], scheme: Any) -> list[tuple[Any, Any]]:
    """Build each option and its engine beforehand, so that only QuantLib's pricing is timed."""
    built = []
    for option, process, volatility in map(peer_market, rows):
        option.setPricingEngine(ql.QdFpAmericanEngine(process, scheme))
        built.append((option, volatility))
    return built


def peer_price(option: Any) -> float:
    option.recalculate()
    return float(option.NPV())


def precise_price(row: Columns) -> float:
    """QuantLib's high-precision scheme; with two boundaries, which it refuses, its finite differences."""
    try:
        return peer_price(peer_options([row], ql.QdFpAmericanEngine.highPrecisionScheme())[0][0])
    except RuntimeError:
        if row["type"] == "call":
            # Its grid is far more accurate on the equivalent put, whose payoff is bounded.
            swapped = {"spot": "strike", "strike": "spot", "rate": "dividend_yield", "dividend_yield": "rate"}
            row = row | {name: row[other] for name, other in swapped.items()} | {"type": "put"}
        option, process, _ = peer_market(row)
        values = []
        for size in (400, 800):
            option.setPricingEngine(ql.FdBlackScholesVanillaEngine(process, size, 3 * size))
            values.append(option.NPV())
        return float(2 * values[1] - values[0])


def accuracy() -> None:
    count = 10_000
    generator = np.random.default_rng(1)
    columns = {
        "type": generator.choice(["put", "call"], count),
        "spot": generator.uniform(50, 150, count),
        "strike": np.full(count, 100.0),
        "expiry": np.rint(np.exp(generator.uniform(0, np.log(30 * 365), count))) / 365,
        "rate": generator.uniform(-0.02, 0.15, count),
        "dividend_yield": generator.uniform(-0.02, 0.15, count),
        "volatility": generator.uniform(0.02, 1.5, count),
    }
    expected = [precise_price(row) for row in first(columns, count)]
    error = np.abs(chain(rows=columns, greeks=False).rows.price - expected).max() / 100
    show(f"{count:,} random contracts", f"largest error {error:.1e} of the strike", "1e-5", error <= 1e-5)


def peer_chain_rate(rows: list[Columns]) -> float:
    built = peer_options(rows, ql.QdFpAmericanEngine.accurateScheme())
    return len(rows) / timed(lambda: [peer_price(option) for option, _ in built], 3)[0]


def chain_speed() -> None:
    count, sample = 100_000, 1000
    columns = listed_options(count)
    rows = first(columns, sample)
    peer_rate = peer_chain_rate(rows)
    seconds, result = timed(lambda: chain(rows=columns, greeks=False))
    error = np.abs(result.rows.price[:sample] - [precise_price(row) for row in rows]).max()
    ratio = count / seconds / peer_rate
    figure = f"{count / seconds:,.0f}/s, QuantLib {peer_rate:,.0f}/s: {ratio:.0f}×; error {error:.1e}"
    show(f"Chain of {count:,}, prices", figure, "100×, 5e-5", ratio >= 100 and error <= 5e-5)
    show(f"Chain of {count:,}, with Greeks", f"{count / timed(lambda: chain(rows=columns))[0]:,.0f}/s")


def through_http() -> None:
    count = 100_000
    columns = listed_options(count)
    sheet = pl.DataFrame(columns).with_row_index("id").write_csv().encode()
    with serving() as server:

        def round_trip() -> bytes:
            job = server.submit("/v1/options/chain", {"rows": server.upload(sheet)})
            server.job(job, wait=300, result=False)
            return bytes(server.client.get(f"/v1/jobs/{job['id']}/result.csv").content)

        seconds, answer = timed(round_trip, 3)
    assert pl.read_csv(answer)["rho"].count() == count
    ratio = count / seconds / peer_chain_rate(first(columns, 1000))
    figure = f"{count / seconds:,.0f}/s: {ratio:.0f}× QuantLib's prices alone"
    show(f"Chain of {count:,} with Greeks, CSV to CSV by HTTP", figure, "10×", ratio >= 10)


def implied() -> None:
    count, sample = 100_000, 200
    columns = listed_options(count)
    priced = chain(rows=columns).rows
    is_telling = priced.vega > 0.1
    columns = {name: column[is_telling] for name, column in (columns | {"price": priced.price}).items()}
    rows = first(columns, sample)
    built = peer_options(rows, ql.QdFpAmericanEngine.accurateScheme())

    def peer_implied(option: Any, volatility: Any, mark: float) -> float:
        def miss(guess: float) -> float:
            volatility.setValue(guess)
            return float(option.NPV() - mark)

        return float(ql.Brent().solve(miss, 1e-7, 0.3, 0.02, 2.0))

    peer_seconds, _ = timed(
        lambda: [peer_implied(*pair, row["price"]) for pair, row in zip(built, rows, strict=True)], 3
    )
    volatilities = columns.pop("volatility")
    seconds, result = timed(lambda: chain(rows=columns, greeks=False), 3)
    error = np.abs(result.rows.implied_volatility - volatilities).max()
    rate, peer_rate = len(volatilities) / seconds, sample / peer_seconds
    figure = f"{rate:,.0f}/s, QuantLib {peer_rate:,.0f}/s: {rate / peer_rate:.0f}×; error {error:.1e}"
    show("Implied volatilities", figure, "20×", rate >= 20 * peer_rate and error < 1e-5)


def desk() -> None:
    """A month-end sheet: a zero curve, quarterly cash dividends and marks."""
    count, sample = 400, 10
    columns = listed_options(count, seed=104)
    del columns["rate"], columns["dividend_yield"]
    days, rates, ex_days = [0, 91, 365, 1095], [0.03, 0.03, 0.04, 0.045], range(40, 731, 91)
    terms = {
        "defaults": {"rate": {"times": [day / 365 for day in days], "rates": rates}},
        "dividends": [{"time": day / 365, "amount": 0.6} for day in ex_days],
    }
    price_seconds, priced = timed(lambda: chain(rows=columns, greeks=False, **terms), 3)
    seconds, _ = timed(lambda: chain(rows=columns | {"price": priced.rows.price * 1.02}, **terms), 3)
    curve = ql.ZeroCurve([TODAY + day for day in days], rates, DAYS)
    dividends = ql.DividendVector([TODAY + day for day in ex_days], [0.6] * len(ex_days))

    def peer_prices(size: int) -> Any:
        values = []
        for option, process, _ in (peer_market(row, curve) for row in first(columns, sample)):
            option.setPricingEngine(ql.FdBlackScholesVanillaEngine(process, dividends, size, size))
            values.append(option.NPV())
        return np.array(values)

    peer_seconds, peer = timed(lambda: peer_prices(800), 1)
    expected = 2 * peer_prices(3200) - peer_prices(1600)
    error, peer_error = (np.abs(values - expected).max() for values in (priced.rows.price[:sample], peer))
    rate, peer_rate = count / price_seconds, sample / peer_seconds
    figure = f"{rate:,.0f}/s (error {error:.0e}), QuantLib {peer_rate:,.0f}/s ({peer_error:.0e})"
    figure += f": {rate / peer_rate:.0f}×"
    show("Curve and cash dividends, prices", figure, "100×", rate >= 100 * peer_rate and error <= 1e-3)
    show(f"The same {count} with Greeks and implied volatility", f"{seconds:.2f} s")


def lattice(steps: int) -> None:
    row = {"type": "put", "spot": 36, "strike": 40, "expiry": 1, "rate": 0.06, "volatility": 0.2}
    option, process, _ = peer_market(row)
    option.setPricingEngine(ql.BinomialVanillaEngine(process, "crr", steps))
    request = {
        "option": {"payoff": {"type": "put", "strike": 40}, "expiry": 1, "exercise": {"type": "american"}},
        "market": {"type": "black_scholes", "spot": 36, "volatility": 0.2, "rate": 0.06},
        "method": {"type": "lattice", "steps": steps},
    }
    peer_seconds, peer = timed(lambda: peer_price(option))
    seconds, result = timed(lambda: price(**request), 51)
    ratio = peer_seconds / seconds
    figure = f"{seconds * 1e3:.2f} ms, QuantLib {peer_seconds * 1e3:.1f} ms: {ratio:.1f}×"
    show(f"Lattice of {steps:,} steps", figure, "5×", ratio >= 5 and abs(result.price - peer) < 1e-4)


def lattices() -> None:
    for steps in (1000, 10_000):
        lattice(steps)


def main() -> None:
    ql.Settings.instance().evaluationDate = TODAY
    rows = {
        "accuracy": accuracy,
        "chain": chain_speed,
        "http": through_http,
        "implied": implied,
        "desk": desk,
        "lattice": lattices,
    }
    for name in [name for name in rows if name in sys.argv] or rows:
        rows[name]()


if __name__ == "__main__":
    main()
