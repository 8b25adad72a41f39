"""The actions that a state allows, and the projection of any other onto them.

An inequality that is linear in one action is a limit that moves with the state: clipping meets it exactly.
The others are met by Gauss-Newton steps, each the shortest that satisfies their linearisation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from solvers.control.problems.model import Model
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.formulas import Formula
from solvers.formulas.building import Builder
from solvers.formulas.nodes import LINEAR, Node, dependence, fold
from solvers.regression.network import Array, Backend

# An inequality holds if it fails by less than this share of the numbers in it.
_TOLERANCE = 1e-9
# Gauss-Newton steps: the most when acting, and the fixed few in training, which trade feasibility for time.
_ROUNDS, _TRAINING_ROUNDS = 100, 6
# The reach of central differences, as a share of an action's size, balances curvature against rounding.
_DIFFERENCE = 1e-5
# Differences take time and memory as the square of the number of actions.
_MOST_DIFFERENCED = 250


class Slack(NamedTuple):
    """Some entries of a formula, which must be at least 0."""

    formula: Formula
    entries: IntArray


class FeasibleSet:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._slacks = list(_slacks(model))
        self.pointers = [slack.formula.pointer for slack in self._slacks for _ in slack.entries]
        degrees = [_degree(slack.formula, model) for slack in self._slacks for _ in slack.entries]
        is_linear, is_curved = np.equal(degrees, 1), np.greater(degrees, 1)
        # NaN spreads from an action to each entry that uses it.
        probes = np.where(np.eye(model.actions.size, dtype=bool), np.nan, 0.0)
        uses = np.isnan(self.slacks(0.0, model.initial, probes)) & is_linear
        is_limit = uses.sum(axis=0) == 1
        self._coupled = np.flatnonzero(is_curved | (uses.sum(axis=0) > 1))
        self._is_curved = bool(is_curved.any())
        self._constant_slopes = None
        if not self._is_curved and all(_has_constant_slope(slack.formula, model) for slack in self._slacks):
            x, zero = model.initial[None], np.zeros((1, model.actions.size))
            reach = 1 + np.abs(self.slacks(0.0, x, zero)[:, self._coupled]).max(initial=0)
            self._constant_slopes = self._slopes(0.0, x, zero, zero + reach, np)
        elif len(self._coupled) and model.actions.size > _MOST_DIFFERENCED:
            raise InputError(
                f"With more than {_MOST_DIFFERENCED} actions, constraints should be linear in them, with "
                "constant coefficients.",
                "/constraints",
            )
        # For each action, the rows that limit it, padded with others that `_is_own` marks false.
        own = uses & is_limit
        self._limit_rows = np.argsort(~own, axis=1, kind="stable")[:, : own.sum(axis=1).max()]
        self._is_own = np.take_along_axis(own, self._limit_rows, axis=1)

    def slacks(self, t: Array, x: Array, a: Array, xp: Backend = np) -> Array:
        values = {"t": t, **self._model.states.split(x), **self._model.actions.split(a)}
        batch = np.broadcast_shapes(x.shape[:-1], a.shape[:-1])
        parts = [s.formula.evaluate(values, xp).reshape(*batch, -1)[..., s.entries] for s in self._slacks]
        return xp.concatenate([xp.zeros((*batch, 0)), *parts], axis=-1)

    def limits(self, t: Array, x: Array, xp: Backend = np) -> tuple[Array, Array]:
        """Return the least and the greatest value of each action, for each row of `x`."""
        actions = self._model.actions
        zero = xp.zeros((len(x), actions.size))
        if not self._is_own.size:
            return actions.low + zero, actions.high + zero
        level = self.slacks(t, x, zero, xp)[:, self._limit_rows]
        probe = 1 + xp.where(self._is_own, xp.abs(level), 0).max(axis=2)
        slope = (self.slacks(t, x, probe, xp)[:, self._limit_rows] - level) / probe[..., None]
        slope = xp.where(self._is_own, slope, 0)
        root = -level / xp.where(slope == 0, 1, slope)
        low = xp.where(slope > 0, root, -np.inf).max(axis=2)
        high = xp.where(slope < 0, root, np.inf).min(axis=2)
        return xp.clip(low, actions.low, actions.high), xp.clip(high, actions.low, actions.high)

    def project(
        self, t: Array, x: Array, a: Array, units: FloatArray, is_soft: bool, xp: Backend = np
    ) -> Array:
        """Move actions that are within their limits until they meet the other inequalities too.

        Where `is_soft`, an action moves in proportion to its distance from a limit, and never reaches it.
        """
        if not len(self._coupled):
            return a
        low, high = self.limits(t, x, xp)
        fixed_slopes = self._constant_slopes
        if fixed_slopes is None and not self._is_curved:
            fixed_slopes = self._slopes(t, x, 0 * a, units + xp.abs(a), xp)
        tolerance = self._tolerance(t, x, a, xp)[:, self._coupled]

        def step(_: int, a: Array) -> Array:
            slack = self.slacks(t, x, a, xp)[:, self._coupled]
            slopes = fixed_slopes
            if slopes is None:
                slopes = self._slopes(t, x, a, _DIFFERENCE * (units + xp.abs(a)), xp)
            push = xp.where((slack < 0)[..., None], slopes, 0).sum(axis=1)
            if is_soft:
                room = xp.minimum(a - low, high - a)
                mobility = xp.where(xp.isfinite(room), room / units, 1.0)
                floor, ceiling = a - 0.9 * (a - low), a + 0.9 * (high - a)
            else:
                mobility = ~(((a <= low) & (push <= 0)) | ((a >= high) & (push >= 0)))
                floor, ceiling = low, high
            tight = xp.where((slack < tolerance)[..., None], slopes, 0)
            moves = tight * (mobility * units**2)[:, None]
            multipliers = _solve(moves @ tight.swapaxes(1, 2), xp.where(slack < 0, -slack, 0), xp)
            return xp.clip(a + (multipliers[..., None] * moves).sum(axis=1), floor, ceiling)

        if xp is not np:
            import jax

            return jax.lax.fori_loop(0, _TRAINING_ROUNDS, step, a)
        for index in range(_ROUNDS):
            if not (self.slacks(t, x, a)[:, self._coupled] < -1e-4 * tolerance).any():
                break
            a = step(index, a)
        return a

    def violated(self, t: float, x: FloatArray, a: FloatArray) -> BoolArray:
        """Return which inequalities fail, as `[state, row]`; `pointers` says where each row was stated."""
        return np.asarray(~(self.slacks(t, x, a) >= -self._tolerance(t, x, a, np)))

    def _tolerance(self, t: Array, x: Array, a: Array, xp: Backend) -> Array:
        level = xp.nan_to_num(self.slacks(t, x, 0 * a, xp), posinf=0, neginf=0)
        return _TOLERANCE * (xp.abs(level) + (xp.abs(x).max(axis=1) + xp.abs(a).max(axis=1))[:, None])

    def _slopes(self, t: Array, x: Array, a: Array, reach: Array, xp: Backend) -> Array:
        """Return the Jacobian `[state, row, action]` by central differences, which NumPy can do too."""
        shifts = reach[:, :, None] * np.eye(a.shape[1])
        above, below = (self.slacks(t, x[:, None], a[:, None] + each, xp) for each in (shifts, -shifts))
        return ((above - below)[..., self._coupled] / (2 * reach[:, :, None])).swapaxes(1, 2)


def _solve(products: Array, wanted: Array, xp: Backend) -> Array:
    """Solve symmetric systems that may have empty or dependent rows."""
    diagonal = xp.diagonal(products, axis1=1, axis2=2)
    if diagonal.shape[1] == 1:
        return wanted / xp.where(diagonal > 0, diagonal, 1)
    ridge = xp.where(diagonal > 0, 1e-9 * diagonal, 1)[..., None] * np.eye(diagonal.shape[1])
    return xp.linalg.solve(products + ridge, wanted[..., None])[..., 0]


def _slacks(model: Model) -> Iterator[Slack]:
    system = model.system
    for constraint in system.constraints:
        for slack in constraint.slacks():
            for side in _without_abs(slack):
                yield Slack(side, np.arange(np.prod(side.shape, dtype=int)))
    # A state variable's limits bind the actions, where these decide its next value.
    for name in model.enforceable:
        variable, formula, build = system.state[name], system.next[name], Builder()
        for limit, order in ((variable.low, 1), (variable.high, -1)):
            if np.isfinite(limit).any():
                sides = [formula.root, build.constant(limit, 1)][::order]
                room = formula.part(build.elementwise("subtract", sides, 1))
                yield Slack(room, np.flatnonzero(np.isfinite(limit)))


def _without_abs(slack: Formula) -> list[Formula]:
    """Restate r − |e| as r − e and r + e, which may be linear."""
    root = slack.root
    if root.operation != "subtract" or root.operands[1].operation != "abs":
        return [slack]
    sides = [root.operands[0], *root.operands[1].operands]
    return [slack.part(Builder().elementwise(each, sides, root.position)) for each in ("subtract", "add")]


def _has_constant_slope(formula: Formula, model: Model) -> bool:
    """Whether a formula that is linear in the actions multiplies them by constants only."""
    moved = dependence(formula.root, model.system.actions)
    products = (node for node in moved if moved[node] and node.operation in ("multiply", "matmul", "divide"))
    return all(moved[operand] or operand.is_constant for node in products for operand in node.operands)


def _degree(formula: Formula, model: Model) -> int:
    """Return 0 if a formula does not use the actions, 1 if it is linear in them, and more otherwise."""

    def visit(node: Node, degrees: list[int]) -> int:
        if node.operation == "name":
            return int(node.detail in model.system.actions)
        if node.operation in ("multiply", "matmul"):
            return sum(degrees)
        if node.operation in LINEAR or (node.operation == "divide" and not degrees[1]):
            return max(degrees)
        return 2 * any(degrees)

    return fold(formula.root, visit)[formula.root]
