"""A fitted policy and its value function: stored as arrays, and evaluated in NumPy."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Annotated, ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import Field

from solvers.control.charts import Chart, ChartSettings, FormulaChart
from solvers.control.model import Model
from solvers.control.portfolio import InvestmentProblem, PortfolioChart
from solvers.control.quadrature import Nodes, training_nodes
from solvers.core.arrays import FloatArray, FloatTable
from solvers.core.result import Record
from solvers.formulas import FormulaProblem
from solvers.regression import Fitted, Predictor
from solvers.regression.network import Network
from solvers.regression.scaling import Scaling

Problem: TypeAlias = Annotated[FormulaProblem | InvestmentProblem, Field(discriminator="type")]

# Where payoffs jump, each action is tried at its limits, at 0, and these many units to either side.
_SEARCH_STEPS = (0.5, 0.2, 0.07, 0.025)
_SEARCH_NODES = 32
_MOST_SEARCHED_ACTIONS = 8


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


class Policy:
    """Stages may be missing at the front while a backward pass is still fitting them."""

    def __init__(self, chart: Chart, stages: Sequence[Stage]) -> None:
        self.chart, self.model = chart, chart.model
        self.stages = dict(enumerate(stages))

    def raw(self, t: int, x: FloatArray) -> FloatArray:
        stage = self.stages[t]
        return stage.policy(stage.inputs.apply(self.chart.features(x)))

    def worth(self, t: int, x: FloatArray) -> FloatArray:
        """Return the fitted value of states, as a reward."""
        if t == self.model.horizon:
            return np.asarray(self.model.terminal(x))
        stage = self.stages[t]
        z = stage.inputs.apply(self.chart.features(x))
        is_finite = np.isfinite(z).all(axis=-1)
        fitted = stage.value.predict(np.where(is_finite[..., None], z, 0).reshape(-1, z.shape[-1]))
        fitted = np.where(is_finite, stage.output.undo(fitted).reshape(is_finite.shape), np.nan)
        return np.asarray(self.chart.value(t, x, fitted))

    def lookahead(self, t: int, x: FloatArray, a: FloatArray, nodes: Nodes) -> FloatArray:
        return np.asarray(self.model.lookahead(t, x, a, nodes, partial(self.worth, t + 1)))

    def act(self, t: int, x: FloatArray) -> FloatArray:
        return np.asarray(self.chart.act(t, x, self.searched(t, x, self.raw(t, x))))

    def searched(self, t: int, x: FloatArray, raw: FloatArray) -> FloatArray:
        """Where payoffs jump, improve on raw outputs by trying others: a fixed cost has no gradient."""
        if not self.search_cost:
            return raw
        low, high = self.chart.limits(t, x)
        raw = np.clip(raw, low, high)
        best = np.nan_to_num(self._score(t, x, raw), nan=-np.inf)

        def attempt(column: int, entries: FloatArray) -> None:
            trial = raw.copy()
            trial[:, column] = np.where(np.isfinite(entries), entries, raw[:, column])
            trial = np.clip(trial, low, high)
            score = self._score(t, x, trial)
            is_better = score > best
            raw[is_better], best[is_better] = trial[is_better], score[is_better]

        for column, unit in enumerate(self.chart.units):
            for step in _SEARCH_STEPS:
                attempt(column, raw[:, column] + step * unit)
                attempt(column, raw[:, column] - step * unit)
            for entries in (low[:, column], high[:, column], np.zeros(len(x))):
                attempt(column, entries)
        return raw

    @cached_property
    def search_cost(self) -> int:
        """How many values one decision looks up."""
        size = len(self.chart.units)
        if not self.model.has_jumps or size > _MOST_SEARCHED_ACTIONS:
            return 0
        return int(self._search_nodes.weights.size * size * (2 * len(_SEARCH_STEPS) + 3))

    def _score(self, t: int, x: FloatArray, clipped: FloatArray) -> FloatArray:
        return self.lookahead(t, x, self.chart.action(t, x, clipped)[0], self._search_nodes)

    @cached_property
    def _search_nodes(self) -> Nodes:
        return training_nodes(self.model.noise, 1, _SEARCH_NODES, np.random.default_rng(0))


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
