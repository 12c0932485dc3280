"""Every method through every interface on three problems, beside the fastest peer that does the same job."""

import hashlib
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import bnnppl
from benchmarks import tables
from benchmarks.measuring import geometric_mean, show_row
from benchmarks.resuming import Results
from benchmarks.speed_table import design
from benchmarks.speed_table.sides import measure

_SLACK = 0.02  # nats a row


def is_as_accurate(ours, theirs):
    """Whether our test scores are behind by no more than `_SLACK` and two standard errors of the rows' differences."""
    gaps = np.subtract(ours, theirs)
    return bool(gaps.mean() + 2 * gaps.std() / len(gaps) ** 0.5 >= -_SLACK)


def report(found):
    """`found` has each cell's runs, by side."""
    columns = "Peer", "Seconds", "Peer's", "Ratio", "With imports", "MB", "Peer's", "Score", "Peer's", "As accurate"
    show_row("Method", "Size", "Interface", *columns, is_head=True, texts=4)
    ratios = {}
    for cell, runs in found.items():
        ours, peer = runs[cell.interface], min(cell.peers, key=lambda peer: runs[peer]["seconds"], default=None)
        seconds, megabytes, score = _figures(ours)
        if peer is None:
            show_row(*cell, "none", seconds, "", "", "", megabytes, "", score, "", "")
            continue
        theirs = runs[peer]
        whole = (theirs["seconds"] + theirs["imports"]) / (ours["seconds"] + ours["imports"])
        ratio, _ = ratios[cell] = theirs["seconds"] / ours["seconds"], whole
        times, memory, scores = zip(_figures(ours), _figures(theirs), strict=True)
        verdict = "yes" if is_as_accurate(ours["scores"], theirs["scores"]) else "**no**"
        show_row(*cell, peer, *times, f"**{ratio:.2f}**", f"{whole:.2f}", *memory, *scores, verdict)

    show_row("Cells", "Count", "Geometric mean", "With imports", "Least", is_head=True)
    for group in ("all", *design.SIZES, *design.INTERFACES):
        if chosen := [pair for cell, pair in ratios.items() if group in ("all", *cell)]:
            plain, whole = zip(*chosen, strict=True)
            show_row(group, len(chosen), *(f"{r:.2f}" for r in (*map(geometric_mean, (plain, whole)), min(plain))))


def _figures(run):
    return f"{run['seconds']:.1f}", run["megabytes"], f"{np.mean(run['scores']):.3f}"


def _source_digest():
    """A change to bnnppl makes its own runs stale, and leaves the peers'."""
    files = sorted(Path(bnnppl.__file__).parent.rglob("*.py"))
    return hashlib.blake2b(b"".join(file.read_bytes() for file in files), digest_size=4).hexdigest()


def main():
    parser = tables.command_line(__doc__)
    parser.add_argument("--all", action="store_true", help="the whole cross product, not just the published cells")
    choices = {"methods": design.PEERS, "sizes": design.SIZES, "interfaces": design.INTERFACES}
    for name, known in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=known, default=known)
    parser.add_argument("--out", default="build/speed_table", help="where finished runs are kept")
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no run after this long")
    options, began = parser.parse_args(), time.monotonic()

    def within_time(side, job):
        if time.monotonic() - began > 60 * options.minutes:
            raise SystemExit("Out of time. The same command goes on from here.")
        run = measure(side, job)
        print(job.method, job.network.widths, side, *_figures(run), file=sys.stderr)
        return run

    found, versions = {}, [version(name) for name in ("jax", "numpyro", "torch")]
    source = _source_digest()
    for cell in design.all_cells() if options.all else design.published_cells():
        if all(part in getattr(options, name) for part, name in zip(cell, choices, strict=True)):
            job = design.job_of(cell.method, cell.size, options.data)
            kept = Results(options.out, [job, versions])
            names = {cell.interface: f"bnnppl {source} {cell.interface}"} | {peer: peer for peer in cell.peers}
            found[cell] = {side: kept.get(name, partial(within_time, side, job)) for side, name in names.items()}
    report(found)


if __name__ == "__main__":
    main()
