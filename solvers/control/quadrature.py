"""Rules Ê for the expectation over one period's noise, drawn afresh for each state."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from solvers.core.arrays import FloatArray
from solvers.formulas.distributions import Finite, JointNoise
from solvers.regression.network import Array

# Finite noise is summed exactly unless that takes more than this many times the nodes asked for.
_EXACT_ALLOWANCE = 4
_SMALLEST_SHARE = 1e-300


class Nodes(NamedTuple):
    noise: dict[str, Array]  # [state, node, *shape]
    weights: Array  # [state, node]


def is_exact(noise: JointNoise, count: int) -> bool:
    """Whether a rule of about `count` nodes just lists every outcome."""
    return noise.outcome_count <= _EXACT_ALLOWANCE * count


def training_nodes(noise: JointNoise, states: int, count: int, rng: np.random.Generator) -> Nodes:
    """Return a rule with positive weights, so that a concave problem stays concave under it."""
    if is_exact(noise, count):
        return _exact(noise, states)
    normals = _stratified(states, count, noise.dimension, rng)
    return _equally_weighted(noise, normals if _has_atoms(noise) else matched(normals))


def unbiased_nodes(
    noise: JointNoise, states: int, count: int, rng: np.random.Generator, is_smooth: bool
) -> Nodes:
    """Return a rule of about `count` nodes whose mean is the true expectation, whatever it integrates."""
    if is_exact(noise, count):
        return _exact(noise, states)
    if _has_atoms(noise) or not is_smooth:
        return _equally_weighted(noise, _stratified(states, count, noise.dimension, rng))
    normals, weights = _spherical_radial(states, max(1, count // (2 * noise.dimension)), noise.dimension, rng)
    return Nodes(noise.from_normals(normals), weights)


def matched(normals: FloatArray) -> FloatArray:
    """Give a sample of mirrored pairs exactly the covariance of standard normals, if it is large enough."""
    dimension = normals.shape[-1]
    if normals.size <= 8 * dimension**2:
        return normals
    rows = normals.reshape(-1, dimension)
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    return np.asarray(rows @ (axes / np.sqrt(variances) @ axes.T)).reshape(normals.shape)


def _has_atoms(noise: JointNoise) -> bool:
    return any(isinstance(variable, Finite) for variable in noise.variables.values())


def _exact(noise: JointNoise, states: int) -> Nodes:
    values, probabilities = noise.support()
    repeated = {name: np.broadcast_to(each, (states, *each.shape)) for name, each in values.items()}
    return Nodes(repeated, np.broadcast_to(probabilities, (states, len(probabilities))))


def _equally_weighted(noise: JointNoise, normals: FloatArray) -> Nodes:
    return Nodes(noise.from_normals(normals), np.full(normals.shape[:2], 1 / normals.shape[1]))


def _strata(shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Return uniforms with one in each of the equal parts of (0, 1), in random order along axis 1."""
    order = rng.random(shape).argsort(axis=1)
    return np.clip((order + rng.random(shape)) / shape[1], _SMALLEST_SHARE, 1 - 2**-53)


def _stratified(states: int, count: int, dimension: int, rng: np.random.Generator) -> FloatArray:
    """Return a Latin hypercube of normals, in mirrored pairs."""
    shape = (states, count // 2, dimension)
    half = ndtri(_strata(shape, rng) / 2) * rng.choice([-1.0, 1.0], shape)
    return np.concatenate([half, -half], axis=1)


def _spherical_radial(
    states: int, repeats: int, dimension: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Average rules that are exact for cubics: weight 1/(2ρ²) on each of ±ρQeᵢ and the rest on 0.

    Q is a uniformly random rotation and ρ² is χ² with d + 2 degrees of freedom, stratified over the repeats.
    """
    squares = 2 * gammaincinv(dimension / 2 + 1, _strata((states, repeats), rng))
    shape = (states, repeats, dimension, dimension)
    # The nodes come in mirrored pairs, so the signs that QR gives its columns do not matter.
    axes = np.linalg.qr(rng.standard_normal(shape)).Q.swapaxes(2, 3) if dimension > 1 else np.ones(shape)
    half = (np.sqrt(squares)[..., None, None] * axes).reshape(states, -1, dimension)
    weights = np.repeat(0.5 / (repeats * squares), dimension, axis=1)
    central = 1 - 2 * weights.sum(axis=1, keepdims=True)
    normals = np.concatenate([half, -half, np.zeros((states, 1, dimension))], axis=1)
    return normals, np.hstack([weights, weights, central])
