"""Where a command's words and files go."""

import json
import math
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO


class UsageError(Exception):
    """The arguments cannot be carried out."""


def say(text: str) -> None:
    """One line on standard error."""
    print(printable(text), file=sys.stderr)


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, become spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_json(record: Mapping[str, Any], out: TextIO) -> None:
    print(as_json(record), file=out)


def as_json(record: Mapping[str, Any]) -> str:
    """JSON has no NaN or infinity, so they are null."""

    def valid(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: valid(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(valid, value))
        value = value.item() if hasattr(value, "item") else value
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(valid(record))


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
