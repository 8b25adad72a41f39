"""Rules Ê for the expectation over one period's noise, drawn afresh for each state.

Few outcomes are summed exactly. Other noise gets an antithetic Latin hypercube or, for smooth integrands,
Genz and Monahan's stochastic spherical-radial rule. Given a `tail`, a proposal q that leads to rare losses,
a rule has nodes from q beside its own, and each weight is multiplied by p/(p + q): Veach's balance heuristic.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv, ndtri

from solvers.control.problems.model import Nodes
from solvers.control.sampling.importance_sampling import TINY, Proposal
from solvers.core.arrays import FloatArray
from solvers.formulas.distributions import JointNoise

# Finite noise is summed exactly unless that takes more than this many times the nodes asked for.
_EXACT_ALLOWANCE = 4
# Fewer nodes from a tail would be quicker, and too often miss one of its components.
_FEWEST_TAIL_NODES = 16


def training_nodes(
    noise: JointNoise, states: int, count: int, rng: np.random.Generator, tail: Proposal | None = None
) -> Nodes:
    """Return a rule with positive weights and, over all the states, exactly the covariance of the noise."""

    def sampled(noise: JointNoise, states: int, count: int) -> Nodes:
        normals, weights = _stratified(states, count, noise.dimension, rng)
        normals = normals if _has_atoms(noise) else matched(normals)
        if tail and (notable := tail.notable(noise)):
            normals, weights = _with_tail(normals, weights, notable, rng)
        return Nodes(noise.from_normals(normals), weights / weights.sum(axis=1, keepdims=True))

    return _over_outcomes(noise, states, count, sampled)


def positive_nodes(
    noise: JointNoise, states: int, count: int, rng: np.random.Generator, tail: Proposal | None = None
) -> Nodes:
    """Return an unbiased rule with positive weights, so that a concave payoff stays concave under it."""

    def sampled(noise: JointNoise, states: int, count: int) -> Nodes:
        normals, weights = _stratified(states, count, noise.dimension, rng)
        if tail and (notable := tail.notable(noise)):
            normals, weights = _with_tail(normals, weights, notable, rng)
        return Nodes(noise.from_normals(normals), weights)

    return _over_outcomes(noise, states, count, sampled)


def unbiased_nodes(
    noise: JointNoise,
    states: int,
    count: int,
    rng: np.random.Generator,
    is_smooth: bool,
    tail: Proposal | None = None,
) -> Nodes:
    """Return a rule of about `count` nodes whose mean is the true expectation, whatever it integrates."""

    def sampled(noise: JointNoise, states: int, count: int) -> Nodes:
        rule = _spherical_radial if is_smooth and not _has_atoms(noise) else _stratified
        normals, weights = rule(states, count, noise.dimension, rng)
        if tail and (notable := tail.notable(noise)):
            normals, weights = _with_tail(normals, weights, notable, rng)
            # The weights sum to 1 only on average. A node at the median makes the rule exact for constants.
            normals = np.pad(normals, ((0, 0), (0, 1), (0, 0)))
            weights = np.column_stack([weights, 1 - weights.sum(axis=1)])
        return Nodes(noise.from_normals(normals), weights)

    return _over_outcomes(noise, states, count, sampled)


def is_listed(noise: JointNoise, count: int) -> bool:
    """Whether a rule of `count` nodes is the exact sum over all outcomes."""
    return noise.outcome_count <= _EXACT_ALLOWANCE * count


def matched(normals: FloatArray) -> FloatArray:
    """Give a sample of mirrored pairs exactly the covariance of standard normals, if it is large enough."""
    dimension = normals.shape[-1]
    if normals.size <= 8 * dimension**2:
        return normals
    rows = normals.reshape(-1, dimension)
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    return np.asarray(rows @ (axes / np.sqrt(variances) @ axes.T)).reshape(normals.shape)


def _has_atoms(noise: JointNoise) -> bool:
    return bool(noise.split()[0].variables)


def _over_outcomes(
    noise: JointNoise, states: int, count: int, sampled: Callable[[JointNoise, int, int], Nodes]
) -> Nodes:
    """List the outcomes of the finite noise if they are few, and apply the rule `sampled` to what is left."""
    finite, continuous = noise.split()
    most = max(_EXACT_ALLOWANCE, _EXACT_ALLOWANCE * count / max(2 * continuous.dimension, 1))
    if finite.outcome_count > most or (continuous.variables and not finite.variables):
        return sampled(noise, states, count)
    values, probabilities = finite.support()
    outcomes = len(probabilities)
    inner = Nodes({}, np.ones((states * outcomes, 1)))
    if continuous.variables:
        inner = sampled(continuous, states * outcomes, min(max(2 * count // outcomes, 2), count))
    repeats = inner.weights.shape[1]
    size = (states, outcomes * repeats)
    listed = {
        name: np.broadcast_to(v.repeat(repeats, axis=0), size + v.shape[1:]) for name, v in values.items()
    }
    drawn = {name: each.reshape(size + each.shape[2:]) for name, each in inner.noise.items()}
    return Nodes(listed | drawn, inner.weights.reshape(size) * probabilities.repeat(repeats))


def _strata(shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Return uniforms with one in each of the equal parts of (0, 1), in random order along axis 1."""
    order = rng.random(shape).argsort(axis=1)
    return np.clip((order + rng.random(shape)) / shape[1], TINY, 1 - 2**-53)


