"""The options that say which table to read, and how."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from bnnppl.cli.output import UsageError, say

if TYPE_CHECKING:
    from bnnppl.tables import Dataset, Table

_DIABETES_TARGET = "progression"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        metavar="DATA",
        help="a CSV or TSV file, gzipped or not (default: scikit-learn's diabetes table)",
    )
    add = parser.add_argument_group("the table").add_argument
    add("--target", metavar="COL", help="the column to predict")
    add("--task", choices=("regression", "classification"), help="default: whichever the target suggests")
    add("--ignore", metavar="COL", action="append", help="leave a column out; may be repeated")
    add("--missing", metavar="MARK", action="append", help="a further mark of a missing value; may be repeated")
    add("--header", metavar="LINE", type=int, help="the line that holds the column names, or 0 if none does")
    add("--decimal", metavar="MARK", choices=(".", ","), help="the decimal mark, a point or a comma")
    add("--dates", choices=("dmy", "mdy", "ymd"), help="the order of day, month and year")
    add("--encoding", metavar="NAME", help="the text encoding (default: utf-8)")


def load(arguments: Namespace) -> "Dataset":
    """Read and encode the table, and say on standard error what was read."""
    from bnnppl.tables import ReadOptions, prepare, read_table
    from bnnppl.tables.text import listed, name_key

    given = {field.name: getattr(arguments, field.name) for field in fields(ReadOptions)}
    given = {name: value for name, value in given.items() if value is not None}
    target = arguments.target
    if arguments.data is None:
        if given:
            raise UsageError(f"--{next(iter(given))} needs a DATA file.")
        table, target = _diabetes(), target or _DIABETES_TARGET
    else:
        table = read_table(arguments.data, ReadOptions(**given))
        if target is None:
            raise UsageError(f"Name the column to predict with --target. The columns are {listed(table.frame, 30)}.")
        if name_key(target) in map(name_key, arguments.ignore or ()):
            raise UsageError(f"{target!r} is given to both --target and --ignore.")
    dataset = prepare(table, target, arguments.task)
    for line in dataset.describe():
        say(line)
    return dataset


def _diabetes() -> "Table":
    from sklearn.datasets import load_diabetes

    from bnnppl.tables import Table

    say("No DATA was given, so this is scikit-learn's diabetes table (Efron, Hastie, Johnstone and Tibshirani, 2004).")
    return Table(load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": _DIABETES_TARGET}))
