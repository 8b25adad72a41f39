"""Makes text from users safe to show, on a terminal or on a page."""

import unicodedata


def printable(text: object, longest: int | None = None) -> str:
    """Spell out control characters, such as a terminal's escapes, and cut the text to a length."""
    whole = str(text)
    cut = whole if longest is None or len(whole) <= longest else whole[: longest - 1] + "…"
    return "".join(letter if _is_harmless(letter) else ascii(letter)[1:-1] for letter in cut)


def _is_harmless(letter: str) -> bool:
    """Python also refuses spaces such as the no-break one, and the joiners of Persian and of emoji."""
    return letter.isprintable() or unicodedata.category(letter) == "Zs" or letter in "\u200c\u200d"
