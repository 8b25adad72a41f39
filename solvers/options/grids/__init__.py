"""Backward induction on a grid of prices: finite differences, the binomial lattice, and scenarios."""
