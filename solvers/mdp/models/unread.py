"""Refuses a table in which a column that is not read would change what the others mean."""

import unicodedata
from collections.abc import Collection
from itertools import combinations

import numpy as np

from solvers.core.arrays import FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import encode
from solvers.core.tables import Table
from solvers.mdp.models.finite import SUM_TOLERANCE

# Probabilities that were rounded to two places sum to 1 within about this.
_ROUNDED_SUM = 0.02
# So many wrong sums, and so many columns, are looked into. More would make a refusal slow.
_MOST_SUMS, _MOST_COLUMNS = 200, 20


def to_ignore(table: Table, name: str) -> str:
    """Say how to go on without a column."""
    return f'put "columns": {{"{name}": null}} beside "dataset"' if table.source.is_dataset else "remove it"


def refuse_varying(table: Table, name: str, fault: str) -> None:
    """`fault` follows the column's name, and gives the remedy."""
    if name in table and _codes(table, name).any():
        raise InputError(
            f"The column {quote(table.header(name))} {fault} If it plays no part, {to_ignore(table, name)}."
        )


def refuse_pooling(
    table: Table, read: Collection[str], rows: IntArray, keys: IntArray, probabilities: FloatArray
) -> None:
    """Refuse if a column or two beside those `read` split most wrong sums into parts that are each right.

    The probabilities of each key should sum to 1, and come from these `rows`.
    """
    spare = [name for name in table.columns if name not in read][:_MOST_COLUMNS]
    if not spare:
        return
    keys = encode(keys).codes
    sums = np.bincount(keys, probabilities)
    is_chosen = np.isin(keys, np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE)[:_MOST_SUMS])
    if not is_chosen.any():
        return
    keys, sample = encode(keys[is_chosen]).codes, table.take(rows[is_chosen])
    codes = {name: _codes(sample, name) for name in spare}
    for names in (*combinations(spare, 1), *combinations(spare, 2)):
        parts = keys
        for name in names:
            parts = encode(parts.astype(np.int64) * len(keys) + codes[name]).codes
        part_keys = keys[np.unique(parts, return_index=True)[1]]
        part_sums = np.bincount(parts, probabilities[is_chosen])
        for whole, words in ((1, "1"), (100, "100 (percent)")):
            wrong_counts = np.bincount(part_keys, np.abs(part_sums / whole - 1) > _ROUNDED_SUM)
            if np.mean((wrong_counts == 0) & (np.bincount(part_keys) > 1)) > 0.5:
                headers = " and ".join(quote(table.header(name)) for name in names)
                raise InputError(
                    f"The probabilities sum to {words} for each value of {headers}, so the table holds "
                    "several cases in one. Send one at a time, or make that part of the state. To pool "
                    "them, remove it and rescale the probabilities."
                )


def _codes(table: Table, name: str) -> IntArray:
    """Number a column's distinct cells from 0, whatever they hold."""
    return encode(list(map(str, table.unnoted().cells(name)))).codes


def refuse_twins(labels: LabelArray, noun: str, weight: str) -> None:
    """Counts and rates have no sum to check, so a label in two spellings would split its rows in silence."""
    spellings: dict[str, str] = {}
    for label in map(str, labels.tolist() if labels.dtype == object else ()):
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().removesuffix("."), label)
        if first != label:
            raise InputError(
                f"The {noun}s {quote(first)} and {quote(label)} are spelled almost alike, and each would get "
                f"only its own rows' {quote(weight)}. Spell them the same, or clearly apart."
            )
