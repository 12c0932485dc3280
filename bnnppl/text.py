"""Numbers and users' text, as the terminal and the page both show them."""

import math
import unicodedata
from typing import Any

# Controls would steer a terminal or break the XML of a plot, and lone surrogates cannot be encoded.
_UNPRINTABLE = ("Cc", "Cs")
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
MISSING = "–"


def plain(text: Any, longest: int | None = None) -> str:
    """`text` on one line, with control characters spelled out, and cut to `longest` characters."""
    line = "".join(ascii(char)[1:-1] if _is_control(char) else char for char in " ".join(str(text).split()))
    return line if longest is None or len(line) <= longest else line[: longest - 1] + "…"


def number(value: float | None, style: str = "g") -> str:
    """`value` in the format `style`. "g" gives three significant digits, and extreme sizes get an exponent."""
    if value is None or math.isnan(value):
        return MISSING
    size = abs(value)
    if size >= 1e5 or (style == "g" and 0 < size < 1e-3):
        return f"{value:.1e}"
    if style == "g":
        style = f".{max(2 - math.floor(math.log10(size)), 0)}f" if size else ".0f"
    return format(value, style)


def figure(check: float | str) -> str:
    """One of a method's own checks, which may be a count, a number or words."""
    if isinstance(check, str):
        return plain(check)
    return f"{check:,.0f}" if float(check).is_integer() else number(float(check))


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in _UNPRINTABLE or unicodedata.bidirectional(char) in _REORDERING
