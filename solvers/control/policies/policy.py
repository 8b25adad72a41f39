"""A fitted policy and its value function: stored as arrays, and evaluated in NumPy."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from solvers.control.problems.kinds import Problem, parameterization_of
from solvers.control.problems.model import Model, Nodes
from solvers.control.problems.parameterization import Parameterization, Scales
from solvers.control.sampling.importance_sampling import Proposal
from solvers.control.sampling.quadrature import training_nodes
from solvers.core.arrays import FloatArray, Floats, FloatTable
from solvers.core.result import Record
from solvers.regression import Fitted, Predictor
from solvers.regression.network import Array, Backend, Network
from solvers.regression.scaling import Scaling

# The local search tries each action at its limits and at 0; where payoffs jump, also these many units to
# either side. More steps, nodes or actions would find better actions, and slow every decision.
_SEARCH_STEPS = (0.5, 0.2, 0.07, 0.025)
_CORNER_NODES, _JUMP_NODES, _MOST_SEARCHED_ACTIONS = 8, 32, 6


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


class StoredNodes(Record):
    """A rule for the expectation over one period's noise."""

    noise: dict[str, FloatTable] = Field(description="Each variable's value at each node.")
    weights: Floats = Field(description="The weight of each node.")


class Compression(Record):
    """Fits see asinh(value / `unit`), so that a huge loss in some states leaves the others their digits."""

    unit: float = Field(
        default=0.0, description="In the payoff's units. At 0, values are fitted as they are."
    )
    reach: float = Field(
        default=0.0, description="The largest fitted number that is believed, of either sign."
    )

    @classmethod
    def of(cls, values: FloatArray, unit: float) -> Self:
        return cls(unit=unit, reach=float(np.arcsinh(np.abs(values).max() / unit)) + 1) if unit else cls()

    def apply(self, values: FloatArray) -> FloatArray:
        return np.arcsinh(values / self.unit) if self.unit else values


def expanded(fitted: Array, unit: Array, reach: Array, xp: Backend = np) -> Array:
    """Undo a `Compression`."""
    return xp.where(unit > 0, unit * xp.sinh(xp.clip(fitted, -reach, reach)), fitted)


class ExogenousValue(Record):
    """The expected sum of the payoffs that no action can change, where those are fitted on their own."""

    inputs: Scaling = Field(description="Standardises the state, in which what the actions move is set to 0.")
    output: Scaling = Field(description="Standardises the compressed value.")
    compression: Compression = Field(description="Comes before `output`.")
    value: QuadraticNetwork = Field(description="Gives the standardised value.")

    def at(self, x: FloatArray, model: Model) -> FloatArray:
        z = np.nan_to_num(self.inputs.apply(x * ~model.is_controlled), posinf=0, neginf=0)
        fitted = self.output.undo(self.value.predict(z.reshape(-1, z.shape[-1])).reshape(z.shape[:-1]))
        return np.asarray(expanded(fitted, self.compression.unit, self.compression.reach))


class Stage(Record):
    """One period's policy and value, as functions of the standardised features z."""

    inputs: Scaling = Field(description="Standardises the features.")
    policy: Network = Field(description="Gives the raw outputs.")
    output: Scaling = Field(description="Standardises the value.")
    value: QuadraticNetwork | Fitted = Field(description="Gives the standardised value.")
    low: Floats = Field(description="The least z at which the value is trusted.")
    high: Floats = Field(description="The greatest z at which the value is trusted.")
    compression: Compression = Field(default=Compression(), description="Comes before `output`.")
    exogenous: ExogenousValue | None = Field(default=None, description="Is added to the value.")
    nodes: StoredNodes | None = Field(
        default=None, description="With rare losses, the nodes on which actions are compared, if any are."
    )


def with_trust_region(
    value: Callable[[Array], Array], z: Array, low: Array, high: Array, xp: Backend = np
) -> Array:
    """Return a value that falls off outside the trusted range, lest a policy exploit extrapolation."""
    inside = xp.clip(z, low, high)
    return value(inside) - ((z - inside) ** 2).sum(axis=-1)


