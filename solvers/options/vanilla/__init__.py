"""Puts and calls on one Black-Scholes asset that need no grid, priced many at a time."""
