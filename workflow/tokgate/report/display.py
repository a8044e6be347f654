"""The functions that the report's templates use to show text, pieces and colours."""

import math
import re
import unicodedata

from markupsafe import Markup, escape

_UNSEEN = re.compile("([\udc80-\udcff]+|[\0-\x1f]+)")


def shade(parity: float) -> str:
    """Return the CSS background colour for a parity: blue below 1, and orange above.

    The colour reaches full strength at a factor of three in either direction.
    """
    strength = min(abs(math.log(parity)) / math.log(3), 1) ** 0.7
    return f"rgb({'230 140 0' if parity > 1 else '86 170 233'} / {strength:.2f})"


def is_rtl(text: str) -> bool:
    """Return whether `text` has more right-to-left characters than left-to-right ones."""
    directions = [unicodedata.bidirectional(char) for char in text]
    return directions.count("R") + directions.count("AL") > directions.count("L")


def token_parts(piece: bytes) -> list[tuple[bool, str]]:
    """Split a token's bytes for display, into runs of (whether it is an escape code, its text).

    Control characters are shown as escapes, and the bytes of incomplete characters in hexadecimal.
    """
    runs = _UNSEEN.split(piece.decode(errors="surrogateescape"))
    return [(True, _code(run)) if at % 2 else (False, run) for at, run in enumerate(runs) if run]


def _code(run: str) -> str:
    if run.isascii():
        return repr(run)[1:-1]
    return run.encode(errors="surrogateescape").hex(" ").upper()


def visible_piece(piece: str) -> str:
    """Return a piece with ␣ for each space, and an escape for any other invisible character."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in piece).replace(" ", "␣")


def with_code(sentence: str) -> Markup:
    """Escape one of tokgate's own sentences, and set what it has in backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))
