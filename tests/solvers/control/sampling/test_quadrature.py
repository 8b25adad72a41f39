import numpy as np
import pytest

from solvers.control.sampling.quadrature import positive_nodes, training_nodes, unbiased_nodes
from solvers.formulas import DiscreteNoise, NormalNoise, PoissonNoise
from solvers.formulas.distributions import JointNoise


def joint(**specs):
    return JointNoise({name: spec.resolve({}) for name, spec in specs.items()})


@pytest.mark.parametrize("size", [1, 3, 20])
def test_the_spherical_rule_is_exact_for_cubics_in_every_state(size):
    nodes = unbiased_nodes(joint(w=NormalNoise(size=size)), 5, 16, np.random.default_rng(0), is_smooth=True)
    w = nodes.noise["w"]
    cubic = 1 + w[..., 0] + 3 * w[..., -1] ** 2 + w.sum(axis=-1) ** 3
    assert (nodes.weights * cubic).sum(axis=1) == pytest.approx(np.full(5, 4.0))


@pytest.mark.parametrize("is_smooth", [True, False])
@pytest.mark.parametrize("size", [1, 4])
def test_the_rules_are_unbiased_beyond_cubics(size, is_smooth):
    nodes = unbiased_nodes(joint(w=NormalNoise(size=size)), 20_000, 4, np.random.default_rng(1), is_smooth)
    first = nodes.noise["w"][..., 0]
    for values, truth in [(np.exp(first), np.exp(0.5)), (np.abs(first), np.sqrt(2 / np.pi))]:
        means = (nodes.weights * values).sum(axis=1)
        assert means.mean() == pytest.approx(truth, abs=4 * means.std() / np.sqrt(len(means)))


def test_few_outcomes_are_summed_exactly():
    noise = joint(w=DiscreteNoise(values=[1.0, 5.0], probabilities=[0.9, 0.1]))
    nodes = unbiased_nodes(noise, 3, 16, np.random.default_rng(0), is_smooth=True)
    assert (nodes.weights * nodes.noise["w"] ** 2).sum(axis=1) == pytest.approx([3.4] * 3)


def test_a_rare_outcome_beside_normal_noise_is_summed_exactly():
    noise = joint(w=NormalNoise(), hit=DiscreteNoise(values=[0.0, 1.0], probabilities=[1 - 1e-9, 1e-9]))
    nodes = unbiased_nodes(noise, 3, 16, np.random.default_rng(0), is_smooth=True)
    losses = 1e9 * nodes.noise["hit"] * nodes.noise["w"] ** 2
    assert (nodes.weights * losses).sum(axis=1) == pytest.approx([1.0] * 3)


def test_positive_nodes_are_unbiased():
    nodes = positive_nodes(
        joint(w=NormalNoise(), n=PoissonNoise(mean=2.0, max=3.0)), 20_000, 8, np.random.default_rng(4)
    )
    means = (nodes.weights * (nodes.noise["n"] == 0) * np.abs(nodes.noise["w"])).sum(axis=1)
    assert means.mean() == pytest.approx(
        np.exp(-2) * np.sqrt(2 / np.pi), abs=4 * means.std() / np.sqrt(len(means))
    )
    assert nodes.weights.min() > 0


def test_training_nodes_have_positive_weights_and_the_right_moments():
    rng = np.random.default_rng(2)
    normal = training_nodes(joint(w=NormalNoise(size=3, correlation=0.5)), 200, 4, rng)
    assert np.cov(normal.noise["w"].reshape(-1, 3).T, ddof=0) == pytest.approx(0.5 + 0.5 * np.eye(3))
    counts = training_nodes(joint(n=PoissonNoise(mean=30.0)), 2000, 4, rng)
    assert counts.noise["n"].mean() == pytest.approx(30, abs=0.1)
    assert min(normal.weights.min(), counts.weights.min()) > 0
