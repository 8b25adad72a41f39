"""Coordinates and shocks, chosen from the payoff, on which values are smooth and the martingale is short.

A `Basis` is data, and holds every choice that gives a fit's coefficients their meaning. It is stored with
the rule, so `choice` can be tuned without changing what an earlier job answers.
"""

from solvers.options.simulation.features.choice import Basis, choose_basis

__all__ = ["Basis", "choose_basis"]
