"""Parses the command line, runs a command and turns its errors into one line and an exit status."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from bnnppl.cli import compare, diagnose, fit, predict
from bnnppl.cli.output import UsageError, say
from bnnppl.errors import DataError, InferenceError, ModelError
from bnnppl.report.advice import for_command_line, with_options

COMMANDS = {"fit": fit, "predict": predict, "diagnose": diagnose, "compare": compare}
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names. The status is 2 for an error and 130 for an interrupt."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not lose a fit
    arguments, out = _parser().parse_args(argv), sys.stdout
    # The libraries' objects are many and live to the end. Searching them for garbage would take about a second.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        # Whatever a user's model prints must not end up among the results.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.showwarning = _show_warning
            status = COMMANDS[arguments.command].run(arguments, out)
        out.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
        return 141
    except (DataError, InferenceError, ModelError, UsageError) as error:
        say(f"bnnppl: {with_options(str(error))}")
    except OSError as error:
        say(f"bnnppl: {error.filename}: {error.strerror}" if error.filename else f"bnnppl: {error}")
    except KeyboardInterrupt:
        say("bnnppl: interrupted")
        return 130
    return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bnnppl", description="Bayesian neural networks as probabilistic programs.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY)
        command.configure(subparser)
        subparser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"Warning: {for_command_line(str(message)) or message}")
