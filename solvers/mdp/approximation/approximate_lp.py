"""The approximate LP (Schweitzer and Seidmann; de Farias and Van Roy): the exact one, with V = Φr.

Φ is 0 at terminal states. A kernel basis gives the kernel LP, and the constraints of representatives alone
the reduced LP. With every constraint, Φr stays on the optimistic side of the optimum. Few of them bind, so
they are generated: the program gains those of the states that a full backup finds violated.

A few smooth functions cannot follow a wall or a detour. Refinement goes on from Φr, with one more function
for each cluster, until the error is within the tolerance.
"""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.limits import check_size
from solvers.core.spec import Spec
from solvers.mdp.approximation.clustering import Clustering, attributes_of
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.approximation.points import distinct_rows, in_widths, normalized
from solvers.mdp.approximation.reduction import with_idle_ends, with_pairs
from solvers.mdp.approximation.refinement import Reduced, Refiner
from solvers.mdp.exact.criteria.end_component_quotient import EndComponentQuotient
from solvers.mdp.exact.graphs import safe_pairs
from solvers.mdp.exact.methods import Auto
from solvers.mdp.models.criteria import Total
from solvers.mdp.problem import Problem
from solvers.regression.bases import PolynomialBasis
from solvers.regression.polynomials import term_count
from solvers.regression.scaling import Scaling
from solvers.regression.similarity import Similarity

# A larger basis would fit better, but its dense program takes too much time and memory.
MOST_FUNCTIONS, MOST_BASIS_ENTRIES = 1_000, 50_000_000
# The default kernel width, in median distances from a representative to the next. Wide kernels fit more
# closely, but swing between the representatives unless constraints hold them there too.
_FULL_WIDTH, _REDUCED_WIDTH = 3.0, 1.5
# Weaker directions of Φ, and smaller violations, are mostly rounding: they would only slow HiGHS.
_LEAST_SINGULAR_VALUE, _RELATIVE_VIOLATION = 1e-10, 1e-9
# Each round constrains so many more states. More makes the programs fewer and larger.
_STATES_PER_FUNCTION = 4


class PolynomialValueBasis(Spec):
    """All polynomials in the attributes, up to a total degree."""

    type: Literal["polynomial"] = "polynomial"
    degree: int = Field(default=2, ge=0, le=20, description="The highest total degree.")

    def functions(self, points: FloatArray, representatives: IntArray, is_reduced: bool) -> FloatArray:
        _check_basis(len(points), term_count(points.shape[1], self.degree), "/method/basis/degree")
        points = normalized(points)
        return PolynomialBasis(scaling=Scaling.of(points), degree=self.degree).design(points)


class KernelValueBasis(Spec):
    """A constant, and exp(−gamma·‖x − representative‖²) for each cluster."""

    type: Literal["kernel"] = "kernel"
    gamma: float | None = Field(
        default=None,
        gt=0,
        description="Per squared unit of the attributes. By default it follows from the distances between "
        "neighbouring representatives.",
    )

    def functions(self, points: FloatArray, representatives: IntArray, is_reduced: bool) -> FloatArray:
        centers = representatives[np.unique(distinct_rows(points[representatives])[1], return_index=True)[1]]
        _check_basis(len(points), 1 + len(centers), "/method/clustering")
        points = in_widths(points, centers, self.gamma, _REDUCED_WIDTH if is_reduced else _FULL_WIDTH)
        return np.column_stack([np.ones(len(points)), Similarity(width=1.0)(points, points[centers])])


class ApproximateLp(Spec):
    """Finds the best values that are a weighted sum of a few functions of the attributes."""

    type: Literal["approximate_lp"] = "approximate_lp"
    basis: Annotated[PolynomialValueBasis | KernelValueBasis, Field(discriminator="type")] = Field(
        default=KernelValueBasis(), description="The functions."
    )
    clustering: Clustering | None = Field(
        default=None,
        description="How to find representatives, for a kernel basis or a reduced program. By default, a way "
        "that suits the model's size.",
    )
    reduced: bool = Field(
        default=False,
        description="Keep only the constraints of representatives, unless that leaves the program unbounded.",
    )
    refine: bool = Field(
        default=True,
        description="If the program's values miss the tolerance, refine them as `aggregation` does.",
    )

    @property
    def needs_clusters(self) -> bool:
        return self.reduced or self.clustering is not None or isinstance(self.basis, KernelValueBasis)


