"""Column names: how a header is spelled as one, and which header was likely meant for a missing one."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_WORD, _GAP = re.compile(r"[^\W_]+"), re.compile(r"[\s_-]+")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:e[-+]?\d+)?%?", re.IGNORECASE)
# Words that hint at a column. They only ever suggest a map, and never decide one.
_HINTS = {
    "state": "from current start source origin s s0 obs observation level condition",
    "action": "decision choice control move act a policy",
    "next_state": "next to new after end target destination successor s1 s2 sp",
    "probability": "p pr prob proba chance likelihood share",
    "reward": "r profit revenue payoff gain return utility income",
    "cost": "c costs expense loss penalty spend",
    "time": "t date period step day term",
    "type": "kind side right flag cp",
    "spot": "underlying stock index s forward",
    "strike": "k exercise",
    "expiry": "exp expires maturity days t",
    "volatility": "iv implied impl",
    "price": "premium last close quote",
    "amount": "dividend dividends div",
}
# Of two spellings. Lower would catch worse misspellings, and suggest more unrelated headers.
_LEAST_LIKENESS = 0.8


def column_name(header: str) -> str:
    """Spell a header the way the contract does: `Next State` and `nextState` are `next_state`."""
    text = header.strip()
    return _GAP.sub("_", text if text.islower() else _CAMEL_CASE.sub("_", text).lower())


def words_of(header: str) -> list[str]:
    return _WORD.findall(column_name(header[:200]))


def is_number(header: str) -> bool:
    return bool(_NUMBER.fullmatch(header))


def likely_headers(
    wanted: Sequence[Sequence[str]], headers: Sequence[str], by_place: bool
) -> Mapping[str, str]:
    """Pair each wanted column, given by the names that would do, with the header most like it, if any is."""
    pairs = [
        (_likeness(name, header), index, name, header)
        for index, names in enumerate(wanted)
        for name in names
        for header in headers
    ]
    found: dict[int, tuple[str, str]] = {}
    for likeness, index, name, header in sorted(pairs, key=lambda pair: -pair[0]):
        if likeness and index not in found and all(header != taken for _, taken in found.values()):
            found[index] = name, header
    unmatched = [index for index in range(len(wanted)) if index not in found]
    spare = [header for header in headers if all(header != taken for _, taken in found.values())]
    # Most tables come in the usual order. That cannot tell a reward from a cost, so the user must choose.
    if by_place and (len(spare) == len(unmatched) or (len(spare) > len(unmatched) > 2 and not found)):
        found |= {index: (" or ".join(wanted[index]), spare[place]) for place, index in enumerate(unmatched)}
    return dict(found[index] for index in sorted(found))


def _likeness(name: str, header: str) -> float:
    """Count the header's words that point to the name. Of equals, the one with fewer others is likelier."""
    words = words_of(header)
    own, hints = name.split("_"), _HINTS.get(name, "").split()
    score = sum(
        (word in hints)
        + 1.5 * any(SequenceMatcher(None, word, part).ratio() >= _LEAST_LIKENESS for part in own) / len(own)
        for word in words
    )
    return score and score - 0.01 * len(words)
