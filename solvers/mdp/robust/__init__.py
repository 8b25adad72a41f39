"""Uncertain transition probabilities, and reward scenarios."""
