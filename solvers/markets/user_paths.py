"""The user's own paths: a market with no model."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag

from solvers.core.arrays import FloatArray, user_numbers
from solvers.core.errors import InputError, located
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.spec import DatasetReference
from solvers.core.tables import TableField, is_table
from solvers.markets.base import Assets, Market, Traits
from solvers.markets.curves import Curve, Interest, VarianceCurve, resolve_curve
from solvers.markets.dates import MOST_DATES, DatedRequest, Time
from solvers.markets.path_tables import read_paths
from solvers.markets.sources import PRICE_RANGE, Steps


def _path_form(values: Any) -> str:
    is_rows = isinstance(values, list) and bool(values) and isinstance(values[0], dict)
    return "as_table" if is_rows or isinstance(values, dict) or is_table(values) else "as_array"


class Paths(Market):
    """Your own risk-neutral simulation. Its paths are taken as independent and equally likely."""

    traits: ClassVar[Traits] = Traits(is_modelled=False)

    type: Literal["paths"] = "paths"
    times: list[Time] = Field(
        min_length=1, max_length=MOST_DATES + 1, description="Rising from 0: years from now, or dates."
    )
    values: Annotated[
        Annotated[FloatArray, user_numbers(2, 3), Tag("as_array")] | Annotated[TableField, Tag("as_table")],
        Discriminator(_path_form),
    ] = Field(
        description="Prices in money, as `[path][time]` or `[path][time][asset]`. A table or dataset has a "
        "row for each path and a column for each time, or the columns `path`, `time` and one per asset."
    )
    rate: Interest

    @property
    def awaits_dataset(self) -> bool:
        return isinstance(self.values, DatasetReference)

    def assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        times = calendar.rising_years(self.times, "/market/times")
        with located("/market/values"):
            values = read_paths(self.values, times)
        if times[0] != 0:
            raise InputError("Should be 0: paths start now", "/market/times/0")
        count = values.shape[2]
        return Assets(
            market=self,
            expiry=expiry,
            curve=resolve_curve(calendar, self.rate, "/market/rate"),
            spots=values[:, 0].mean(axis=0),
            variance_curves=(VarianceCurve.flat(0.0),) * count,
            dividend_curves=(Curve.flat(0.0),) * count,
            correlation=np.eye(count),
            path_times=times,
            path_values=values,
        )

    def paths(self, assets: Assets, steps: Steps) -> PathSource:
        return GivenPaths(_values(assets), steps)

    def typical_sizes(self, assets: Assets, count: int) -> FloatArray:
        return np.asarray(np.abs(_values(assets)[:count]).reshape(-1, assets.asset_count).mean(axis=0))

    def typical_prices(self, assets: Assets, count: int) -> FloatArray:
        return _values(assets)[:count, -1]


def _values(assets: Assets) -> FloatArray:
    assert assets.path_values is not None
    return assets.path_values


class GivenPaths(PathSource):
    """Replays prices `[time, asset, path]`. A step's noise is simply where it leads."""

    def __init__(self, values: FloatArray, steps: Steps) -> None:
        self.width, self.factor_count, self.times = values.shape[2], 0, steps.times
        scaled = values[:, : len(steps.times)].transpose(1, 2, 0) / steps.price_unit
        self._prices: list[Singles] = list(
            np.ascontiguousarray(scaled.clip(-PRICE_RANGE, PRICE_RANGE), np.float32)
        )

    def start(self, ids: PathIds) -> Singles:
        return self._prices[0].take(ids, axis=1)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        return self.start(ids)

    def draw(self, step: int, stream: Stream, ids: PathIds, origin: int = 0) -> Singles:
        return self._prices[step + 1].take(ids, axis=1)

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        return noise
