"""The names that users give to parameters and variables."""

import keyword
import unicodedata
from collections.abc import Iterable, Mapping

from solvers.core.errors import InputError, quote


def claim_names(
    groups: Mapping[str, Iterable[str]], taken: Mapping[str, str], longest: int | None = None
) -> None:
    """Refuse a name that formulas could not hold, or that means something else already."""
    taken, most = dict(taken), f"up to {longest} " if longest else ""
    for group, names in groups.items():
        for name in names:
            is_name = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
            if not is_name or keyword.iskeyword(name) or (longest and len(name) > longest):
                raise InputError(
                    f"{quote(name)} cannot be a name. Use {most}letters, digits and '_', "
                    "starting with a letter, and no Python keyword such as 'lambda' or 'in'.",
                    f"/{group}",
                )
            if name in taken:
                raise InputError(f"This already names {taken[name]}. Rename it.", f"/{group}/{name}")
            taken[name] = f"an entry of `{group}`"
