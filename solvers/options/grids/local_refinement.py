"""Local refinement of a grid's first moments, for Greeks near the exercise boundary.

The error of a grid swings as its nodes pass the boundary. In the price that is of order Δx², but in a
derivative it is of order Δx, and from a spot nearby nothing averages it out. So the first sixteenth of the
time is solved again, on nodes four times as close and from the values of the grid before. That takes as many
steps and nodes as the first solve did, and can be repeated.
"""

import math
from dataclasses import replace

import numpy as np

from solvers.options.deal import Deal
from solvers.options.grids.mesh import Style
from solvers.options.grids.solution import GridSolution, solve_grid
from solvers.options.grids.timeline import Timeline
from solvers.options.payoffs import exercise_values

# The opening is one in so many steps, each cut in as many, so it costs one more solve.
_PARTS = 16
# In standard deviations of the log price at expiry. From farther off, Greeks are good to 0.2% as they are.
_NEAR = 0.25
# A grid begins to exercise up to about so many nodes too soon.
_EARLY_NODES = 3


def is_near_boundary(solution: GridSolution) -> bool:
    """Whether continuous exercise begins or ends near the spot."""
    deal, line, mesh = solution.deal, solution.line, solution.mesh
    if not line.may_stop[0] or line.is_discrete[0]:
        return False
    reach = _EARLY_NODES * math.log(mesh.ratios[1] / mesh.ratios[0])
    if solution.payoff_now <= solution.held_value:
        reach = max(reach, _NEAR * deal.deviation)
    nodes = np.abs(np.log(mesh.ratios)) <= reach
    prices = mesh.centres[0] * mesh.ratios[nodes] + line.escrows[0]
    stops = exercise_values(deal.payoff, prices[:, None], 0.0) > solution.holding[0, nodes]
    return bool(stops.any() != stops.all())


def refined_openings(deal: Deal, line: Timeline, step: float, count: int) -> list[GridSolution]:
    """Return the solution on this timeline, and that after each of `count` refinements."""
    style, end = Style(step), _opening(line) if count else 0
    solutions = [solve_grid(deal, line, style, also_at=end)]
    while end and len(solutions) <= count:
        line, style = _subdivided(line, end), Style(style.step / _PARTS, is_smooth=False)
        part, end = replace(deal, expiry=float(line.times[-1])), _opening(line)
        solutions.append(replace(solve_grid(part, line, style, also_at=end, later=solutions[-1]), deal=deal))
    return solutions + solutions[-1:] * (count + 1 - len(solutions))


def _opening(line: Timeline) -> int:
    """Return its number of steps. It ends before any dividend."""
    return int(min([len(line.durations) // _PARTS, *np.flatnonzero(line.durations == 0)]))


def _subdivided(line: Timeline, end: int) -> Timeline:
    """Cut each of the first `end` steps in parts. The holder may exercise throughout."""
    positions, points = np.arange(end * _PARTS + 1) / _PARTS, np.arange(end + 1)
    return Timeline(
        times=np.interp(positions, points, line.times[: end + 1]),
        may_stop=np.ones(len(positions), bool),
        is_discrete=np.zeros(len(positions), bool),
        escrows=np.interp(positions, points, line.escrows[: end + 1]),
        durations=np.repeat(line.durations[:end] / _PARTS, _PARTS),
        discounts=np.repeat(line.discounts[:end] ** (1 / _PARTS), _PARTS),
        growths=np.repeat(line.growths[:end] / _PARTS, _PARTS),
        variances=np.repeat(line.variances[:end] / _PARTS, _PARTS),
        drops=np.zeros(end * _PARTS),
    )
