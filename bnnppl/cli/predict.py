"""`bnnppl predict`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import bnnppl as bp
from bnnppl.cli import data, model_file
from bnnppl.cli.output import UsageError, check_output, print_json, say
from bnnppl.files import replacing

if TYPE_CHECKING:
    import pandas as pd

    from bnnppl.tables import Schema, Table

SUMMARY = "Predict from a saved fit: a row of CSV, with its uncertainty, for each row of a table."

_NOT_CSV = (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".zip", ".tsv", ".json", ".nc", ".py")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("fit", type=Path, metavar="FIT.nc", help="a fit saved by `bnnppl fit`")
    parser.add_argument("data", type=Path, metavar="DATA", help=f"the rows to predict: {data.FORMATS}")
    data.add_reading_arguments(parser.add_argument_group("the table").add_argument)
    add = parser.add_argument_group("the predictions").add_argument
    add("--model", type=model_file.ModelFile.parse, metavar="FILE.py[:NAME]", help="the program, if the fit had one")
    add("--level", metavar="P", type=_level, default=0.9, help="the probability from low to high (default: 0.9)")
    add("--keep", metavar="COL", action="append", default=[], help="copy a column of DATA; may be repeated")
    add("--out", metavar="FILE.csv", type=Path, help="default: standard output")


def run(arguments: Namespace, out: TextIO) -> int:
    if path := arguments.out:
        check_output(path, [arguments.fit, arguments.data, arguments.model and arguments.model.path])
        if path.suffix.lower() in _NOT_CSV:
            raise UsageError(f"--out {path} would hold CSV, not {path.suffix}. Name a .csv file.")

    from bnnppl.cli.writing import write_csv, write_json
    from bnnppl.tables import read_table

    posterior = bp.load(arguments.fit, arguments.model and arguments.model.load())
    if (schema := posterior.table) is None:
        raise UsageError(f"{arguments.fit} was fitted to arrays, so it knows no columns. Use `bnnppl.load` in Python.")
    table = read_table(arguments.data, data.read_options(arguments), schema, tuple(arguments.keep))
    say(f"Read {len(table.frame):,} row{'s' if len(table.frame) > 1 else ''}.")
    for note in table.notes:
        say(note)
    if not (diagnosis := posterior.diagnose()).ok:
        say("Warning: the fit has not converged; `bnnppl diagnose` says why.")

    frame = _predictions(posterior, schema, table, arguments.level)
    if far := int(frame["far"].sum()):
        say(f"Far from the fitted rows: {far:,} of {len(frame):,}. See the columns 'far' and 'note'.")
    record = {
        "target": schema.target.column,
        "rows": len(frame),
        "far": far,
        "level": arguments.level if "low" in frame else None,
        "status": diagnosis.status,
        "notes": table.notes,
    }
    if path:
        with replacing(path) as file:
            write_csv(frame, file)
        say(f"Wrote {path}")
        if arguments.json:
            print_json({"out": str(path), **record}, out)
    elif arguments.json:
        write_json(record, frame, out)
    else:
        write_csv(frame, out)
    return 0


def _predictions(posterior: bp.Posterior, schema: Schema, table: Table, level: float) -> pd.DataFrame:
    import numpy as np
    import pandas as pd

    x = schema.encoding.apply(table.frame)
    far, words = schema.remarks(table.frame, x)
    prediction = posterior.predict(x)
    del x  # the prediction has its own copy
    columns = _classes(prediction, schema) if prediction.is_classification else _numbers(prediction, level)
    if any(np.size(values) != len(far) for values in columns.values()):
        raise UsageError("The model predicts several values for each row. Use `bnnppl.load` in Python.")
    frame = pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})
    if (unreadable := table.frame.index.isin(table.unreadable)).any():
        frame.loc[unreadable] = np.nan
        words[unreadable] = "unreadable row"
    frame["far"], frame["note"] = far & ~unreadable, words
    for position, (name, values) in enumerate(table.kept.items()):
        frame.insert(position, f"{name} (input)" if name in frame else name, values.to_numpy())
    return frame


def _numbers(prediction: bp.Prediction, level: float) -> dict[str, Any]:
    low, high = prediction.interval(level)
    spreads = {"epistemic_std": prediction.epistemic_std, "aleatoric_std": prediction.aleatoric_std}
    return {"mean": prediction.mean, "std": prediction.std, "low": low, "high": high, **spreads}


def _classes(prediction: bp.Prediction, schema: Schema) -> dict[str, Any]:
    import numpy as np

    probs = np.moveaxis(prediction.probs, -1, 0)
    # A user's model may have taken whole numbers for classes, or allow for more classes than the table had.
    named = schema.target.classes or ()
    labels = [*named, *(f"(class {index})" if named else str(index) for index in range(len(named), len(probs)))]
    return {
        "label": np.array(labels, dtype=object)[probs.argmax(0)],
        **{f"p_{label}": values for label, values in zip(labels, probs, strict=True)},
        "entropy": prediction.entropy,
        "mutual_information": prediction.mutual_information,
    }


def _level(text: str) -> float:
    if not 0 < (level := float(text)) < 1:
        raise ArgumentTypeError(f"expected a probability such as 0.95, not {text!r}")
    return level
