"""A comparison for the terminal. Every string is wrapped in `Text`, so Rich reads no markup in users' names."""

import io
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from bnnppl.report import tables
from bnnppl.text import plain

if TYPE_CHECKING:
    from bnnppl.evaluate import Comparison

_NAME_WIDTH = 16


def render(comparison: Comparison) -> RenderableType:
    """The verdict, then the scores and the distances."""
    verdict = comparison.findings
    parts: list[RenderableType] = [Text(plain(verdict.headline), "bold" if comparison.converged else "bold red")]
    bullet = "- " if len(verdict.details) > 1 else ""
    parts += [Text(bullet + plain(detail)) for detail in verdict.details]
    for flag in verdict.prior_flags:
        parts += [Text(), Text(plain(flag), "yellow")]
    for name, sentences in verdict.methods.items():
        parts += [Text(), Text.assemble((plain(name), "bold"), ": ", plain(" ".join(sentences), longest=1000))]
    for table in (tables.scores(comparison), tables.distances(comparison)):
        parts += [Text(), Text(plain(table.title), "bold"), _grid(table), Text(table.note, "dim")]
    return Group(*parts)


def as_text(comparison: Comparison) -> str:
    """`render` at 80 columns, without colour."""
    buffer = io.StringIO()
    Console(file=buffer, width=80, color_system=None, force_jupyter=False).print(render(comparison))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _grid(table: tables.Table) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    grid.add_column("method", overflow="fold", max_width=_NAME_WIDTH)
    for heading in table.headings:
        grid.add_column(heading.replace(" ", "\n"), justify="right", no_wrap=True)
    for name, cells in table.rows.items():
        grid.add_row(Text(plain(name)), *map(Text, cells))
    return grid
