"""Checkpoints: a journal of what each call of `Runner.run` has computed so far.

A method is a deterministic function of its seed. To resume, it simply runs again, and each call finds its chains as
far along as they had come. The journal is an SQLite file, which grows by atomic appends and holds no pickle.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bnnppl.errors import DataError
from bnnppl.program.processes import Processes, pack, unpack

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
    """`identity` names what the run depends on. A file written under another one is refused, and left as it is.

    Of several `processes`, the first alone opens the file, so it is always consistent and needs no shared disk.
    """

    def __init__(
        self, path: str | PathLike[str], identity: Mapping[str, str], processes: Processes | None = None
    ) -> None:
        self.path, self.processes = Path(path).absolute(), processes or Processes()
        self._lock = threading.Lock()
        self._in_first(self._open, identity)

    def save(self, call: str, chain: int, steps: int, state: Arrays, first: int, records: Arrays) -> None:
        """A chain's state after `steps` steps, and its new records, of which the first has the index `first`."""
        self._in_first(self._write, call, chain, steps, state, first, records)

    def load(self, call: str, chain: int, like: Arrays, records: Arrays) -> tuple[int, Arrays] | None:
        """A chain's steps and its state, shaped `like` this, if any were saved. Its records go into `records`."""
        steps, state = self._in_first(self._read, call, chain, records) or (0, [np.empty_like(a) for a in like])
        if not (steps := int(self.processes.gather(steps)[0])):
            return None
        for array in (*state, *records):
            self.processes.fill_from_first(array)
        return steps, state

    def _in_first(self, act: Callable[..., Any], *arguments: Any) -> Any:
        with self.processes.failing_together():
            return act(*arguments) if self.processes.index == 0 else None

    def _open(self, identity: Mapping[str, str]) -> None:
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
        if differing := [name for name, value in identity.items() if saved.get(name, "") != value]:
            raise DataError(
                f"The checkpoint {self.path} is of a fit with another {' and '.join(differing)}. "
                "Repeat that call exactly, or choose another path."
            )

    def _write(self, call: str, chain: int, steps: int, state: Arrays, first: int, records: Arrays) -> None:
        with self._transaction() as journal:
            journal.execute("REPLACE INTO states VALUES (?, ?, ?, ?)", (call, chain, steps, pack(state)))
            if any(len(array) for array in records):
                journal.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", (call, chain, first, pack(records)))

    def _read(self, call: str, chain: int, records: Arrays) -> tuple[int, Arrays] | None:
        with self._transaction() as journal:
            where = "WHERE call = ? AND chain = ?"
            for first, packed in journal.execute(f"SELECT first, arrays FROM records {where}", (call, chain)):
                for whole, part in zip(records, unpack(packed), strict=True):
                    whole[first : first + len(part)] = part
            found = journal.execute(f"SELECT steps, arrays FROM states {where}", (call, chain)).fetchone()
        return None if found is None else (found[0], unpack(found[1]))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, closing(sqlite3.connect(self.path, timeout=60)) as journal, journal:
                journal.execute("BEGIN")
                yield journal
        except sqlite3.Error as error:
            raise DataError(f"{self.path} cannot be used as a checkpoint: {error}.") from error
