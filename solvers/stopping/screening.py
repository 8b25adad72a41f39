"""Forward selection among the coordinates that a fit would otherwise treat as mere corrections.

A coordinate tells if, at some date, it explains a part of later rewards that those chosen so far leave over.
The test is the score test of one more regression term, with White's variance, since rewards are far from
equally noisy.
"""

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.random_normals import Stream, path_ids
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.state_block import StateBlock

# More paths and dates would find fainter coordinates, and more of those would dilute the basis.
_PATHS, _DATES, _MOST_CHOSEN = 2**13, 4, 8
# Thousands of terms are tried, so one must stand this many standard errors out.
_SIGNIFICANT = 4.5


def telling_coordinates(
    problem: StoppingProblem, stream: Stream, paths: int, is_minor: BoolArray
) -> list[int]:
    """Return some of the minor coordinates, the most telling first."""
    dates = np.flatnonzero(problem.can_stop[1:]) + 1
    if not is_minor.any() or len(dates) < 2:
        return []
    tried = dates[np.unique(np.linspace(0, len(dates) - 2, _DATES).astype(int))]
    ids, rewards, coordinates = path_ids(slice(0, min(paths, _PATHS))), [], []
    for step, states, *_ in problem.walk(stream, ids, problem.source.start(ids)):
        block = StateBlock.of(problem, step, states)
        if problem.can_stop[step]:
            rewards.append(np.maximum(block.reward, 0))
        if step in tried:
            coordinates.append(_standardised(block.description.coordinates.astype(np.float64)))
    later = [np.array(rewards[index + 1 :], np.float64) for index in np.searchsorted(dates, tried)]
    targets = [np.array([each[0], each[-1], each.max(axis=0)]) for each in later]

    chosen: list[int] = []
    is_left = is_minor.copy()
    while len(chosen) < _MOST_CHOSEN:
        scores = np.max([_scores(*pair, is_left) for pair in zip(coordinates, targets, strict=True)], axis=0)
        if scores.max() < _SIGNIFICANT:
            break
        chosen.append(int(scores.argmax()))
        is_left[chosen[-1]] = False
    return chosen


def _standardised(rows: FloatArray) -> FloatArray:
    """Centre and scale each row, and tame its tails."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(np.tanh(centred / (3 * centred.std(axis=1, keepdims=True) + 1e-9)))


def _scores(coordinates: FloatArray, targets: FloatArray, is_left: BoolArray) -> FloatArray:
    """Return, by coordinate, the greatest score of itself, its square, and its product with the first."""
    known = coordinates[~is_left]
    terms = np.vstack([np.ones(targets.shape[1]), known, known**2, known**3, known[:1] * known[1:]])
    basis = np.linalg.qr(terms.T)[0]
    residuals = targets - targets @ basis @ basis.T
    scores = np.zeros(len(coordinates))
    for new in (coordinates, coordinates**2, coordinates * coordinates[0]):
        new = new - new @ basis @ basis.T
        noise = np.sqrt(new**2 @ (residuals**2).T) + 1e-6 * len(basis) * targets.std() + 1e-30
        scores = np.maximum(scores, np.abs(new @ residuals.T / noise).max(axis=1))
    return scores * is_left
