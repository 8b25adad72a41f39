"""Fits a policy backward through the dates, by the method of Longstaff-Schwartz or Tsitsiklis-Van Roy.

Longstaff-Schwartz regresses realised rewards, on the paths where stopping would pay. Tsitsiklis-Van Roy
regresses the next date's fitted value, on all paths. With a martingale, its increments are taken out of the
targets as they are fitted, so that each earlier date sees less noise.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from solvers.core import progress, threads
from solvers.core.arrays import FloatArray
from solvers.core.random_normals import Singles, Stream, path_ids
from solvers.core.threads import parallel_map
from solvers.regression import LinearFit, LinearRegressor, Predictor, Regressor, train_logistic
from solvers.stopping.expansion import Expansion, Sample, degree_within, term_count
from solvers.stopping.policy import Outcome, Policy, Stage
from solvers.stopping.problem import Description, StoppingProblem
from solvers.stopping.training_block import TrainingBlock

# The surface takes at most so many paths and terms, and the margin so many terms; both need paths per term.
_SURFACE_PATHS = 2**16
_SURFACE_TERMS = 400
_MARGIN_TERMS = 256
_PATHS_PER_SURFACE_TERM = 64
_PATHS_PER_MARGIN_TERM = 24
# The most of paths × terms² × steps, which is what fitting the surfaces costs.
_SURFACE_WORK = 1e11
# A rough surface takes so many paths, and away from the end it serves so many dates.
_ROUGH_PATHS, _ROUGH_STRIDE = 1024, 4
# Smaller blocks share the threads better, and larger ones take fewer calls.
_BLOCK_PATHS = 2**14
# The margin's fit concentrates on this share of the paying paths, those nearest the boundary.
_NEAR_SHARE = 0.2
# Without a martingale the targets are far noisier. A surface that followed their noise would mislead that
# choice of paths, so it has fewer terms, and more paths count as near.
_PATHS_PER_NOISY_TERM, _LEAST_NOISY_TERMS, _NOISY_NEAR_SHARE = 512, 6, 0.6
# Far paths keep this weight, so that the margin has the right sign there too.
_LEAST_WEIGHT = 0.0002
# On more dates, margins are so small that a pruned fit can miss the boundary and stop everywhere. The
# earlier dates then see no gain in waiting, and repeat the mistake.
_PRUNED_DATES = 16
# A chosen regressor may be too stiff to fit a wide range of states, so it gets this share of the scatter.
_CHOSEN_SCATTER = 0.3
# A linear regressor's basis is scaled to so many paths.
_BASIS_PATHS = 4096
# Beyond this many numbers, paths are kept only at checkpoints, and drawn again between them.
_STORED_NUMBERS = 2**25


@dataclass(frozen=True)
class FitSettings:
    """How to fit. Without a `regressor`, the basis is chosen from the problem's features and the paths."""

    regressor: Regressor | None = None
    has_martingale: bool = True
    # Tsitsiklis-Van Roy, rather than Longstaff-Schwartz.
    iterates_values: bool = False
    # Fit the decision by logistic regression.
    classifies: bool = False
    # Start the paths around the true start. Their outcome then says nothing of its value.
    scatters: bool = True

    @property
    def has_rough_surface(self) -> bool:
        """Beside a chosen regressor, a surface without a martingale only gives rough values."""
        return not self.has_martingale and self.regressor is not None


