"""Fits a policy backward through the dates, by the method of Longstaff-Schwartz or Tsitsiklis-Van Roy.

Each path carries a target: what it earns from the next date on. Longstaff-Schwartz keeps the realised
reward, and fits the paths on which stopping would pay. Tsitsiklis-Van Roy keeps the fitted value, and fits
all paths. With a martingale, its increments are taken out of the targets as they are fitted.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from solvers.core import progress
from solvers.core.arrays import IntArray
from solvers.core.kernels import kernel
from solvers.core.random_normals import PathIds, Singles, Stream, path_ids
from solvers.core.threads import parallel_map
from solvers.regression import LinearRegressor, Predictor, Regressor, train_logistic
from solvers.stopping.expansion import Expansion, Sample, degree_within
from solvers.stopping.policy import Outcome, Policy, Stage, plain
from solvers.stopping.problem import Description, Layout, Position, StoppingProblem

# The surface takes at most so many paths and terms, and the margin so many terms; both need paths per term.
_SURFACE_PATHS = 2**16
_SURFACE_TERMS = 400
_MARGIN_TERMS = 256
_PATHS_PER_SURFACE_TERM = 64
_PATHS_PER_MARGIN_TERM = 24
# Beside a chosen regressor, a surface without a martingale only gives rough values.
_ROUGH_PATHS = 1024
# The margin's fit concentrates on this share of the paying paths, those nearest the boundary.
_NEAR_SHARE = 0.2
_LEAST_WEIGHT = 0.0002
# Beyond this many numbers, paths are kept only at checkpoints, and redrawn between them.
_STORED_NUMBERS = 2**25


@dataclass(frozen=True)
class Recipe:
    """How to fit. Without a `regressor`, the basis is chosen from the problem's features and the paths."""

    regressor: Regressor | None = None
    has_martingale: bool = True
    iterates_values: bool = False
    classifies: bool = False
    scatters: bool = True


def train(problem: StoppingProblem, recipe: Recipe, stream: Stream, paths: int) -> tuple[Policy, Outcome]:
    """Return the policy, and its outcome on the paths that it was fitted on."""
    is_small = 2 * paths * problem.last * problem.source.width <= _STORED_NUMBERS
    stride = problem.last if is_small else math.isqrt(problem.last)
    blocks = parallel_map(
        lambda rows: _Block(problem, recipe, stream, path_ids(rows), stride), problem.blocks(paths)
    )
    stages: list[Stage] = []
    for step in reversed(range(problem.last)):
        progress.report(1 - step / problem.last, "fitting the exercise rule")
        stage = _fit_surface(problem.features.layout, recipe, blocks)
        if problem.can_stop[step]:
            stage = _with_rule(stage, problem.features.layout, recipe, blocks, stages[-1:], stream.seed)
        parallel_map(lambda block, stage=stage: block.retreat(stage), blocks)  # type: ignore[misc]
        stages.append(stage)
    stops = sum(np.bincount(block.stop_dates, minlength=problem.last + 1) for block in blocks)
    outcome = Outcome(
        np.concatenate([block.targets for block in blocks]), np.append(0, np.asarray(stops)[1:])
    )
    return Policy(stages=stages[::-1], paths=paths), outcome


class _Block:
    """Training paths at the date being fitted, with their targets. A stop date of 0 means that they lapse."""

    def __init__(self, problem: StoppingProblem, recipe: Recipe, stream: Stream, ids: PathIds, stride: int):
        self._problem, self._recipe = problem, recipe
        source = problem.source
        start = source.scatter(stream.child(0), ids) if recipe.scatters else source.start(ids)
        self._earlier = _backward(problem, stream, ids, start, stride)
        self.position = next(self._earlier)
        self.targets = problem.final_reward(source.advance(problem.last - 1, *self._moving))
        self.stop_dates = np.where(self.targets > 0, problem.last, 0).astype(np.int32)
        self.continuation = self.targets

    @property
    def _moving(self) -> tuple[Singles, Singles]:
        return self.position.states, self.position.noise

    def sample(self, count: int) -> Sample:
        """Return the first paths, equally weighted."""
        targets = self.targets[:count]
        if len(targets) == len(self.targets):
            return Sample(self.position.description, targets, np.ones_like(targets))
        states, noise = (np.ascontiguousarray(array[:, :count]) for array in self._moving)
        description = self._problem.features.describe(self.position.step, states, noise)
        return Sample(description, targets, np.ones_like(targets))

    def clean(self, surface: Expansion, layout: Layout) -> None:
        self.continuation, increments = surface.evaluate(layout, self.position.description)
        self.targets -= increments

    def near_boundary(self, band: float) -> Sample:
        """Return the margins of the paying paths, weighted by how hard their decision is."""
        position, paying = self.position, self.position.paying
        coordinates, scale, shocks = position.description
        description = Description(coordinates.take(paying, axis=1), scale[paying], shocks[:0, : len(paying)])
        weights = _LEAST_WEIGHT + 1 / (1 + np.square(np.minimum(self.rough_margins() / band, 1e6)))
        return Sample(description, (position.reward - self.targets)[paying], weights)

    def rough_margins(self) -> Singles:
        position = self.position
        return (np.abs(position.reward - self.continuation) / position.description.scale)[position.paying]

    def retreat(self, stage: Stage) -> None:
        """Apply the stage to the targets, and move to the date before."""
        position, layout = self.position, self._problem.features.layout
        if position.step == 0:
            return
        if self._problem.can_stop[position.step]:
            margins = stage.margins(layout, position)
            if self._recipe.iterates_values:
                self.targets = self._fitted_continuation(stage, layout)
            _stop(position.reward, margins, position.step, self.targets, self.stop_dates)
        self.position = next(self._earlier)

    def _fitted_continuation(self, stage: Stage, layout: Layout) -> Singles:
        if stage.continuation is None:
            return np.maximum(stage.outlook(layout, self.position)[0], 0)
        inputs = self.position.inputs.T.astype(np.float64)
        return np.maximum(stage.continuation.predict(inputs), 0).astype(np.float32)


