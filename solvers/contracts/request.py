"""The request, and the one step that turns it into a `Deal`."""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.contracts.engine.deal import Deal
from solvers.contracts.terms import AnyContract
from solvers.core.errors import InputError, located
from solvers.core.limits import Size
from solvers.core.spec import Confidence, DatasetReference, Seed, Spec
from solvers.markets import ContractMarket
from solvers.markets.dates import DatedRequest
from solvers.markets.process import Variant
from solvers.markets.typed_dates import DateOrder

_QUICK_DATE_LEVELS = 1000


class ValueRequest(DatedRequest):
    """One contract in one market."""

    row_limit: ClassVar[Size] = "rows"

    market: ContractMarket = Field(
        discriminator="type", description="The model of what the contract depends on."
    )
    contract: AnyContract = Field(discriminator="type", description="The terms.")
    target_width: float | None = Field(
        default=None,
        gt=0,
        description="How narrow `interval` should be, in money. Left out, 0.2% of the price.",
    )
    confidence: Confidence
    greeks: bool = Field(default=False, description="Whether to add sensitivities, which take longer.")
    exposure_quantile: float = Field(
        default=0.95, gt=0, lt=1, description="The level of `exposure.quantile`."
    )
    date_order: DateOrder | None = Field(default=None, description="How a sheet's 03/04/2027 is to be read.")
    seed: Seed

    def is_quick(self) -> bool:
        if self.greeks or self.target_width or _awaits_dataset(self):
            return False
        deal = resolve(self)
        is_plain = len(deal.process.variables) == 1 and deal.memory is None
        return is_plain and len(deal.times) * deal.level_count <= _QUICK_DATE_LEVELS

    @model_validator(mode="after")
    def _check_resolves(self) -> Self:
        if not _awaits_dataset(self):
            resolve(self)
        return self


def resolve(request: ValueRequest) -> Deal:
    market = request.market.in_full(request)
    with located("/contract"):
        contract = request.contract.in_formulas(request)
    try:
        return Deal(contract, market, request, request.contract.own_names)
    except InputError:
        _check_market_suits(request, contract.times)
        raise


def _check_market_suits(request: ValueRequest, times: object) -> None:
    """A named contract's formulas are not the user's, so their errors would say nothing."""
    if needs := request.contract.market_needs:
        process = request.market.process(request, np.array(times), Variant())
        if not (process.has_bonds if needs[1] == "bond" else process.shapes.get("s") == ()):
            wanted = "a `hull_white` market" if needs[1] == "bond" else "a market with one price `s`"
            raise InputError(f"This needs {wanted}.", f"/contract/{needs[0]}") from None


def _awaits_dataset(spec: Spec) -> bool:
    parts = [value for value in vars(spec).values() if isinstance(value, Spec)]
    return any(isinstance(part, DatasetReference) or _awaits_dataset(part) for part in parts)
