"""The best case as one linear program, by the dual of nature's problem.

With v the scores (outcome reward plus discounted value), what nature can add to a pair's value is

- under a budget Γ: the least Γ·z + Σ qⱼ with z + qⱼ ≥ deviationⱼ·|vⱼ − λ|;
- in a ball of radius ρ: the least ρ·z + Σ pⱼ·qⱼ with z ≥ vⱼ − λ and z + qⱼ ≥ λ − vⱼ.

Each pair has its own free λ, and z, q ≥ 0.
"""

import numpy as np
from scipy import sparse

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.backup.nature import Nature
from solvers.mdp.models.finite import members


def best_case_rows(
    bellman: Bellman, nature: Nature, pairs: IntArray, gaps: sparse.sparray
) -> tuple[sparse.sparray, FloatArray, sparse.sparray]:
    """Return the constraints' columns for V, their limits, and their columns for λ⁺, λ⁻, z and q."""
    model, diagonal = bellman.model, sparse.diags_array
    starts, outcomes = members(model.first_outcome, pairs)
    counts, each = np.diff(starts), sparse.eye_array(len(outcomes))
    owners = sparse.eye_array(len(pairs), format="csr")[np.repeat(np.arange(len(pairs)), counts)]
    widths = np.ones(len(outcomes)) if nature.is_l1 else nature.deviations[outcomes]
    widths = widths * (owners @ (pairs < nature.uncertain_count))
    landings = sparse.eye_array(model.state_count, format="csr")[model.successors[outcomes]]
    scores, levels = bellman.discount * diagonal(widths) @ landings, diagonal(widths) @ owners
    paid = widths * (nature.outcome_rewards[outcomes] if len(nature.outcome_rewards) else 0.0)
    sizes = np.full(len(pairs), nature.size) if nature.is_l1 else np.minimum(nature.size, 1.0 * counts)
    prices = owners.T @ diagonal(model.probabilities[outcomes]) if nature.is_l1 else owners.T
    duals = [
        [None, None, diagonal(sizes), prices],
        [-levels, levels, -owners, None if nature.is_l1 else -each],
        [levels, -levels, -owners, -each],
    ]
    limits = np.concatenate([-model.rewards[pairs], -paid, paid])
    return sparse.vstack([gaps, scores, -scores]), limits, sparse.block_array(duals)
