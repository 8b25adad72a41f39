"""Bounds on the optimum, by information relaxation."""
