"""Backward induction on a grid: finite differences, the Cox-Ross-Rubinstein lattice, and binomial trees."""