def _stratified(
    states: int, count: int, dimension: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return a Latin hypercube of normals, in mirrored pairs, and its weights."""
    shape = (states, count // 2, dimension)
    half = ndtri(_strata(shape, rng) / 2) * rng.choice([-1.0, 1.0], shape)
    return np.concatenate([half, -half], axis=1), np.full((states, 2 * shape[1]), 0.5 / shape[1])


def _with_tail(
    normals: FloatArray, weights: FloatArray, tail: Proposal, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Add a Latin hypercube of draws from `tail` to a rule."""
    states, count, dimension = normals.shape
    count = max(count, _FEWEST_TAIL_NODES)
    uniforms = _strata((states, count, 1 + dimension), rng).reshape(-1, 1, 1 + dimension)
    drawn = tail.quantiles(uniforms[:, 0, 0], uniforms[..., 1:]).reshape(states, count, dimension)
    normals = np.concatenate([normals, drawn], axis=1)
    ratios = tail.weights(normals.reshape(-1, 1, dimension)).reshape(states, -1)
    weights = np.hstack([weights, np.full((states, count), 1 / count)])
    return normals, weights / (1 + 1 / np.maximum(ratios, TINY))


def _spherical_radial(
    states: int, count: int, dimension: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Average rules that are exact for cubics: weight 1/(2ρ²) on each of ±ρQeᵢ and the rest on 0.

    Q is a uniformly random rotation and ρ² is χ² with d + 2 degrees of freedom, stratified over the repeats.
    """
    repeats = max(1, count // (2 * dimension))
    squares = 2 * gammaincinv(dimension / 2 + 1, _strata((states, repeats), rng))
    shape = (states, repeats, dimension, dimension)
    # The nodes come in mirrored pairs, so the signs that QR gives its columns do not matter.
    axes = np.linalg.qr(rng.standard_normal(shape)).Q.swapaxes(2, 3) if dimension > 1 else np.ones(shape)
    half = (np.sqrt(squares)[..., None, None] * axes).reshape(states, -1, dimension)
    weights = np.repeat(0.5 / (repeats * squares), dimension, axis=1)
    central = 1 - 2 * weights.sum(axis=1, keepdims=True)
    normals = np.concatenate([half, -half, np.zeros((states, 1, dimension))], axis=1)
    return normals, np.hstack([weights, weights, central])
