"""A problem as the solvers see it: its dynamics, its feasible actions and the coordinates of its fits."""
