"""A table of predictions as CSV that a spreadsheet will not run, or as JSON."""

import json
import re
from typing import IO, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bnnppl.cli.output import as_json
from bnnppl.text import plain

_BLOCK = 200_000  # cells at a time
# Where commas are decimal marks, a spreadsheet starts a new cell at each semicolon.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[-+=@－＋＝＠])")
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


def write_csv(frame: pd.DataFrame, file: IO[str]) -> None:
    texts = {name: _inert_column(values) for name, values in frame.items() if not is_numeric_dtype(values)}
    inert = pd.DataFrame({name: texts.get(name, values) for name, values in frame.items()}, copy=False)
    inert.to_csv(file, header=list(map(_inert, frame)), index=False, lineterminator="\n")


def write_json(record: dict[str, Any], frame: pd.DataFrame, file: IO[str]) -> None:
    """`record` with the rows under "predictions", which are written a block at a time."""
    file.write(as_json(record).removesuffix("}") + ', "predictions": [')
    step = 1 + _BLOCK // frame.shape[1]
    for start in range(0, len(frame), step):
        block = frame.iloc[start : start + step].replace([np.inf, -np.inf], np.nan)
        rows = block.astype(object).where(block.notna(), None).to_numpy().tolist()
        names = list(block)
        file.write(", " * bool(start) + json.dumps([dict(zip(names, row, strict=True)) for row in rows])[1:-1])
    file.write("]}\n")


def _inert_column(values: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(values)
    return np.array([*map(_inert, distinct), ""], dtype=object)[codes]


def _inert(text: object) -> str:
    """Text on one line, with an apostrophe wherever a spreadsheet would see the start of a formula."""
    line = plain(text)
    return line if _NUMBER.fullmatch(line) else _FORMULA_START.sub(r"\1'", line)
