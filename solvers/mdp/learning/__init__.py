"""Learning along sampled paths: Q-learning and forward approximate dynamic programming."""
