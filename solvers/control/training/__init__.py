"""Fits a policy and a value function to a problem."""
