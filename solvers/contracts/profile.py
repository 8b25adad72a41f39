"""What the rule does on each date, over fresh paths: its cash flows, endings, exposure and levels."""

from typing import Any

import numpy as np
from pydantic import Field

from solvers.contracts.engine.deal import ENDINGS, State
from solvers.contracts.engine.fitting import Rule
from solvers.contracts.engine.following import follow
from solvers.core.arrays import BoolArray, FloatArray, Floats
from solvers.core.random_normals import Stream
from solvers.core.result import Record
from solvers.regression.formula_basis import Coordinate, CoordinateMap

# Paths × dates, and the range of the paths.
_PATH_DATES, _PATHS = 1_000_000, (256, 8192)
# A range leaves out this share of the paths at each end.
_LEFT_OUT = 0.05


class Endings(Record):
    """By date, the chance that the contract ends on it in each way."""

    trigger: Floats = Field(description="It is triggered.")
    holder: Floats = Field(description="The holder ends it.")
    issuer: Floats = Field(description="The issuer ends it.")
    redemption: Floats = Field(description="It runs to its end: 0 on all dates but the last.")


class Exposure(Record):
    """By date, what is still to come to the holder after that date's payments, or 0 if that is negative."""

    mean: Floats = Field(description="Its mean, in the money of that date.")
    quantile: Floats = Field(
        description="Its quantile at the request's `exposure_quantile`, in the same money."
    )


class Band(Record):
    """By date. Null where no path counts."""

    low: Floats = Field(description="The low end.")
    high: Floats = Field(description="The high end.")


class LevelRange(Band):
    """The level after each date's move. Nine paths in ten lie between `low` and `high`."""

    mean: Floats = Field(description="Its mean.")


class Regions(Record):
    """Where the rule was seen to act. With several variables, this is a view along one of them."""

    variable: str = Field(description="The formula whose values these are, such as `s` or `max(s)`.")
    market: Band = Field(description="Nine in ten of all paths lie within this.")
    actions: dict[str, Band] = Field(
        description="For `trigger`, `holder` and `issuer`, or `increase` and `decrease`: the least and the "
        "greatest value at which a path did so."
    )


def profile_of(rule: Rule, stream: Stream, exposure_quantile: float) -> dict[str, Any]:
    """Return the result's fields that are by date."""
    deal, variable = rule.deal, _leading_variable(rule)
    leading = CoordinateMap([Coordinate(formula=variable)], deal.scope.shapes)

    def probe(date: int, state: State, levels: FloatArray, moves: FloatArray) -> FloatArray:
        return next(leading.plain(deal.seen(date, state)))

    # A power of two, so that the points are a whole net.
    count = 2 ** int(np.log2(np.clip(_PATH_DATES // (deal.last + 1), *_PATHS)))
    history = follow(rule, count, Stream(stream.seed, labels=stream.labels), probe)
    acts = {name: history.endings == code for code, name in enumerate(ENDINGS, 1)}
    chances = {name: does.mean(axis=1) for name, does in acts.items()}
    redeemed = np.append(np.zeros(deal.last), (history.is_live[-1] & (history.endings[-1] == 0)).mean())
    exposures = history.worth.clip(min=0)
    fields: dict[str, Any] = {
        "cash_flows": history.paid.mean(axis=1, dtype=float),
        "present_values": (history.paid * history.deflators).mean(axis=1, dtype=float),
        "endings": Endings(**chances, redemption=redeemed),
        "exposure": Exposure(
            mean=exposures.mean(axis=1, dtype=float), quantile=_quantiles(exposures, exposure_quantile)
        ),
    }
    if deal.levels:
        amounts = deal.levels.values
        means = amounts[0] + deal.levels.step * history.levels.mean(axis=1)
        low, high = amounts[_quantiles(history.levels, np.array([_LEFT_OUT, 1 - _LEFT_OUT])).T]
        fields["levels"] = LevelRange(mean=means, low=low, high=high)
        fields["volumes"] = np.diff(means, prepend=amounts[deal.levels.initial])
        moves = np.diff(history.levels, axis=0, prepend=deal.levels.initial)
        acts |= {"increase": moves > 0, "decrease": moves < 0}
    low, high = _quantiles(history.probed, np.array([_LEFT_OUT, 1 - _LEFT_OUT])).T
    bands = {name: _band(history.probed, does) for name, does in acts.items() if does.any()}
    return fields | {"regions": Regions(variable=variable, market=Band(low=low, high=high), actions=bands)}


def _quantiles(values: Any, shares: Any) -> Any:
    return np.sort(values, axis=1)[:, np.rint(shares * (values.shape[1] - 1)).astype(int)]


def _band(values: FloatArray, counts: BoolArray) -> Band:
    among = np.where(counts, values, np.nan)
    return Band(low=np.fmin.reduce(among, axis=1), high=np.fmax.reduce(among, axis=1))


def _leading_variable(rule: Rule) -> str:
    shapes, first = rule.deal.process.shapes, rule.basis.coordinates[0]
    if shapes.get("s") == ():
        return "s"
    return f"{'max' if first.rank > 0 else 'min'}({first.formula})" if first.rank else first.formula
