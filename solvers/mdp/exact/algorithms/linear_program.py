"""The linear program (d'Epenoux; Manne): minimise Σ weight·V subject to V(s) ≥ r(s,a) + γ·E V for all pairs.

With V = Φx for a basis Φ, and perhaps the constraints of only some states, it is the approximate LP.
"""

import numpy as np
from scipy import sparse

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.backup.nature import MOST_REPLIES, Nature
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import members

# Programs alternate with nature until values change by this share. Less would chase HiGHS's own error.
_SETTLED = 1e-9


def solve_program(
    bellman: Bellman,
    weights: FloatArray | None = None,
    basis: FloatArray | sparse.sparray | None = None,
    states: IntArray | None = None,
) -> FloatArray:
    """Return the values. If given, `basis` limits them to basis·x, and only `states` are constrained.

    The best case is one larger program. The worst case is none, so programs alternate with nature's reply.
    """
    model, nature = bellman.model, bellman.nature
    size = model.state_count
    pairs = np.arange(model.pair_count) if states is None else members(model.first_pair, states)[1]
    basis = sparse.eye_array(size, format="csr") if basis is None else sparse.csr_array(basis)
    objective = basis.T @ (np.full(size, 1 / size) if weights is None else weights)
    endings = -sparse.eye_array(size, format="csr")[model.is_terminal] @ basis

    def solve(gaps: sparse.sparray, limits: FloatArray, extra: sparse.sparray | None = None) -> FloatArray:
        blocks = [[gaps @ basis], [endings]] if extra is None else [[gaps @ basis, extra], [endings, None]]
        limits = np.append(limits, np.zeros(endings.shape[0]))
        return np.asarray(basis @ _minimise(objective, sparse.block_array(blocks), limits))

    gaps = _gaps(model, model.matrix()[pairs], pairs, bellman.discount)
    if nature is not None and nature.direction > 0:
        return solve(*_best_case_rows(bellman, nature, pairs, gaps))
    values = solve(gaps, -model.rewards[pairs])
    for turn in range(0 if nature is None else MOST_REPLIES):
        progress.report(1 - 0.5 ** (turn + 1), "linear programs")
        worth, rows = bellman.reply(values, pairs)
        moves = rows.matrix(size)
        rewards = worth - bellman.discount * (moves @ values)
        previous, values = values, solve(_gaps(model, moves, pairs, bellman.discount), -rewards)
        if np.abs(values - previous).max() <= _SETTLED * np.abs(values).max():
            break
    return values


def solve_average_program(model: FiniteMdp) -> FloatArray:
    """Minimise the gain g subject to g + V(s) ≥ r(s,a) + E V, and return V."""
    gaps = _gaps(model, model.matrix(), np.arange(model.pair_count), 1.0)
    objective = np.append(np.zeros(model.state_count), 1.0)
    return _minimise(objective, sparse.hstack([gaps, -np.ones((model.pair_count, 1))]), -model.rewards)[:-1]


def _best_case_rows(
    bellman: Bellman, nature: Nature, pairs: IntArray, gaps: sparse.sparray
) -> tuple[sparse.sparray, FloatArray, sparse.sparray]:
    """Return the constraints' columns for V, their limits, and their columns for λ⁺, λ⁻, z and q.

    They are the dual of nature's problem (after Bertsimas and Sim). With v the outcomes' scores, a free λ and
    z, q ≥ 0, what nature can add to a pair's value is

    - under a budget Γ: the least Γ·z + Σ qⱼ with z + qⱼ ≥ deviationⱼ·|vⱼ − λ|;
    - in a ball of radius ρ: the least ρ·z + Σ pⱼ·qⱼ with z ≥ vⱼ − λ and z + qⱼ ≥ λ − vⱼ.
    """
    model, diagonal = bellman.model, sparse.diags_array
    starts, outcomes = members(model.first_outcome, pairs)
    counts, each = np.diff(starts), sparse.eye_array(len(outcomes))
    owners = sparse.eye_array(len(pairs), format="csr")[np.repeat(np.arange(len(pairs)), counts)]
    landings = sparse.eye_array(model.state_count, format="csr")[model.successors[outcomes]]
    is_uncertain = owners @ (pairs < nature.uncertain_count)
    up, down = (
        diagonal(is_uncertain * (1.0 if nature.is_l1 else widths[outcomes]))
        for widths in (nature.rises, nature.deviations)
    )
    scores = bellman.discount * landings
    paid = nature.outcome_rewards[outcomes] if len(nature.outcome_rewards) else np.zeros(len(outcomes))
    sizes = np.full(len(pairs), nature.size) if nature.is_l1 else np.minimum(nature.size, 1.0 * counts)
    prices = owners.T @ diagonal(model.probabilities[outcomes]) if nature.is_l1 else owners.T
    duals = [
        [None, None, diagonal(sizes), prices],
        [-up @ owners, up @ owners, -owners, None if nature.is_l1 else -each],
        [down @ owners, -down @ owners, -owners, -each],
    ]
    limits = np.concatenate([-model.rewards[pairs], -up @ paid, down @ paid])
    return sparse.vstack([gaps, up @ scores, -down @ scores]), limits, sparse.block_array(duals)


def _gaps(model: FiniteMdp, moves: sparse.sparray, pairs: IntArray, discount: float) -> sparse.sparray:
    """The matrix that takes V to γ·E V − V(s), by pair."""
    return discount * moves - sparse.eye_array(model.state_count, format="csr")[model.pair_states[pairs]]


def _minimise(objective: FloatArray, matrix: sparse.sparray, limits: FloatArray) -> FloatArray:
    """Solve matrix·x ≤ limits. Variables past the objective's end are at least 0, and are not returned."""
    from scipy.optimize import linprog

    # HiGHS's tolerances are absolute, and it takes 1e20 for infinity.
    sizes = np.abs(limits[limits != 0])
    scale = max(float(np.median(sizes / 2)), float(sizes.max()) / 1e9, 1e-300) if len(sizes) else 1.0
    costs = np.append(objective, np.zeros(matrix.shape[1] - len(objective)))
    bounds = np.zeros((len(costs), 2))
    bounds[: len(objective), 0], bounds[:, 1] = -np.inf, np.inf
    # Past a thousand states the interior-point method is many times faster; simplex is its second opinion.
    for algorithm in ("highs-ipm", "highs-ds"):
        answer = linprog(costs, A_ub=matrix, b_ub=limits / scale, bounds=bounds, method=algorithm)
        if answer.success:
            return np.asarray(scale * answer.x[: len(objective)])
    verdict = {2: "infeasible", 3: "unbounded"}.get(answer.status, "too ill-conditioned")
    raise InputError(
        f"HiGHS finds the linear program {verdict}; it reads a probability, or a 1 − discount, of 1e-9 or "
        "less as 0. Use another method.",
        "/method",
    )
