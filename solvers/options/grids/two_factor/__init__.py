"""Finite differences in two factors: a price and its variance under Heston, or two Black-Scholes prices."""
