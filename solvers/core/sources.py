"""Where a table came from, and which of its columns served as what."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from solvers.core.errors import InputError, listed, quote
from solvers.core.headers import is_number, likely_headers

# Each spare header is compared with each missing name, which in a very wide table would be slow.
_MOST_COMPARED = 40


@dataclass(eq=False)
class Source:
    """Columns go by their headers here, which no renaming changes."""

    is_dataset: bool = False
    # Whether rows are numbered as a spreadsheet shows them, rather than from the first record.
    numbers_file_rows: bool = False
    # The user's choice of a column for a name, or of none, and the columns that lost their names to it.
    map: dict[str, str | None] = field(default_factory=dict)
    set_aside: list[str] = field(default_factory=list)
    # Columns that cannot be trusted. They spoil only a task that reads them.
    repeated: set[str] = field(default_factory=set)
    refusals: dict[str, str] = field(default_factory=dict)
    # Columns whose header or format says that they are percentages, and whose cells are fractions by now.
    percentages: set[str] = field(default_factory=set)
    # The header that has served under each name.
    roles: dict[str, str] = field(default_factory=dict)

    def note(self, role: str, header: str) -> None:
        if header in self.refusals:
            raise InputError(self.refusals[header])
        if header in self.repeated:
            raise InputError(f"Two columns are called {quote(header)}. Rename or remove one.")
        self.roles[role] = header

    def lacks(
        self, missing: Sequence[Sequence[str]], headers: Sequence[str], spare: Sequence[str], remedy: str
    ) -> InputError:
        """Return the refusal for missing columns, with the likely map from the `spare` headers."""
        needed = ", ".join(" or ".join(map(quote, names)) for names in missing)
        opening = "Needs" if remedy else f"The table needs the column{'s' * (len(missing) > 1)}"
        words = f"{opening} {needed}{remedy}. It has: {listed(headers)}."
        if self.numbers_file_rows and len(headers) == 1 and len(missing) > 1:
            return InputError(f"{words} Separate the columns by commas, semicolons, tabs or bars.")
        if self.numbers_file_rows and len(spare) == len(headers) and any(map(is_number, headers)):
            return InputError(
                f"{words} Those look like data, so the file has no header. Add a first row of column names."
            )
        likely = likely_headers(missing, spare[:_MOST_COMPARED], by_place=not remedy)
        if likely and self.is_dataset:
            pasted = json.dumps(self.map | dict(likely), ensure_ascii=False)
            words += f' To use its own names, check this and put it beside "dataset": "columns": {pasted}'
        elif likely:
            changes = ", ".join(f"{quote(header)} to {quote(name)}" for name, header in likely.items())
            words += f" Perhaps rename {changes}."
        elif self.is_dataset:
            words += f' To use one of those, put "columns": {{"{missing[0][0]}": "…"}} beside "dataset".'
        return InputError(words)
