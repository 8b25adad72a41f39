"""Expectations over the noise: quadrature, and importance sampling of rare events."""
