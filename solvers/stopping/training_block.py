"""Training paths, walked backward through the dates."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from solvers.core.arrays import IntArray
from solvers.core.kernels import kernel
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.state_block import StateBlock


class TrainingBlock:
    """A block of paths at the date being fitted. Each has a target: what it earns from the next date on."""

    def __init__(self, problem: StoppingProblem, stream: Stream, ids: PathIds, start: Singles, stride: int):
        self._earlier = _backward(problem, stream, ids, start, stride)
        self.current = next(self._earlier)
        final = problem.source.advance(problem.last - 1, self.current.states, self.current.noise)
        self.targets = problem.final_reward(final)
        # 0 for the paths that lapse.
        self.stop_dates = np.where(problem.is_paid(final, self.targets), problem.last, 0).astype(np.int32)

    def stop_where(self, margins: Singles) -> None:
        _stop(self.current.reward, margins, self.current.step, self.targets, self.stop_dates)

    def step_back(self) -> None:
        self.current = next(self._earlier)


def _backward(
    problem: StoppingProblem, stream: Stream, ids: PathIds, start: Singles, stride: int
) -> Iterator[StateBlock]:
    """Yield the paths at each date from the last but one down to 0.

    Only every `stride`-th date is kept from the way out, and the dates between are drawn again.
    """
    source = problem.source

    def walk(first: int, states: Singles, steps: int) -> list[Singles]:
        walked = [states]
        for step in range(first, first + steps):
            walked.append(source.advance(step, walked[-1], source.draw(step, stream, ids)))
        return walked

    checkpoints = [start]
    for first in range(0, problem.last - stride, stride):
        checkpoints.append(walk(first, checkpoints[-1], stride)[-1])
    while checkpoints:
        first = (len(checkpoints) - 1) * stride
        segment = walk(first, checkpoints.pop(), min(stride, problem.last - first) - 1)
        while segment:
            step = first + len(segment) - 1
            yield StateBlock.of(problem, step, segment.pop(), partial(source.draw, step, stream, ids))


@kernel()
def _stop(reward: Singles, margins: Singles, step: int, targets: Singles, stop_dates: IntArray) -> None:
    date = np.int32(step)
    for path in range(len(targets)):
        paid = reward[path]
        stops = (paid > 0) & (margins[path] > 0)
        targets[path] = paid if stops else targets[path]
        stop_dates[path] = date if stops else stop_dates[path]
