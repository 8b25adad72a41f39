"""Constrained MDPs: the best policy whose measures stay within limits."""
