"""A put's or call's value on two grids, from one kernel, so that threads share a chain's rows."""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel
from solvers.core.limits import limit_on
from solvers.options.deal import Deal
from solvers.options.grids.mesh import Style, check_nodes, mesh_of
from solvers.options.grids.packed_deal import PackedDeal
from solvers.options.grids.rollback import NOTHING, PayoffKinks, or_zero, roll_back
from solvers.options.grids.timeline import event_times, fitted_timeline
from solvers.options.payoffs import plain_payoff


def plain_values(deal: Deal, steps: int, refinement: int) -> tuple[float, float, float]:
    """Return the values with so many steps and with each of them refined, and what exercise pays now."""
    payoff = plain_payoff(deal)
    assert payoff is not None
    packed, events, most_nodes = PackedDeal.of(deal), event_times(deal), limit_on("lattice_nodes")
    values, node_count = _solve(packed, events, payoff.sign, payoff.strike, steps, refinement, most_nodes)
    check_nodes(node_count)
    return values


@kernel(allocates=True, reorder=False)
def _solve(
    deal: PackedDeal,
    events: FloatArray,
    sign: float,
    strike: float,
    steps: int,
    refinement: int,
    most_nodes: float,
) -> tuple[tuple[float, float, float], int]:
    """Also return the last mesh's nodes. One that `check_nodes` would refuse is not solved."""
    coarse = fine = paid = 0.0
    no_table, now = np.empty((0, 0)), np.zeros(1, np.int64)
    no_kinks = PayoffKinks(no_table, no_table)
    for parts in (1, refinement):
        line = fitted_timeline(deal, events, steps, parts, 1.0)
        style = Style(deal.expiry / steps / parts, False, True)
        mesh = mesh_of(line, style, deal.spot, deal.deviation, True, np.empty(0), (0.0, 0.0))
        node_count = len(mesh.ratios) * len(mesh.centres)
        if not 0 < node_count <= most_nodes:
            break
        work, holding = np.full((2, len(mesh.ratios)), NOTHING), np.empty((1, len(mesh.ratios)))
        roll_back(line, mesh, sign, strike, no_table, no_kinks, work, now, holding)
        paid = max(sign * (deal.spot - strike), 0.0) * line.may_stop[0]
        coarse, fine = fine, max(or_zero(holding[0, mesh.middle]), paid)
    return (coarse, fine, paid), node_count
