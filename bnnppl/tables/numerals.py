"""Numbers as people write them: either decimal mark, grouped digits, accountants' signs and units."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress

import numpy as np

CURRENCY = "[$€£¥₹]"
_NUMBER = r"""
    (?P<bracket>\()? (?P<sign>[-+])? (?P<currency>{currency})? \ ? (?P<late_sign>-)?
    (?P<digits> (?: [1-9]\d{{0,2}} (?: [{group}\ '’] \d{{2,3}} )* [{group}\ '’] \d{{3}} | \d+ ) (?: [{mark}] \d* )?
        | [{mark}] \d+ )
    (?P<exponent> [eE][-+]?\d+ )? (?P<last_sign>-)?
    \ ? (?P<unit> (?: {currency} | [%°] | [^\W\d_] ) (?: [^\W\d_] | [/%°] ){{0,11}} (?: (?<=m)[23] )? )? (?(bracket)\))
"""
_PATTERNS = {
    mark: re.compile(_NUMBER.format(currency=CURRENCY, mark=mark, group=group), re.VERBOSE)
    for mark, group in (".,", ",.")
}
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)


def parse_numbers(texts: list[str], mark: str) -> np.ndarray:
    """The numbers that `texts` stand for under the decimal mark `mark`, without their unit.

    A text that is no number, or has another unit than most, gives NaN.
    """
    if re.fullmatch(rf"[-+0-9eE{mark}]*", "".join(texts)):
        with suppress(ValueError):
            return np.array(texts if mark == "." else [text.replace(",", ".") for text in texts], dtype=float)
    parsed = [_parse(text, mark) for text in texts]
    units = Counter(unit for value, unit in parsed if not np.isnan(value))
    common = max(units, key=units.__getitem__, default="")
    return np.array([value if unit == common or (value, unit) == (0, "") else np.nan for value, unit in parsed])


def unit_of(texts: list[str], mark: str) -> str:
    """The unit of texts that are all numbers. A zero may go without it."""
    return next((unit for value, unit in (_parse(text, mark) for text in texts) if value), "")


def _parse(text: str, mark: str) -> tuple[float, str]:
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    if _INFINITY.fullmatch(text):
        return np.inf, ""
    if not (match := _PATTERNS[mark].fullmatch(text)):
        return np.nan, ""
    digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
    negative = match["bracket"] or match["sign"] == "-" or match["late_sign"] or match["last_sign"]
    value = float(digits + (match["exponent"] or ""))
    return -value if negative else value, (match["currency"] or "") + (match["unit"] or "")
