"""A comparison's table, cut into two that are narrow enough to read, for the terminal and the page alike."""

from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from bnnppl.text import MISSING, number, plain

if TYPE_CHECKING:
    from bnnppl.evaluate import Comparison

# column: (heading, format)
_SCORES = {
    "seconds": ("seconds", ".1f"),
    "log_likelihood": ("log-likelihood", ".3f"),
    "rmse": ("RMSE", "g"),
    "accuracy": ("accuracy", ".1%"),
    "calibration_error": ("calibration error", ".3f"),
}
_NEAR = {
    "w2": ("W2", "g"),
    "mean_error": ("mean error", ".2f"),
    "std_ratio": ("std ratio", ".2f"),
    "agreement": ("agreement", ".1%"),
    "total_variation": ("total variation", ".4f"),
}
_DISTANCES = _NEAR | {f"{name}_far": (f"{heading} (far)", style) for name, (heading, style) in _NEAR.items()}
_HEADINGS = {name: heading for name, (heading, _) in (_SCORES | _DISTANCES).items()} | {
    "brier": "Brier score",
    "crps": "CRPS",
    "auc": "AUC",
    "auroc": "AUROC",
    "se": "standard error",
}


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: dict[Any, list[str]]  # by name, or by (number, name) where names may repeat
    note: str
    corner: str = "method"  # the heading of the names


def scores(comparison: Comparison) -> Table:
    setting, names = comparison.setting, [comparison.reference.name, *comparison.names]
    headings, rows = _cells(comparison, _SCORES, names)
    rows = {name: [*cells, comparison.table.at[name, "status"]] for name, cells in rows.items()}
    note = "Seconds include compilation. Log-likelihood is per row; higher is better."
    if setting.repeats > 1:
        note += f" Methods' figures are means over {setting.repeats} seeds."
    return Table(f"Scores on {_test_rows(setting.scored_rows, setting.test_rows)}", [*headings, "status"], rows, note)


def distances(comparison: Comparison) -> Table:
    setting, ranks = comparison.setting, comparison.ranks()
    others = [name for name in comparison.results if name not in ranks]
    headings, rows = _cells(comparison, _DISTANCES, [*ranks, *others, comparison.table.index[-1]])
    if ranks:
        shared = [rank for rank in ranks.values() if list(ranks.values()).count(rank) > 1]
        labels = {name: f"{rank}=" if rank in shared else str(rank) for name, rank in ranks.items()}
        headings, rows = ["rank", *headings], {name: [labels.get(name, ""), *cells] for name, cells in rows.items()}
    title = f"Distance from {comparison.reference.name}" + ("" if comparison.converged else ", which has not converged")
    note = (
        f"On {_test_rows(setting.distance_rows, setting.test_rows)}, and on {setting.far_rows:,} inputs far from the "
        "data. The floor is the distance between two halves of the reference."
    )
    return Table(title, headings, rows, note)


def of_frame(frame: pd.DataFrame) -> Table:
    """Any table. A column's interval (`_low` and `_high`), or else its standard error (`_se`), shares its cells."""
    frame = frame.rename(columns=str)
    attached = {f"{name}_{part}" for name in frame for part in ("se", "low", "high")}
    shown = [name for name in frame if name not in attached]

    def cell(row: dict[str, Any], name: str) -> str:
        low, high, error = (row.get(f"{name}_{part}") for part in ("low", "high", "se"))
        if pd.notna(low) and pd.notna(high):
            return f"{_shown(row[name])} ({_shown(low)}, {_shown(high)})"
        return _shown(row[name]) + (f" ± {_shown(error)}" if pd.notna(error) else "")

    names = [
        ", ".join(f"{part:g}" if isinstance(part, float) else str(part) for part in key)
        for key in frame.index.to_frame().itertuples(index=False)
    ]
    records = frame.to_dict("records")
    rows = {key: [cell(row, name) for name in shown] for key, row in zip(enumerate(names), records, strict=True)}
    headings = [_HEADINGS.get(name, name.replace("_", " ")) for name in shown]
    return Table("", headings, rows, "", ", ".join(str(name).replace("_", " ") for name in frame.index.names if name))


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return number(value)
    return MISSING if value is None else plain(value, longest=60)


def _cells(
    comparison: Comparison, columns: dict[str, tuple[str, str]], names: list[str]
) -> tuple[list[str], dict[str, list[str]]]:
    table = comparison.table
    shown = {column: layout for column, layout in columns.items() if column in table}
    rows = {name: [number(table.at[name, column], style) for column, (_, style) in shown.items()] for name in names}
    return [heading for heading, _ in shown.values()], rows


def _test_rows(used: int, total: int) -> str:
    return f"{total:,} test rows" if used == total else f"a random {used:,} of the {total:,} test rows"