def _backward(
    problem: StoppingProblem, stream: Stream, ids: PathIds, start: Singles, stride: int
) -> Iterator[Position]:
    """Yield a block at each date from the last but one down to 0, holding about `stride` dates at a time."""
    source = problem.source

    def walk(first: int, states: Singles) -> list[Position]:
        walked = [Position.of(problem, first, states, source.draw(first, stream, ids))]
        for step in range(first + 1, min(first + stride, problem.last)):
            states = source.advance(step - 1, states, walked[-1].noise)
            walked.append(Position.of(problem, step, states, source.draw(step, stream, ids)))
        return walked

    checkpoints = [(0, start)]
    for first in range(stride, problem.last, stride):
        before = walk(*checkpoints[-1])[-1]
        checkpoints.append((first, source.advance(first - 1, before.states, before.noise)))
    while checkpoints:
        segment = walk(*checkpoints.pop())
        while segment:
            yield segment.pop()


def _fit_surface(layout: Layout, recipe: Recipe, blocks: list[_Block]) -> Stage:
    """Fit the continuation value on all states, with the martingale, and take that out of the targets."""
    is_rough = not recipe.has_martingale and recipe.regressor is not None
    layout = layout if recipe.has_martingale else plain(layout)
    most_paths = _ROUGH_PATHS if is_rough else _SURFACE_PATHS
    used = blocks[: math.ceil(most_paths / len(blocks[0].targets))]
    samples = parallel_map(lambda block: block.sample(most_paths), used)
    count = sum(len(sample.targets) for sample in samples)
    degree = degree_within(layout, min(count // _PATHS_PER_SURFACE_TERM, _SURFACE_TERMS))
    surface = Expansion.fit(layout, degree, samples)
    noise = 0.0
    if not is_rough:
        parallel_map(lambda block: block.clean(surface, layout), blocks)
        first = blocks[0]
        residuals = (first.targets - first.continuation) / first.position.description.scale
        noise = math.sqrt(float(residuals @ residuals) / len(residuals))
    return Stage(surface=surface, has_martingale=recipe.has_martingale, noise=noise)


def _with_rule(
    stage: Stage, layout: Layout, recipe: Recipe, blocks: list[_Block], later: list[Stage], seed: int
) -> Stage:
    rule: dict[str, Expansion | Predictor] = {}
    if recipe.regressor is None and not recipe.classifies:
        paying = [block for block in blocks if len(block.position.paying)]
        if paying and not recipe.iterates_values:
            rule["margin"] = _fit_margin(plain(layout), paying)
        return stage.model_copy(update=rule)

    def points(block: _Block) -> tuple[Singles, Singles]:
        position = block.position
        if recipe.iterates_values:
            return position.inputs, block.targets
        targets = position.reward - block.targets if recipe.classifies else block.targets
        return position.paying_inputs, targets.take(position.paying)

    x, y = (
        np.concatenate(parts, -1, dtype=np.float64)
        for parts in zip(*parallel_map(points, blocks), strict=True)
    )
    if recipe.classifies and y.any():
        basis = recipe.regressor.basis(x.T) if isinstance(recipe.regressor, LinearRegressor) else None
        rule["log_odds"] = train_logistic(x.T, y > 0, np.abs(y), basis)
    elif recipe.regressor is not None and not recipe.classifies and len(y):
        start = later[0].continuation if later else None
        rule["continuation"] = recipe.regressor.train(x.T, y, seed=seed, start=start)
    return stage.model_copy(update=rule)


def _fit_margin(layout: Layout, blocks: list[_Block]) -> Expansion:
    """Fit reward less continuation again, where the decision is close: only there do errors cost."""
    distances = blocks[0].rough_margins()
    rank = int(_NEAR_SHARE * len(distances))
    band = float(np.partition(distances, rank)[rank]) + 1e-12
    samples = parallel_map(lambda block: block.near_boundary(band), blocks)
    weight = sum(float(sample.weights.sum()) for sample in samples)
    # Even a handful of paths should give a slope.
    most_terms = min(int(weight / _PATHS_PER_MARGIN_TERM) + 2 * len(layout.costs) + 2, _MARGIN_TERMS)
    return Expansion.fit(layout, degree_within(layout, most_terms), samples)


@kernel()
def _stop(reward: Singles, margins: Singles, step: int, targets: Singles, stop_dates: IntArray) -> None:
    date = np.int32(step)
    for path in range(len(targets)):
        paid = reward[path]
        stops = (paid > 0) & (margins[path] > 0)
        targets[path] = paid if stops else targets[path]
        stop_dates[path] = date if stops else stop_dates[path]
