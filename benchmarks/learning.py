"""Q-learning against pymdptoolbox, and how local regressors scale. Words pick rows."""

import sys

import numpy as np

from benchmarks.harness import show, timed
from solvers import mdp
from solvers.core.host import serial_blas
from solvers.regression import KernelRegressor, LocalPolynomialRegressor, NeighborsRegressor

DISCOUNT = 0.9
PEER_STEPS = 50_000


def q_learning(state_count: int, action_count: int, steps: int) -> None:
    from mdptoolbox.mdp import QLearning

    generator = np.random.default_rng(0)
    probabilities = generator.dirichlet(np.full(state_count, 0.2), (action_count, state_count))
    rewards = generator.random((state_count, action_count))
    model = {
        "type": "arrays",
        "layout": "action_state_next",
        "probabilities": probabilities,
        "rewards": rewards,
    }
    problem = {"model": model, "criterion": {"type": "discounted", "discount": DISCOUNT}}

    def run_peer() -> np.ndarray:
        peer = QLearning(probabilities, rewards, DISCOUNT, n_iter=PEER_STEPS)
        peer.run()
        return np.array(peer.V)

    peer_seconds, peer_values = timed(run_peer, repeats=3, warm_up=False)
    seconds, learned = timed(lambda: mdp.learn(**problem, steps=steps, seed=0), repeats=3)
    exact = mdp.solve(**problem).values
    error, peer_error = (np.abs(values - exact).max() for values in (learned.values, peer_values))
    ratio = (steps / seconds) / (PEER_STEPS / peer_seconds)
    show(
        f"Q-learning, {state_count} states × {action_count} actions",
        f"{steps / seconds / 1e6:.1f}M steps/s, {ratio:.0f}× the peer; error {error:.2g} to {peer_error:.2g}",
        "≥ 100×",
        ratio >= 100 and error <= peer_error,
    )


def scaling(
    regressor: KernelRegressor | LocalPolynomialRegressor | NeighborsRegressor, dimension: int, count: int
) -> None:
    def measure(count: int) -> tuple[float, float]:
        generator = np.random.default_rng(0)
        x, queries = generator.standard_normal((2, count, dimension))
        y = np.sin(x[:, 0]) + 0.3 * generator.standard_normal(count)
        seconds, predictions = timed(lambda: regressor.train(x, y).predict(queries), repeats=3)
        return seconds, float(np.abs(predictions - np.sin(queries[:, 0])).mean())

    (small, _), (large, error) = measure(count), measure(10 * count)
    show(
        f"{regressor.type}, d = {dimension}, {count:,} to {10 * count:,} points",
        f"{small:.3f} s to {large:.3f} s, {large / small:.1f}×; mean error {error:.3f}",
        "≤ 20×",
        large <= 20 * small and error < 0.15,
    )


def main() -> None:
    rows = set(sys.argv[1:]) or {"q_learning", "regressors"}
    if "q_learning" in rows:
        for state_count, action_count in (3, 2), (25, 24), (200, 4):
            q_learning(state_count, action_count, 5_000_000)
    if "regressors" in rows:
        with serial_blas():
            for regressor in NeighborsRegressor(), KernelRegressor(), LocalPolynomialRegressor():
                for dimension in 1, 4:
                    scaling(regressor, dimension, 20_000)


if __name__ == "__main__":
    main()
