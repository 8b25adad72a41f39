"""Divides the user's own paths between fitting and pricing."""

from dataclasses import replace

import numpy as np

from solvers.core.errors import InputError
from solvers.options.deal import Deal


def path_count(deal: Deal) -> int:
    return 0 if deal.path_values is None else len(deal.path_values)


def shuffled(deal: Deal, seed: int, parts: int) -> list[Deal]:
    """Deal the paths at random into equal parts, since their order may mean something."""
    if deal.path_values is None or len(deal.path_values) < 2 * parts:
        raise InputError(
            f"Should hold at least {2 * parts} paths: a standard error needs two, and so does a fit.",
            "/market/values",
        )
    order = np.random.default_rng(seed).permutation(len(deal.path_values))
    return [replace(deal, path_values=deal.path_values[rows]) for rows in np.array_split(order, parts)]
