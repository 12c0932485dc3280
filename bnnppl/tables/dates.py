"""Dates and times of day as people write them."""

import re

import numpy as np
import pandas as pd

_TIME = (
    r"(?P<hour>\d{1,2})(?::|\.(?=\d\d\.))(?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
)
_DATE_AND_TIME = re.compile(rf"(?P<date>.{{6,}}?)(?:,? (?P<time>{_TIME}))?", re.IGNORECASE)
_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")

_CERTAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y")
_FORMATS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def orders_of(example: str) -> list[str]:
    """The orders of day, month and year in which people write dates with this example's punctuation."""
    if re.match(r"\d+\.", example):
        return ["dmy"]
    return ["dmy", "mdy", "ymd"] if re.match(r"\d\d-\d\d-\d\d\b", example) else ["dmy", "mdy"]


def parse_dates(texts: list[str], order: str) -> np.ndarray:
    """Timestamps, NaT where a text is no date. `order` settles dates like 01/02/2024. Zoned times become UTC."""
    iso = pd.Series([text if _ISO.fullmatch(text) else None for text in texts], dtype=object)
    stamps = pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    result = stamps.to_numpy("datetime64[us]", copy=True)
    parts = {index: _DATE_AND_TIME.fullmatch(texts[index]) for index in np.flatnonzero(np.isnat(result))}
    matches = {index: match for index, match in parts.items() if match and match["date"][-1].isdigit()}
    days = pd.Series({index: re.sub(r"[-./, ]+", " ", match["date"]) for index, match in matches.items()}, dtype=object)
    for layout in (*_FORMATS[order], *_CERTAIN):
        found = pd.to_datetime(days, format=layout, errors="coerce").dropna()
        hours = parse_hours([matches[index]["time"] or "0:00" for index in found.index])
        result[found.index.to_numpy(int)] = found + pd.to_timedelta(np.round(3600 * hours, 6), unit="s")
        days = days.drop(found.index)
    return result


def parse_hours(texts: list[str]) -> np.ndarray:
    """Hours since midnight, NaN where a text is no time of day."""
    hours = np.full(len(texts), np.nan)
    pattern = re.compile(_TIME, re.IGNORECASE)
    for index, text in enumerate(texts):
        if match := pattern.fullmatch(text):
            hour = int(match["hour"])
            if match["half"]:
                hour = hour % 12 + 12 * (match["half"].lower() == "pm")
            hours[index] = hour + int(match["minute"]) / 60 + float(match["second"] or 0) / 3600
    return hours
