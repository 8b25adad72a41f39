"""The inner problem of the information relaxation: the best actions on a path whose noise is known.

Many paths make one conic program, which CVXPY proves convex. Its rows are the pairs (period, path), and its
unknowns are departures from a reference trajectory, in units of their spread, so that scale does not matter.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from solvers.control.duality.kink_penalty import Kinks
from solvers.control.problems.model import Model, Nodes
from solvers.control.problems.paths import Paths
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.host import ignoring
from solvers.formulas import Formula
from solvers.formulas.convex import express
from solvers.formulas.layout import Layout

_REMEDY = (
    " No bound can be proven without that. State the problem with whole numbers, as a `formula` model of "
    "`mdp.solve`, for an exact answer; `control.solve` still gives a policy and its value."
)
_PROPORTIONAL = (cp.abs, cp.maximum, cp.minimum, cp.atoms.max, cp.atoms.min, cp.atoms.Pnorm)
# A variable that varies by less than this share of the largest spread has no scale of its own.
_NO_SCALE = 1e-7
# On a large program Clarabel would take every core, whatever the thread budget.
_SOLVER_OPTIONS = {"max_threads": 1}


class UnsolvedError(Exception):
    """The program is unbounded, or the solver could not certify its optimum."""


class Averaging(NamedTuple):
    """Nodes over which to average a kinked payoff, with a rule for each period."""

    kinks: Kinks
    nodes: list[Nodes]


class InnerProblem:
    def __init__(self, model: Model, reference: Paths, averaging: Averaging | None = None) -> None:
        """Build the program along some paths. Raise `InputError` unless it is provably convex."""
        self._model, self._reference = model, reference
        self._count = count = reference.states.shape[1]
        system, rows = model.system, model.horizon * count
        self._departures: dict[str, Any] = {}  # In the variables' own units; for states, after each period.
        self._variables: list[cp.Variable] = []
        self._constraints: list[Any] = []
        arrays = model.states.split(reference.states[1:]) | model.actions.split(reference.actions)
        by_row = {name: array.reshape(rows, *array.shape[2:]) for name, array in arrays.items()}
        unknown = self._unknowns(by_row)
        starts = model.states.split(reference.states[0])
        noise = model.noise.from_normals(reference.normals.reshape(rows, model.noise.dimension))
        periods = np.repeat(np.arange(float(model.horizon)), count)
        during = {"t": periods, **noise, **unknown}
        during |= {name: _shifted(starts[name], unknown[name], rows) for name in system.state}
        for name in system.state:
            if name in model.controlled:
                excess = self._read(system.next[name], during, 1, "linear") - unknown[name]
                self._constraints.append(excess / self._size(excess) == 0)
        for constraint in system.constraints:
            for slack in constraint.slacks():
                if slack.names & model.controlled:
                    room = self._read(slack, during, 1, "a convex set")
                    self._constraints.append(room / self._size(room) >= 0)
        if averaging:
            self._totals = self._averaged(during, *averaging)
            self._reference_totals = _averaged_reference(reference, *averaging)
        else:
            final = {name: unknown[name][-count:] for name in system.state}
            final["t"] = np.full(count, float(model.horizon))
            self._totals = self._reward(system.payoff, during, model.discount**periods)
            discounts = np.full(count, model.discount**model.horizon)
            self._totals += self._reward(system.terminal_payoff, final, discounts)
            self._reference_totals = reference.rewards.sum(axis=0)

    def gains(self, slopes: FloatArray, importance: FloatArray) -> FloatArray:
        """Return on each path an upper bound on what foresight gains over the reference, after a penalty.

        The penalty is linear in the departures, with `slopes[period, path]` in the state and then the action.
        What is certified is the sum of the gains, weighted by `importance`.
        """
        model, reference = self._model, self._reference
        in_state, in_action = np.split(slopes, [model.states.size], axis=2)
        after = np.concatenate([in_state[1:], np.zeros_like(in_state[:1])])
        objective = self._totals - self._charge(model.states, after) - self._charge(model.actions, in_action)
        size = float((importance * np.abs(reference.rewards)).mean()) or 1.0
        problem = cp.Problem(cp.Minimize(-(importance @ objective) / size), self._constraints)
        data, chain, inverse = problem.get_problem_data(cp.CLARABEL, canon_backend="SCIPY", solver_opts={})
        solution = chain.solve_via_data(problem, data, solver_opts=_SOLVER_OPTIONS)
        if str(solution.status) not in ("Solved", "AlmostSolved"):
            raise UnsolvedError(solution.status)
        with ignoring(UserWarning, "Solution may be inaccurate"), np.errstate(all="ignore"):
            problem.unpack_results(solution, chain, inverse)
            gains = np.asarray(objective.value) - self._reference_totals
        # The paths' shares of the total matter only for its standard error. The total is the dual's.
        gains = np.nan_to_num(gains, posinf=0, neginf=0)
        total = size * (_solver_error(data, solution) - problem.solution.opt_val)
        total -= importance @ self._reference_totals
        # The reference itself gains 0, so less than that is rounding.
        return np.asarray(gains + (max(total, 0) - importance @ gains) / importance.sum())

    def _averaged(self, during: dict[str, Any], kinks: Kinks, nodes: list[Nodes]) -> Any:
        """Return each path's total of ÊG. Rows here are triples (period, path, node)."""
        model, system = self._model, self._model.system
        weights = np.concatenate([model.discount**t * each.weights.ravel() for t, each in enumerate(nodes)])
        widths = np.repeat([each.weights.shape[1] for each in nodes], self._count)
        rows = np.repeat(np.arange(len(widths)), widths)
        at_nodes = {name: value[rows] for name, value in during.items()}
        for name, variable in model.noise.variables.items():
            at_nodes[name] = np.concatenate([each.noise[name].reshape(-1, *variable.shape) for each in nodes])
        following = {"t": at_nodes["t"] + 1}
        for name, formula in system.next.items():
            is_moved = name in model.controlled
            following[name] = _expressed(formula, at_nodes, model) if is_moved else formula.evaluate(at_nodes)
        totals = self._reward(kinks.rest, at_nodes, weights, rows)
        last = len(rows) - nodes[-1].weights.size
        for formula, part in (kinks.of_state, slice(last)), (system.terminal_payoff, slice(last, None)):
            if len(rows[part]):
                values = {name: value[part] for name, value in following.items()}
                totals += self._reward(formula, values, model.discount * weights[part], rows[part])
        return totals

    def _reward(
        self, formula: Formula, values: Mapping[str, Any], weights: FloatArray, rows: IntArray | None = None
    ) -> Any:
        """Return each path's weighted sum of a payoff. `rows` are its (period, path) pairs, if repeated."""
        sign = self._model.sign
        rewards = self._read(formula, values, sign, "concave" if sign > 0 else "convex")
        return self._by_path(cp.multiply(weights, rewards), rows)

    def _read(self, formula: Formula, values: Mapping[str, Any], sign: float, demand: str) -> Any:
        expression = sign * _expressed(formula, values, self._model)
        if not (expression.is_affine() if demand == "linear" else expression.is_concave()):
            raise InputError(
                f"This is not provably {demand} in the state and the actions.{_REMEDY}", formula.pointer
            )
        return self._rescaled(expression)

    def _unknowns(self, reference: dict[str, FloatArray]) -> dict[str, Any]:
        """Free what the actions move, within its limits. The rest stays as it is on the paths."""
        spreads = {
            name: max(float(array.std(axis=0).max()), 1e-3 * float(np.abs(array).max()))
            for name, array in reference.items()
            if name in self._model.controlled
        }
        largest = max(spreads.values()) or 1.0
        values: dict[str, Any] = dict(reference)
        for name, spread in spreads.items():
            unit = spread if spread > _NO_SCALE * largest else largest
            variable = cp.Variable(reference[name].shape)
            self._variables.append(variable)
            self._departures[name] = unit * variable
            values[name] = reference[name] + unit * variable
            for limit, sign in zip(self._model.system.limits[name], (1, -1), strict=True):
                # On a path where noise has pushed a state past its limit, it may stay as far out.
                room = np.maximum(sign * (reference[name] - limit) / unit, 0).ravel()
                entries = np.flatnonzero(np.isfinite(room))
                if len(entries):
                    moved = room[entries] + sign * cp.vec(variable, order="C")[entries]
                    self._constraints.append(cp.multiply(1 / (1 + np.abs(room[entries])), moved) >= 0)
        return values

    def _by_path(self, terms: Any, rows: IntArray | None = None) -> Any:
        places = np.arange(terms.size)
        paths = (places if rows is None else rows) % self._count
        return sparse.csr_array((np.ones(terms.size), (paths, places))) @ terms

    def _charge(self, layout: Layout, slopes: FloatArray) -> Any:
        charge = 0
        for name, slope in layout.split(slopes.reshape(-1, layout.size)).items():
            if name in self._departures:
                terms = cp.multiply(slope, self._departures[name])
                charge += self._by_path(cp.sum(terms, axis=1) if slope.ndim > 1 else terms)
        return charge

    def _magnitudes(self, expression: Any, departure: float) -> FloatArray:
        for variable in self._variables:
            variable.value = departure * np.cos(np.arange(variable.size)).reshape(variable.shape)
        with np.errstate(all="ignore"):
            return np.asarray(np.nan_to_num(np.abs(expression.value), posinf=0))

    def _size(self, expression: Any) -> float:
        return float(max(self._magnitudes(expression, departure).mean() for departure in (0, 0.3))) or 1.0

    def _rescaled(self, expression: Any) -> Any:
        """Return an equal expression in which each cone holds numbers near 1, as the solver needs."""
        if expression.is_affine():
            return expression
        operands = [self._rescaled(operand) for operand in expression.args]
        if isinstance(expression, _PROPORTIONAL):
            size = max(map(self._size, expression.args))
            return size * expression.copy([operand / size for operand in operands])
        if not isinstance(expression, cp.log | cp.atoms.elementwise.power.Power):
            return expression.copy(operands)
        power = 0.0 if isinstance(expression, cp.log) else float(expression.p.value)
        sizes = np.full(expression.shape, self._size(expression.args[0]))
        if power < 1:  # These are steep near 0, so each entry gets its own size.
            own = self._magnitudes(expression.args[0], 0)
            sizes = np.where(own > 1e-6 * sizes, own, sizes)
        near_one = expression.copy([cp.multiply(1 / sizes, operands[0])])
        return cp.multiply(sizes**power, near_one) if power else np.log(sizes) + near_one