def train(
    problem: StoppingProblem, settings: FitSettings, stream: Stream, paths: int
) -> tuple[Policy, Outcome]:
    """Return the policy, and its outcome on the paths that it was fitted on."""
    source, last = problem.source, problem.last
    stride = last if paths * last * source.width <= _STORED_NUMBERS else math.isqrt(last)

    # Sobol points under two shifts are functions of each other, so they would tie a start to its first steps.
    scattering = replace(stream.child(0), quasi_random=False)

    def set_out(rows: slice) -> TrainingBlock:
        ids = path_ids(rows)
        start = problem.scatter(scattering, ids) if settings.scatters else source.start(ids)
        if settings.scatters and settings.regressor is not None and problem.tilt is None:
            start = _CHOSEN_SCATTER * start + (1 - _CHOSEN_SCATTER) * source.start(ids)
        return TrainingBlock(problem, stream, ids, start, stride)

    most = problem.block_size if settings.has_rough_surface else min(problem.block_size, _BLOCK_PATHS)
    blocks = parallel_map(set_out, threads.blocks(paths, math.ceil(paths / math.ceil(paths / most))))
    stages: list[Stage] = []
    rough_values: list[Singles]
    for step in threads.paced(reversed(range(last))):
        progress.report(1 - step / last, "fitting the exercise rule")
        if settings.has_rough_surface and step % _ROUGH_STRIDE and last - step > 4 * _ROUGH_STRIDE:
            stage, rough_values = Stage(surface=stages[-1].surface, has_martingale=False, noise=0.0), []
        else:
            stage, rough_values = _fit_surface(settings, blocks, last)
        if problem.can_stop[step]:
            start = stages[-1].continuation if stages else None
            stage = stage.model_copy(
                update=_fit_rule(problem, settings, blocks, rough_values, stream.seed, start)
            )
        if step > 0:
            parallel_map(partial(_step_back, settings, stage, problem.can_stop[step]), blocks)
        stages.append(stage)
    stops = np.bincount(np.concatenate([block.stop_dates for block in blocks]), minlength=last + 1)
    stops[0] = 0
    returns = np.concatenate([block.targets for block in blocks])
    return Policy(stages=stages[::-1], paths=paths), Outcome(returns, stops)


def _step_back(settings: FitSettings, stage: Stage, can_stop: bool, block: TrainingBlock) -> None:
    current = block.current
    if can_stop:
        if settings.iterates_values:
            chosen = stage.continuation
            values = (
                stage.value_and_increment(current)[0] if chosen is None else chosen.predict(current.inputs.T)
            )
            block.targets = np.maximum(values, 0).astype(np.float32)
        block.stop_where(stage.margins(current))
    block.step_back()


def _fit_surface(
    settings: FitSettings, blocks: list[TrainingBlock], steps: int
) -> tuple[Stage, list[Singles]]:
    """Fit the value of continuing, with the martingale. Take that out of the targets; return the values."""
    is_rough = settings.has_rough_surface
    layout = blocks[0].current.layout
    layout = layout if settings.has_martingale else layout.without_shocks()
    paths = min(sum(len(block.targets) for block in blocks), _ROUGH_PATHS if is_rough else _SURFACE_PATHS)
    affordable_terms = math.cbrt(_SURFACE_WORK / steps / _PATHS_PER_SURFACE_TERM)
    most_terms = min(paths / _PATHS_PER_SURFACE_TERM, affordable_terms, _SURFACE_TERMS)
    if not (settings.has_martingale or settings.iterates_values or is_rough):
        most_terms = min(most_terms, paths / _PATHS_PER_NOISY_TERM + _LEAST_NOISY_TERMS)
    degree = degree_within(layout, int(most_terms))
    affordable_paths = _SURFACE_WORK / steps / term_count(layout, degree) ** 2

    def sample(block: TrainingBlock) -> Sample:
        targets = block.targets[:paths]
        return Sample(block.current.first(paths).description, targets, np.ones_like(targets))

    samples = parallel_map(sample, blocks[: math.ceil(min(paths, affordable_paths) / len(blocks[0].targets))])
    surface = Expansion.fit(layout, degree, samples)

    def clean(block: TrainingBlock) -> Singles:
        values, increments = surface.evaluate(layout, block.current.description)
        block.targets -= increments
        return values

    values = [] if is_rough else parallel_map(clean, blocks)
    description, targets, *_ = samples[0]
    residuals = (targets - (values[0] if values else targets.mean())) / description.scale
    noise = math.sqrt(float(residuals @ residuals) / len(residuals))
    return Stage(surface=surface, has_martingale=settings.has_martingale, noise=noise), values


