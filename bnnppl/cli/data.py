"""The options that say which table to read, and how."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bnnppl.cli.output import UsageError, say

if TYPE_CHECKING:
    from bnnppl.tables import Dataset, ReadOptions, Table

FORMATS = "CSV or TSV (gzipped or not), xlsx, xls or Parquet"
_DIABETES_TARGET = "progression"


def add_arguments(parser: ArgumentParser, has_default: bool = False) -> None:
    """For a table to fit."""
    if has_default:
        parser.add_argument(
            "data", nargs="?", type=Path, metavar="DATA", help=f"{FORMATS} (default: scikit-learn's diabetes table)"
        )
    else:
        parser.add_argument("data", type=Path, metavar="DATA", help=FORMATS)
    add = parser.add_argument_group("the table").add_argument
    add("--target", metavar="COL", help="the column to predict")
    add("--task", choices=("regression", "classification"), help="default: whichever the target suggests")
    add("--ignore", metavar="COL", action="append", help="leave a column out; may be repeated")
    add_reading_arguments(add)


def add_reading_arguments(add: Callable[..., object]) -> None:
    add("--missing", metavar="MARK", action="append", help="a further mark of a missing value; may be repeated")
    add("--sheet", metavar="NAME", help="the sheet of a workbook (default: the first with a table)")
    add("--header", metavar="LINE", type=int, help="the line that holds the column names, or 0 if none does")
    add("--decimal", metavar="MARK", choices=(".", ","), help="the decimal mark, a point or a comma")
    add("--dates", choices=("dmy", "mdy", "ymd"), help="the order of day, month and year")
    add("--encoding", metavar="NAME", help="the text encoding (default: utf-8)")


def read_options(arguments: Namespace) -> ReadOptions:
    from bnnppl.tables import ReadOptions

    given = {field.name: getattr(arguments, field.name, None) for field in fields(ReadOptions)}
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})


def load(arguments: Namespace) -> Dataset:
    """Read and encode the table, and say on standard error what was read."""
    from bnnppl.tables import ReadOptions, prepare, read_table
    from bnnppl.tables.text import listed, name_key

    target = arguments.target
    if arguments.data is None:
        if given := [field.name for field in fields(ReadOptions) if getattr(arguments, field.name) is not None]:
            raise UsageError(f"--{given[0]} needs a DATA file.")
        table, target = _diabetes(), target or _DIABETES_TARGET
    else:
        table = read_table(arguments.data, read_options(arguments))
        if target is None:
            raise UsageError(f"Name the column to predict with --target. The columns are {listed(table.frame, 30)}.")
        if name_key(target) in map(name_key, arguments.ignore or ()):
            raise UsageError(f"{target!r} is given to both --target and --ignore.")
    dataset = prepare(table, target, arguments.task, keeps_constants=arguments.model is not None)
    for line in dataset.describe():
        say(line)
    return dataset


def record(dataset: Dataset) -> dict[str, Any]:
    """What was read, for --json."""
    return {
        "rows": len(dataset.y),
        "columns": dataset.columns,
        "left_out": dataset.encoding.left_out,
        "notes": dataset.notes,
        "target": dataset.target.column,
        "task": "classification" if dataset.target.classes else "regression",
        "classes": dataset.target.classes,
    }


def _diabetes() -> Table:
    from sklearn.datasets import load_diabetes

    from bnnppl.tables import Table

    say("No DATA was given, so this is scikit-learn's diabetes table (Efron, Hastie, Johnstone and Tibshirani, 2004).")
    return Table(load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": _DIABETES_TARGET}))
