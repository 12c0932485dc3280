"""Writing a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any


@contextmanager
def replacing(path: str | os.PathLike[str], binary: bool = False) -> Iterator[IO[Any]]:
    """A new file, of UTF-8 text or of bytes, that takes the place of `path` once it is complete and on the disk.

    Permissions are kept, and a link keeps pointing at the file. A pipe or a device is written to, not replaced.
    """
    kind, encoding, newline = ("b", None, None) if binary else ("t", "utf-8", "")
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, f"w{kind}", encoding=encoding, newline=newline) as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".bnnppl-{secrets.token_hex(6)}.part")
    try:
        with open(draft, f"x{kind}", encoding=encoding, newline=newline) as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the draft's name
    finally:
        with suppress(OSError):
            draft.unlink()