def _fit_rule(
    problem: StoppingProblem,
    settings: FitSettings,
    blocks: list[TrainingBlock],
    rough_values: list[Singles],
    seed: int,
    start: Predictor | None,
) -> dict[str, Expansion | Predictor]:
    """Return the stage's field that decides, or none if the surface is to."""
    regressor = settings.regressor
    if regressor is None and not settings.classifies:
        pairs = [pair for pair in zip(blocks, rough_values, strict=True) if len(pair[0].current.paying)]
        has_margin = pairs and not settings.iterates_values
        return {"margin": _fit_margin(problem, settings, pairs)} if has_margin else {}

    def points(block: TrainingBlock) -> tuple[FloatArray, FloatArray]:
        current = block.current
        if settings.iterates_values:
            return current.inputs.T.astype(np.float64), block.targets.astype(np.float64)
        targets = current.reward - block.targets if settings.classifies else block.targets
        return current.paying_inputs, current.of_paying(targets[None])[0]

    linear = regressor if isinstance(regressor, LinearRegressor) else None
    first_x, first_y = points(blocks[0])
    if linear and not linear.needs_rows and not settings.classifies and len(first_y):
        # Normal equations add up over blocks, so each can stay in its thread's cache.
        basis = linear.basis(first_x[:_BASIS_PATHS])

        def products(block: TrainingBlock) -> FloatArray | float:
            x, y = (first_x, first_y) if block is blocks[0] else points(block)
            return basis.gram(x, y, np.ones(len(y))) if len(y) else 0.0

        coefficients = linear.solve(np.asarray(sum(parallel_map(products, blocks))))
        return {"continuation": LinearFit(basis=basis, coefficients=coefficients)}
    x, y = (np.concatenate(parts) for parts in zip(*parallel_map(points, blocks), strict=True))
    if settings.classifies and y.any():
        return {"log_odds": train_logistic(x, y > 0, np.abs(y), linear.basis(x) if linear else None)}
    if regressor is not None and not settings.classifies and len(y):
        return {"continuation": regressor.train(x, y, seed=seed, start=start)}
    return {}


def _fit_margin(
    problem: StoppingProblem, settings: FitSettings, pairs: list[tuple[TrainingBlock, Singles]]
) -> Expansion:
    """Fit reward less continuation afresh, favouring the paths whose rough values make it a close call."""

    def distances(block: TrainingBlock, rough_values: Singles) -> Singles:
        current = block.current
        return np.take(np.abs(current.reward - rough_values) / current.description.scale, current.paying)

    typical = distances(*pairs[0])
    rank = int((_NEAR_SHARE if settings.has_martingale else _NOISY_NEAR_SHARE) * len(typical))
    band = float(np.partition(typical, rank)[rank]) + 1e-12

    def sample(pair: tuple[TrainingBlock, Singles]) -> Sample:
        block = pair[0]
        paying, (coordinates, scale, _) = block.current.paying, block.current.description
        no_shocks = np.empty((0, len(paying)), np.float32)
        description = Description(coordinates.take(paying, axis=1), scale.take(paying), no_shocks)
        weights = _LEAST_WEIGHT + 1 / (1 + np.square(np.minimum(distances(*pair) / band, 1e6)))
        reward = block.current.reward.take(paying)
        return Sample(
            description, reward - block.targets.take(paying), weights, reward if problem.has_kinks else None
        )

    samples, layout = parallel_map(sample, pairs), pairs[0][0].current.layout.without_shocks()
    weight = sum(float(sample.weights.sum()) for sample in samples)
    # Even a handful of paths should give a slope.
    most_terms = min(int(weight / _PATHS_PER_MARGIN_TERM) + 2 * len(layout.costs) + 2, _MARGIN_TERMS)
    prunes = bool(problem.can_stop.sum() <= _PRUNED_DATES)
    return Expansion.fit(layout, degree_within(layout, most_terms), samples, prunes)
