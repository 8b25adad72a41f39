"""The `price` task: one option, by the method asked for or by the best one."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from solvers.core.errors import InputError
from solvers.core.limits import check_size
from solvers.core.result import Columns, Decisions, Result
from solvers.core.spec import Seed, Spec
from solvers.core.task import Task
from solvers.markets import Binomial
from solvers.markets.dates import DatedRequest
from solvers.options import simulation
from solvers.options.deal import Deal
from solvers.options.deterministic import by_best_method, by_lattice, by_plane, by_transform, by_tree
from solvers.options.grids.binomial_tree import Tree
from solvers.options.grids.two_factor.scope import scope_of
from solvers.options.payoffs import plain_payoff
from solvers.options.resolve import OptionRequest, resolve
from solvers.options.rules import GridRule, HestonRule, PlainRule, PlaneRule, TreeRule
from solvers.options.simulation import FittedRule, Lsm, TsitsiklisVanRoy
from solvers.options.valuation import ResolvedTimes, Valuation, calendar_of, read_time, terms_of
from solvers.options.vanilla import heston

_USUAL_STEPS = 1000
# A lattice keeps at least five standard deviations on each side.
_NODES_PER_ROOT_STEP = 10
# Sizes that take about a second, and so need not wait behind long jobs.
_QUICK_STEPS, _QUICK_PERIODS = 50_000, 40

Rule = PlainRule | GridRule | HestonRule | PlaneRule | TreeRule | FittedRule


class AutoPricing(Spec):
    """The fastest accurate method: a closed form, an integral, finite differences, or `lsm`."""

    type: Literal["auto"] = "auto"


class Lattice(Spec):
    """The Cox-Ross-Rubinstein tree for one Black-Scholes asset, or a binomial market's own tree."""

    type: Literal["lattice"] = "lattice"
    steps: int | None = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description=f"Time steps to expiry: {_USUAL_STEPS:,} if left out. A binomial market sets its own.",
    )


class PriceRequest(OptionRequest):
    """An option to price."""

    method: AutoPricing | Lattice | Lsm | TsitsiklisVanRoy = Field(
        default=AutoPricing(), discriminator="type", description="How to price it."
    )
    greeks: bool = Field(default=False, description="Whether to add delta, gamma, vega, theta and rho.")
    seed: Seed

    def check(self, deal: Deal) -> None:
        if isinstance(self.market, Binomial):
            _check_tree(self, Tree.of(deal, self.market))
        elif isinstance(self.method, Lattice) and _is_one_dimensional(deal):
            check_size(
                "lattice_nodes", _NODES_PER_ROOT_STEP * (self.method.steps or 0) ** 1.5, "/method/steps"
            )
        elif isinstance(self.method, Lattice):
            raise InputError(
                "A lattice needs one Black-Scholes asset and a payoff on its price, or a binomial market. "
                "Use `auto` or `lsm`.",
                "/method/type",
            )
        elif method := self.sampling(deal):
            simulation.check(deal, method, self.greeks)

    def sampling(self, deal: Deal) -> Lsm | TsitsiklisVanRoy | None:
        """Return the simulation to run, if one is asked for or needed."""
        if isinstance(self.method, Lsm | TsitsiklisVanRoy):
            return self.method
        has_grid = _is_one_dimensional(deal) and not (deal.is_expiring and plain_payoff(deal) is None)
        is_exact = heston.applies(deal) or isinstance(self.market, Binomial)
        return None if has_grid or is_exact or scope_of(deal) else Lsm()

    def is_quick(self) -> bool:
        if self.market.awaits_dataset:
            return False
        deal = resolve(self)
        if method := self.sampling(deal):
            return not self.greeks and simulation.is_quick(deal, method)
        if isinstance(self.market, Binomial):
            return deal.expiry / self.market.period <= _QUICK_PERIODS
        if not _is_one_dimensional(deal):
            return len(deal.exercise_times) + len(deal.dividends) <= _QUICK_PERIODS
        return not isinstance(self.method, Lattice) or (self.method.steps or 0) <= _QUICK_STEPS


