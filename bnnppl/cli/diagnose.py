"""`bnnppl diagnose`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from bnnppl.cli.output import print_json, printable
from bnnppl.report.advice import for_command_line

if TYPE_CHECKING:
    from bnnppl.posterior import Diagnosis

SUMMARY = "Say whether a saved fit has converged. The exit status is 1 if it has not."

_RUN_LONGER = "Fit again with more time, such as `--budget 600`: the chains then go on until they have mixed."
_TRY_ANOTHER = "Fit again with another `--method`. In Python, a method's settings can be changed too."


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("fit", type=Path, metavar="FIT.nc", help="a saved fit")


def run(arguments: Namespace, out: TextIO) -> int:
    from bnnppl.storage import read_diagnosis

    diagnosis = read_diagnosis(arguments.fit)
    if arguments.json:
        print_json(record(diagnosis), out)
    else:
        show(diagnosis, out)
    return 0 if diagnosis.ok else 1


def show(diagnosis: Diagnosis, out: TextIO) -> None:
    for line in repr(replace(diagnosis, problems=_problems(diagnosis))).splitlines():
        print(printable(line), file=out)


def record(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "status": diagnosis.status,
        "ok": diagnosis.ok,
        "max_rhat": diagnosis.max_rhat,
        "min_ess": diagnosis.min_ess,
        "checks": dict(diagnosis.checks),
        "problems": _problems(diagnosis),
    }


def _problems(diagnosis: Diagnosis) -> list[str]:
    """With a remedy that has an option, in the place of those that need Python."""
    problems = list(filter(None, map(for_command_line, diagnosis.problems)))
    if diagnosis.ok:
        return problems
    needs_draws = any("`extend(" in problem for problem in diagnosis.problems)
    return [*problems, _RUN_LONGER if needs_draws else _TRY_ANOTHER]
