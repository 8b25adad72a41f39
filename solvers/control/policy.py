"""A fitted policy and its value function: stored as arrays, and evaluated in NumPy."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Annotated, ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import Field

from solvers.control.charts import Chart, ChartSettings, FormulaChart
from solvers.control.model import Model
from solvers.control.portfolio import InvestmentProblem, PortfolioChart
from solvers.control.quadrature import Nodes, training_nodes
from solvers.core.arrays import FloatArray, Floats, FloatTable
from solvers.core.result import Record
from solvers.formulas import FormulaProblem
from solvers.regression import Fitted, Predictor
from solvers.regression.network import Array, Backend, Network
from solvers.regression.scaling import Scaling

Problem: TypeAlias = Annotated[FormulaProblem | InvestmentProblem, Field(discriminator="type")]

# A search tries each action at its limits and at 0; where payoffs jump, also these many units to either side.
_SEARCH_STEPS = (0.5, 0.2, 0.07, 0.025)
_CORNER_NODES, _JUMP_NODES = 8, 32
_MOST_SEARCHED_ACTIONS = 6


class QuadraticNetwork(Predictor):
    """½ zᵀHz + network(z)."""

    type: Literal["quadratic_network"] = "quadratic_network"
    hessian: FloatTable = Field(description="H.")
    network: Network = Field(description="The rest, with its linear term.")

    _block: ClassVar[int] = 1024

    @property
    def is_quadratic(self) -> bool:
        """Whether the hidden layers are unused."""
        return not self.network.matrices[-1].any()

    def _predict(self, x: FloatArray) -> FloatArray:
        rest = x @ self.network.skip + self.network.biases[-1] if self.is_quadratic else self.network(x)
        return np.asarray(0.5 * np.einsum("ni,ni->n", x @ self.hessian, x) + rest[:, 0])


class Stage(Record):
    """One period's policy and value, as functions of the standardised features z."""

    inputs: Scaling = Field(description="Standardises the features.")
    policy: Network = Field(description="Gives the raw outputs.")
    output: Scaling = Field(description="Standardises the value.")
    value: QuadraticNetwork | Fitted = Field(description="Gives the standardised value.")
    low: Floats = Field(description="The least z at which the value is trusted.")
    high: Floats = Field(description="The greatest z at which the value is trusted.")


def fenced(value: Callable[[Array], Array], z: Array, low: Array, high: Array, xp: Backend = np) -> Array:
    """Return a value that falls off outside the trusted range, where a fit's fancies would lure a policy."""
    inside = xp.clip(z, low, high)
    return value(inside) - ((z - inside) ** 2).sum(axis=-1)


class Policy:
    """Stages may be missing at the front while a backward pass is still fitting them."""

    def __init__(self, chart: Chart, stages: Sequence[Stage]) -> None:
        self.chart, self.model = chart, chart.model
        self.stages = dict(enumerate(stages))

    def raw(self, t: int, x: FloatArray) -> FloatArray:
        stage = self.stages[t]
        return stage.policy(stage.inputs.apply(self.chart.features(x)))

    def worth(self, t: int, x: FloatArray, is_fenced: bool = False) -> FloatArray:
        """Return the fitted value of states, as a reward."""
        if t == self.model.horizon:
            return np.asarray(self.model.terminal(x))
        stage = self.stages[t]
        z = stage.inputs.apply(self.chart.features(x))
        is_finite = np.asarray(np.isfinite(z).all(axis=-1))
        points = np.where(is_finite[..., None], z, 0).reshape(-1, z.shape[-1])
        fitted = (
            fenced(stage.value.predict, points, stage.low, stage.high)
            if is_fenced
            else stage.value.predict(points)
        )
        fitted = np.where(is_finite, fitted.reshape(is_finite.shape), np.nan)
        return np.asarray(self.chart.value(t, x, stage.output.undo(fitted)))

    def lookahead(
        self, t: int, x: FloatArray, a: FloatArray, nodes: Nodes, is_fenced: bool = False
    ) -> FloatArray:
        return np.asarray(
            self.model.lookahead(t, x, a, nodes, partial(self.worth, t + 1, is_fenced=is_fenced))
        )

    def act(self, t: int, x: FloatArray) -> FloatArray:
        return np.asarray(self.chart.act(t, x, self.searched(t, x, self.raw(t, x))))

    def searched(self, t: int, x: FloatArray, raw: FloatArray) -> FloatArray:
        """Improve on raw outputs by trying others, one at a time.

        A smooth network only comes near a corner, such as doing nothing, and sees no fixed cost at all.
        """
        if not self.search_cost:
            return raw
        low, high = self.chart.limits(t, x)
        raw = raw.copy()
        best = np.nan_to_num(self._score(t, x, np.clip(raw, low, high)), nan=-np.inf)

        def attempt(column: int, entries: FloatArray) -> None:
            if not np.isfinite(entries).any():
                return
            trial = raw.copy()
            trial[:, column] = np.where(np.isfinite(entries), entries, raw[:, column])
            score = self._score(t, x, np.clip(trial, low, high))
            is_better = score > best
            raw[is_better], best[is_better] = trial[is_better], score[is_better]

        for column, unit in enumerate(self.chart.units):
            least, most = low[:, column], high[:, column]
            for step in _SEARCH_STEPS if self.model.has_jumps else ():
                attempt(column, np.clip(raw[:, column], least, most) + step * unit)
                attempt(column, np.clip(raw[:, column], least, most) - step * unit)
            # An output beyond a limit follows it when the state moves, as the value's gradient must.
            for entries in (least - unit, most + unit, np.zeros(len(x))):
                attempt(column, entries)
        return raw

    @cached_property
    def search_cost(self) -> int:
        """How many values one decision looks up."""
        size = len(self.chart.units)
        has_corners = self.chart.is_direct and self.model.has_corners
        if not (self.model.has_jumps or has_corners) or size > _MOST_SEARCHED_ACTIONS:
            return 0
        return int(
            self._search_nodes.weights.size * size * (3 + 2 * len(_SEARCH_STEPS) * self.model.has_jumps)
        )

    def _score(self, t: int, x: FloatArray, clipped: FloatArray) -> FloatArray:
        return self.lookahead(t, x, self.chart.action(t, x, clipped)[0], self._search_nodes, is_fenced=True)

    @cached_property
    def _search_nodes(self) -> Nodes:
        count = _JUMP_NODES if self.model.has_jumps else _CORNER_NODES
        return training_nodes(self.model.noise, 1, count, np.random.default_rng(0))


class StoredPolicy(Record):
    problem: Problem = Field(description="The problem that the policy was fitted to.")
    settings: ChartSettings | None = Field(description="The chart's settings, for a problem in formulas.")
    stages: list[Stage] = Field(description="One for each period.")

    @cached_property
    def policy(self) -> Policy:
        return Policy(chart_of(self.problem, self.settings), self.stages)


def chart_of(problem: Problem, settings: ChartSettings | None) -> Chart:
    if isinstance(problem, InvestmentProblem):
        return PortfolioChart(problem)
    assert settings is not None
    return FormulaChart(Model(problem), settings)
