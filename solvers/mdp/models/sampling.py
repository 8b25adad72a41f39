"""Intervals that hold every true probability at once, with a stated confidence over the counts.

An outcome seen k times in n gets Clopper and Pearson's interval, each of whose ends fails with probability at
most a. With Q uncertain outcomes, a = (1 − confidence)/(2Q) makes them all hold together (Bonferroni).
"""

from dataclasses import replace

import numpy as np
from scipy.special import betainccinv, betaincinv

from solvers.core.errors import InputError
from solvers.mdp.models.finite import FiniteMdp


def with_confidence_intervals(model: FiniteMdp, confidence: float) -> FiniteMdp:
    """Outcomes that agree in successor and reward are pooled. They score alike, so any may take the shift."""
    if model.counts is None:
        raise InputError(
            "The uncertainty `sampling` needs a table with `count` in place of `probability`: how often each "
            "outcome was seen.",
            "/uncertainty",
        )
    counted = np.flatnonzero(~np.isnan(model.counts))
    pairs, counts = model.outcome_pairs[counted], model.counts[counted]
    for outcome in np.flatnonzero(counts % 1)[:1]:
        raise InputError(
            f"A `count` of {model.pair_name(pairs[outcome])} is {counts[outcome]:g}, but `sampling` needs "
            "the whole numbers that were seen.",
            "/model",
        )
    order = np.lexsort(keys := (model.paid[counted], model.successors[counted], pairs))
    is_first = np.ones(len(order), dtype=bool)
    is_first[1:] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    pools, owners = np.empty(len(order), dtype=np.int64), pairs[order[is_first]]
    pools[order] = np.cumsum(is_first) - 1
    seen, trials = np.bincount(pools, counts), np.bincount(pairs, counts)[owners]
    is_uncertain = np.bincount(owners)[owners] > 1
    risk = (1 - confidence) / (2 * max(int(is_uncertain.sum()), 1))
    # Beta's quantiles are slow, and a large table repeats its counts.
    distinct, places = np.unique(seen + 1j * trials, return_inverse=True)
    hits, misses = distinct.real, distinct.imag - distinct.real
    low = np.where(hits > 0, betaincinv(hits, misses + 1, risk), 0.0)[places]
    high = np.where(misses > 0, betainccinv(hits + 1, misses, risk), 1.0)[places]
    falls, rises = np.zeros((2, model.outcome_count))
    falls[counted] = (is_uncertain * (seen / trials - low) / np.maximum(seen, 1))[pools] * counts
    rises[counted[order[is_first]]] = is_uncertain * (high - seen / trials)
    return replace(model, deviations=falls.clip(0, model.probabilities), rises=rises.clip(min=0))