def _check_basis(state_count: int, function_count: int, pointer: str) -> None:
    check_size("transitions", state_count * function_count, pointer)
    if function_count > MOST_FUNCTIONS or state_count * function_count > MOST_BASIS_ENTRIES:
        most = min(MOST_FUNCTIONS, MOST_BASIS_ENTRIES // state_count)
        raise InputError(
            f"This basis has {function_count:,} functions, and a model of this size can take {most:,}. "
            "Use a lower degree or fewer clusters, or `aggregation`.",
            pointer,
        )


def solve_approximate_lp(
    problem: Problem, method: ApproximateLp, partition: Partition, tolerance: float
) -> tuple[Reduced, int]:
    """Return the answer, and the number of independent functions."""
    representatives = partition.representatives(problem.model.attributes)
    with progress.portion(0, 0.5 if method.refine else 1):
        values, residuals, basis_size = _program_values(problem, method, representatives)
    if not method.refine:
        found = replace(problem.certify(values)[0], iterations=len(residuals) + 1, history=residuals)
        return Reduced(found, partition, representatives), basis_size
    if not method.needs_clusters:
        partition = Partition.of(np.zeros_like(partition.clusters))
    refiner = Refiner(problem, Auto(), tolerance)
    with progress.portion(0.5, 1):
        reduced = refiner.refined(refiner.separated(partition), values)
    found, history = reduced.optimum, residuals + reduced.optimum.history
    found = replace(found, iterations=len(residuals) + found.iterations, history=history)
    return replace(reduced, optimum=found), basis_size


def _program_values(
    problem: Problem, method: ApproximateLp, representatives: IntArray
) -> tuple[FloatArray, list[float], int]:
    """Return Φr, the largest violation after each program, and the rank of Φ."""
    model = problem.model
    functions = method.basis.functions(attributes_of(model), representatives, method.reduced)
    finite, is_finite = _finite_part(with_idle_ends(problem))
    basis = _orthonormal(functions, finite.model.is_terminal)
    is_constrained = np.zeros(model.state_count, dtype=bool)
    is_constrained[representatives] = True
    batch = _STATES_PER_FUNCTION * basis.shape[1]
    if not method.reduced and is_constrained.sum() > batch:
        is_constrained = _with_more(np.zeros_like(is_constrained), batch)
    weights = is_finite / len(is_finite)
    residuals: list[float] = []
    while True:
        with progress.portion(1 - 0.7 ** len(residuals), 1 - 0.7 ** (len(residuals) + 1)):
            values, is_constrained = _bounded_values(finite, weights, basis, is_constrained)
        excess = np.atleast_2d(finite.backup(values)[0] - values).max(axis=0)
        residuals.append(max(float(excess.max()), 0.0))
        violated = np.flatnonzero(~is_constrained & (excess > _RELATIVE_VIOLATION * np.abs(values).max()))
        if method.reduced or not len(violated):
            break
        # The worst violations crowd together, so take some of every degree.
        violated = violated[np.argsort(-excess[violated], kind="stable")]
        is_constrained[violated[:: -(-len(violated) // max(batch, is_constrained.sum() // 4))]] = True
    return np.where(is_finite, values, np.nan), residuals, basis.shape[1]


def _orthonormal(functions: FloatArray, is_terminal: BoolArray) -> FloatArray:
    """Return orthogonal columns, of mean square 1, with the functions' span over the states that act.

    A terminal state is known to be worth 0. Fitting that too would bend the values of all the others.
    """
    live = functions[~is_terminal]
    live /= np.abs(live).max(axis=0, initial=1)
    directions, strengths, _ = np.linalg.svd(live, full_matrices=False)
    rank = int((strengths > _LEAST_SINGULAR_VALUE * strengths.max(initial=0)).sum())
    basis = np.zeros((len(functions), max(rank, 1)))
    basis[~is_terminal, :rank] = directions[:, :rank] * np.sqrt(len(functions))
    return basis


def _finite_part(problem: Problem) -> tuple[Problem, BoolArray]:
    """Under `total`, a state that would pay for ever leaves the program, with the pairs that risk it."""
    model = problem.model
    if not isinstance(problem.criterion, Total):
        return problem, np.ones(model.state_count, dtype=bool)
    is_finite = EndComponentQuotient(problem.augmented.model).is_finite[: model.state_count]
    kept = np.flatnonzero(safe_pairs(model, ~is_finite))
    return with_pairs(problem, kept), is_finite


def _bounded_values(
    problem: Problem, weights: FloatArray, basis: FloatArray, is_constrained: BoolArray
) -> tuple[FloatArray, BoolArray]:
    """Too few constraints can leave the program unbounded: double them until it is not."""
    while not is_constrained.all():
        try:
            return problem.program_values(weights, basis, np.flatnonzero(is_constrained)), is_constrained
        except InputError:
            is_constrained = _with_more(is_constrained, int(is_constrained.sum()))
    try:
        return problem.program_values(weights, basis), is_constrained
    except InputError:
        if not isinstance(problem.criterion, Total):
            raise
        raise InputError(
            "Without a discount, this basis gives the linear program no optimum: some steps pay, or a free "
            "loop never ends. Use a richer basis, a discount, or `aggregation`.",
            "/method/basis",
        ) from None


def _with_more(is_chosen: BoolArray, count: int) -> BoolArray:
    """Also choose this many of the other states, evenly spread."""
    others, is_chosen = np.flatnonzero(~is_chosen), is_chosen.copy()
    is_chosen[others[np.linspace(0, len(others) - 1, min(count, len(others))).astype(int)]] = True
    return is_chosen
