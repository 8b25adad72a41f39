"""Exact methods, and the proofs of their error bounds."""