class OptionPrice(Valuation, Result):
    """An option's price, and the rule for exercising it."""

    headline = ("price", "std_error", "error_estimate", "shortfall", "converged", "greeks")

    times: ResolvedTimes = Field(description="The request's times, in years from now.")
    calendar: DatedRequest = Field(exclude=True, description="Turns the dates given to `act` into years.")
    rule: Annotated[Rule, Field(discriminator="type")] = Field(exclude=True, description="Answers `act`.")

    def table(self) -> Columns:
        """Return a row for each time of the exercise rule, with the price and its Greeks on every row."""
        by_time: dict[str, Any] = {}
        if self.boundary:
            boundary = self.boundary
            by_time = {"time": boundary.times, "exercise_from": boundary.lower, "exercise_to": boundary.upper}
        elif self.thresholds:
            scenarios = {f"threshold_{i}": row for i, row in enumerate(self.thresholds.by_scenario.T)}
            average = self.thresholds.average_model
            by_time = {"time": self.thresholds.times, **scenarios, "average_model": average}
        elif chances := self.exercise_probabilities:
            by_time = {"time": chances.times, "exercise_probability": chances.probabilities}
        figures = {"price": self.price, "std_error": self.std_error, "error_estimate": self.error_estimate}
        for name, greek in self.greeks or ():
            if isinstance(greek, list):
                figures |= {f"{name}_{asset}": estimate.value for asset, estimate in enumerate(greek)}
            elif greek is not None:
                figures[name] = greek.value
        count = len(by_time.get("time", [0]))
        checked = {"shortfall": [self.shortfall.value] * count} if self.shortfall else {}
        return {name: [figure] * count for name, figure in figures.items()} | by_time | checked

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        """Say `stop` or `continue` at a time (years or a date; now by default), with each state's value."""
        return self.rule.act(states, read_time(time, self.calendar, self.times))


@Task
def price(request: PriceRequest, parent: OptionPrice | None) -> OptionPrice:
    """Price one option, with its Greeks and the rule for exercising it."""
    deal = resolve(request)
    terms = terms_of(request)
    rule: Rule
    if method := request.sampling(deal):
        valuation, rule = simulation.price_by_simulation(
            terms, deal, method, seed=request.seed, greeks=request.greeks
        )
    elif isinstance(request.market, Binomial):
        valuation, rule = by_tree(terms, Tree.of(deal, request.market), request.greeks)
    elif isinstance(request.method, Lattice) and not deal.is_expiring:
        valuation, rule = by_lattice(terms, deal, request.method.steps or _USUAL_STEPS, request.greeks)
    elif heston.applies(deal):
        valuation, rule = by_transform(terms, deal, request.greeks)
    elif scope := scope_of(deal):
        valuation, rule = by_plane(terms, deal, scope, request.greeks)
    else:
        valuation, rule = by_best_method(terms, deal, request.greeks)
    times = ResolvedTimes.of(deal)
    return OptionPrice(**dict(valuation), times=times, calendar=calendar_of(request), rule=rule)


def _is_one_dimensional(deal: Deal) -> bool:
    return deal.market.traits.is_lognormal and deal.asset_count == 1 and not deal.is_asian


def _check_tree(request: PriceRequest, tree: Tree) -> None:
    if tree.deal.is_asian:
        raise InputError("A binomial market keeps no average. Use `black_scholes`.", "/option/payoff/on")
    if not isinstance(request.method, AutoPricing | Lattice):
        raise InputError("A binomial market is solved exactly. Use `auto` or `lattice`.", "/method/type")
    if isinstance(request.method, Lattice) and request.method.steps not in (None, tree.period_count):
        raise InputError(
            f"The market's period makes {tree.period_count} steps. Leave this out.", "/method/steps"
        )
