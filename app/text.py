"""Makes text from users safe to show, on a terminal or on a page."""


def printable(text: object, longest: int | None = None) -> str:
    """Spell out control characters, such as a terminal's escapes, and cut the text to a length."""
    whole = str(text)
    cut = whole if longest is None or len(whole) <= longest else whole[: longest - 1] + "…"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in cut)