class Policy:
    """Stages may be missing at the front while a backward pass is still fitting them."""

    def __init__(self, coordinates: Parameterization, stages: Sequence[Stage]) -> None:
        self.coordinates, self.model = coordinates, coordinates.model
        self.stages = dict(enumerate(stages))
        self.nodes = {t: stage.nodes for t, stage in self.stages.items()}

    def raw(self, t: int, x: FloatArray) -> FloatArray:
        stage = self.stages[t]
        return stage.policy(stage.inputs.apply(self.coordinates.features(x)))

    def value(self, t: int, x: FloatArray, is_restricted: bool = False) -> FloatArray:
        """Return the fitted value of states, as a reward. A restricted one serves only to compare actions."""
        if t == self.model.horizon:
            return np.asarray(self.model.terminal(x))
        stage = self.stages[t]
        z = stage.inputs.apply(self.coordinates.features(x))
        is_finite = np.asarray(np.isfinite(z).all(axis=-1))
        points = np.where(is_finite[..., None], z, 0).reshape(-1, z.shape[-1])
        predict = stage.value.predict
        fitted = (
            with_trust_region(predict, points, stage.low, stage.high) if is_restricted else predict(points)
        )
        fitted = np.where(is_finite, fitted.reshape(is_finite.shape), np.nan)
        fitted = expanded(stage.output.undo(fitted), stage.compression.unit, stage.compression.reach)
        if stage.exogenous and not is_restricted:
            fitted += stage.exogenous.at(x, self.model)
        return np.asarray(self.coordinates.value(t, x, fitted))

    def lookahead(
        self, t: int, x: FloatArray, a: FloatArray, nodes: Nodes, is_restricted: bool = False
    ) -> FloatArray:
        following = partial(self.value, t + 1, is_restricted=is_restricted)
        return np.asarray(self.model.lookahead(t, x, a, nodes, following))

    def act(self, t: int, x: FloatArray) -> FloatArray:
        return np.asarray(self.coordinates.act(t, x, self.local_search(t, x, self.raw(t, x))))

    def network_action(self, t: int, x: FloatArray) -> FloatArray:
        """Return the network's own action, which is far quicker to find."""
        return np.asarray(self.coordinates.act(t, x, self.raw(t, x)))

    def draw_search_nodes(self, t: int, tail: Proposal | None, rng: np.random.Generator) -> None:
        """Have a period's search allow for rare losses that its usual nodes would miss.

        A few nodes judge such a loss worse than the network has, so only jumps are still searched for.
        """
        self.nodes[t] = None
        if not (tail and self._trials):
            return
        noise, weights = training_nodes(self.model.noise, 1, self._search_count, rng, tail)
        if weights.size > self._usual_nodes.weights.size:
            kept = slice(None if self.model.has_jumps else 0)
            self.nodes[t] = StoredNodes(
                noise={name: v[0, kept] for name, v in noise.items()}, weights=weights[0, kept]
            )

    def local_search(self, t: int, x: FloatArray, raw: FloatArray) -> FloatArray:
        """Improve on raw outputs by trying others, one at a time.

        A smooth network only comes near a corner, such as doing nothing, and sees no fixed cost at all.
        """
        if not (self._trials and self._nodes_in(t).weights.size):
            return raw
        low, high = self.coordinates.limits(t, x)
        raw = raw.copy()
        best = np.nan_to_num(self._score(t, x, np.clip(raw, low, high)), nan=-np.inf)

        def attempt(column: int, entries: FloatArray) -> None:
            old, new = np.clip([raw[:, column], entries], low[:, column], high[:, column])
            rows = np.flatnonzero((new != old) & np.isfinite(entries))
            if not len(rows):
                return
            trial = raw[rows]
            trial[:, column] = entries[rows]
            score = self._score(t, x[rows], np.clip(trial, low[rows], high[rows]))
            is_better = score > best[rows]
            raw[rows[is_better]], best[rows[is_better]] = trial[is_better], score[is_better]

        for column, unit in enumerate(self.coordinates.units):
            least, most = low[:, column], high[:, column]
            for step in _SEARCH_STEPS if self.model.has_jumps else ():
                attempt(column, np.clip(raw[:, column], least, most) + step * unit)
                attempt(column, np.clip(raw[:, column], least, most) - step * unit)
            # An output beyond a limit follows it when the state moves, as the value's gradient must.
            for entries in (least - unit, most + unit, np.zeros(len(x))):
                attempt(column, entries)
        return raw

    @property
    def search_cost(self) -> int:
        """How many values one decision looks up, on average over the periods."""
        widths = (self._nodes_in(t).weights.size for t in self.stages)
        return self._trials and int(self._trials * np.mean(list(widths)))

    @cached_property
    def _trials(self) -> int:
        size = len(self.coordinates.units)
        has_corners = self.coordinates.is_direct and self.model.has_corners
        if not (self.model.has_jumps or has_corners) or size > _MOST_SEARCHED_ACTIONS:
            return 0
        return size * (3 + 2 * len(_SEARCH_STEPS) * self.model.has_jumps)

    def _score(self, t: int, x: FloatArray, clipped: FloatArray) -> FloatArray:
        a = self.coordinates.action(t, x, clipped)[0]
        return self.lookahead(t, x, a, self._nodes_in(t), is_restricted=True)

    def _nodes_in(self, t: int) -> Nodes:
        if stored := self.nodes.get(t):
            return Nodes({name: values[None] for name, values in stored.noise.items()}, stored.weights[None])
        return self._usual_nodes

    @property
    def _search_count(self) -> int:
        return _JUMP_NODES if self.model.has_jumps else _CORNER_NODES

    @cached_property
    def _usual_nodes(self) -> Nodes:
        return training_nodes(self.model.noise, 1, self._search_count, np.random.default_rng(0))


class StoredPolicy(Record):
    problem: Problem = Field(description="The problem that the policy was fitted to.")
    settings: Scales | None = Field(description="The detected scales, for a problem in formulas.")
    stages: list[Stage] = Field(description="One for each period.")

    @cached_property
    def policy(self) -> Policy:
        return Policy(parameterization_of(self.problem, self.settings), self.stages)
