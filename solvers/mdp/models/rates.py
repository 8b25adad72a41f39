"""Uniformisation (Jensen; Lippman): a model in continuous time, as one in steps with the same optimum.

Let Λ be at least every pair's rate of events, and β = −ln(discount). A step moves with probability rate/Λ and
otherwise stays. It pays (reward rate + Σ rate × reward)/(Λ + β), and is discounted by Λ/(Λ + β). That is the
continuous Bellman equation rearranged, so every bound carries over.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from solvers.core.errors import InputError
from solvers.mdp.models.criteria import Criterion, Discounted
from solvers.mdp.models.finite import EPSILON, Amounts, FiniteMdp
from solvers.mdp.models.rows import Rows

# In a probability: of β, of Λ, and of the steps from a rate to its share.
_ROUNDINGS = 8


def uniformised(model: FiniteMdp, criterion: Criterion) -> tuple[FiniteMdp, Criterion, float]:
    """Return the model and the criterion in steps, and Λ + β: how many steps' pay makes a unit of time's."""
    rates = model.event_rates
    assert rates is not None
    fastest, interest = float(rates.max(initial=0)) or 1.0, 0.0
    if isinstance(criterion, Discounted):
        interest = -math.log(criterion.discount) if criterion.discount else math.inf
        discount = math.nextafter(fastest / (fastest + interest), 1)
        if not 1e-300 < discount < 1:
            raise InputError(
                "With `rate`, this is the worth of 1 after one unit of time. It must be above 0, and "
                "not so near to 1 that one event rounds to no discount: use `average` for that.",
                "/criterion/discount",
            )
        # Λ follows from the discount as it was rounded, whose error would else grow by 1 / (1 − γ).
        fastest, criterion = interest * discount / (1 - discount), Discounted(discount=discount)
    step_rate, shares = fastest + interest, rates / fastest
    stays = sparse.eye_array(model.state_count, format="csr")[model.pair_states]
    moves = (
        sparse.diags_array(shares) @ model.matrix() + sparse.diags_array(np.maximum(1 - shares, 0)) @ stays
    )
    moves.sum_duplicates()
    flows = 0 * rates if model.reward_rates is None else model.reward_rates
    by_event, error = model.payoff()
    size = float((np.abs(flows) + rates * np.abs(by_event)).max(initial=0))

    def by_step(amounts: np.ndarray, error: float, size: float) -> Amounts:
        return Amounts(
            amounts / step_rate, (error + EPSILON * (model.longest_row + _ROUNDINGS) * size) / step_rate
        )

    stepped = replace(
        model.with_rewards(*by_step(flows + rates * by_event, fastest * error, size)),
        rows=Rows.of_matrix(moves, is_sorted=True),
        roundings=model.longest_row + _ROUNDINGS,
        measures={
            name: by_step(means, error, float(np.abs(means).max(initial=0)))
            for name, (means, error) in model.measures.items()
        },
        event_rates=None,
        reward_rates=None,
    )
    return stepped, criterion, step_rate
