"""Where a command's words and files go."""

import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path


class UsageError(Exception):
    """The arguments cannot be carried out."""


def say(text: str) -> None:
    """One line on standard error. Control characters, which a terminal would obey, become spaces."""
    print("".join(character if character.isprintable() else " " for character in text), file=sys.stderr)


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the inputs by any name."""
    if path.is_dir():
        raise UsageError(f"--out {path} is a folder. Name a file.")
    if path.exists():
        for source in inputs:
            if source and source.exists() and path.samefile(source):
                raise UsageError(f"--out {path} would replace the input {source}. Name another file.")
        if not os.access(path, os.W_OK):
            raise UsageError(f"--out {path} cannot be written: it is read-only.")
        if not path.is_file():  # a pipe or a device
            return
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise UsageError(f"--out {path} cannot be written in its folder: {error.strerror}.") from error
