"""Solves a smaller problem in place of a large one, and proves how far the answer can be off."""