def _averaged_reference(paths: Paths, kinks: Kinks, nodes: list[Nodes]) -> FloatArray:
    """Return what `InnerProblem._averaged` is worth on the reference paths themselves."""
    model, totals = kinks.model, np.zeros(paths.states.shape[1])
    for t, (x, a, rule) in enumerate(zip(paths.states, paths.actions, nodes, strict=False)):
        expected = kinks.lookahead(float(t), x, a, rule, is_last=t + 1 == model.horizon)
        totals += model.discount**t * (expected - kinks.reward(float(t), x))
    return totals


def _expressed(formula: Formula, values: Mapping[str, Any], model: Model) -> Any:
    # The constraints bind in each period, but not at the horizon.
    constraints = () if formula is model.system.terminal_payoff else model.system.constraints
    try:
        return express(formula, values, model.system.limits, constraints)
    except InputError as error:
        raise InputError(error.faults[0].detail + _REMEDY, error.faults[0].pointer) from None


def _shifted(start: FloatArray, following: Any, rows: int) -> Any:
    """Return the state in each period, from that after each."""
    if len(start) == rows:
        return start
    if isinstance(following, np.ndarray):
        return np.concatenate([start, following[: rows - len(start)]])
    return (cp.vstack if start.ndim > 1 else cp.hstack)([start, following[: rows - len(start)]])


def _solver_error(data: dict[str, Any], solution: Any) -> float:
    """Return how far the true minimum may lie below the solver's: its duality gap and its dual residual."""
    x, z = np.array(solution.x), np.array(solution.z)
    residual = data["c"] + data["A"].T @ z + (data["P"] @ x if "P" in data else 0)
    return float(abs(solution.obj_val - solution.obj_val_dual) + np.abs(residual) @ (1 + np.abs(x)))
