"""A fitted policy, and the measurement of its value."""
