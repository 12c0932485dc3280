"""Checkpoints: a journal of what each call of `Runner.run` has computed so far.

A method is a deterministic function of its seed. To resume, it simply runs again, and each call finds its chains as
far along as they had come. The journal is an SQLite file, which grows by atomic appends and holds no pickle.
"""

import io
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from bnnppl.errors import DataError

_APPLICATION_ID = int.from_bytes(b"bnnp")
_FORMAT = 1
_SCHEMA = (
    "CREATE TABLE identity (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE states (call TEXT, chain INTEGER, steps INTEGER, arrays BLOB, PRIMARY KEY (call, chain))",
    "CREATE TABLE records (call TEXT, chain INTEGER, first INTEGER, arrays BLOB, PRIMARY KEY (call, chain, first))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_FORMAT}",
)

Arrays = Sequence[np.ndarray]


class Checkpoint:
    """`identity` names what the run depends on. A file written under another one is refused, and left as it is."""

    def __init__(self, path: str | PathLike[str], identity: Mapping[str, str]) -> None:
        self.path = Path(path).absolute()
        self._lock = threading.Lock()
        with self._transaction() as journal:
            if not journal.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    journal.execute(statement)
                journal.executemany("INSERT INTO identity VALUES (?, ?)", identity.items())
            if journal.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise DataError(f"{self.path} is not a bnnppl checkpoint. Choose another path.")
            if journal.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
                raise DataError(f"The checkpoint {self.path} was written by a newer bnnppl. Upgrade to resume it.")
            saved = dict(journal.execute("SELECT name, value FROM identity"))
        if differing := [name for name, value in identity.items() if saved.get(name) != value]:
            raise DataError(
                f"The checkpoint {self.path} is of a fit with another {' and '.join(differing)}. "
                "Repeat that call exactly, or choose another path."
            )

    def save(self, call: str, chain: int, steps: int, state: Arrays, first: int, records: Arrays) -> None:
        """A chain's state after `steps` steps, and its new records, of which the first has the index `first`."""
        with self._transaction() as journal:
            journal.execute("REPLACE INTO states VALUES (?, ?, ?, ?)", (call, chain, steps, _pack(state)))
            if any(len(array) for array in records):
                journal.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", (call, chain, first, _pack(records)))

    def load(self, call: str, chain: int, records: Arrays) -> tuple[int, Arrays] | None:
        """A chain's steps and state, if any were saved. Its records are written into `records`."""
        with self._transaction() as journal:
            where = "WHERE call = ? AND chain = ?"
            for first, packed in journal.execute(f"SELECT first, arrays FROM records {where}", (call, chain)):
                for whole, part in zip(records, _unpack(packed), strict=True):
                    whole[first : first + len(part)] = part
            found = journal.execute(f"SELECT steps, arrays FROM states {where}", (call, chain)).fetchone()
        return None if found is None else (found[0], _unpack(found[1]))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, closing(sqlite3.connect(self.path, timeout=60)) as journal, journal:
                journal.execute("BEGIN")
                yield journal
        except sqlite3.Error as error:
            raise DataError(f"{self.path} cannot be used as a checkpoint: {error}.") from error


def _pack(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


def _unpack(packed: bytes) -> Arrays:
    with np.load(io.BytesIO(packed)) as arrays:
        return list(arrays.values())
