"""The `bnnppl` command.

A command is a module with `configure(parser)` and `run(arguments, out) -> exit status`, listed in `app.COMMANDS`.
Heavy libraries are imported inside functions, so that `--help` and mistakes in the arguments get a quick answer.
"""

from bnnppl.cli.app import main

__all__ = ["main"]
