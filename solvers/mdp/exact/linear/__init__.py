"""Solvers for one policy's linear system, (I − γP)·x = b."""
