"""Rows across devices, and what is known of them on hosts that each have only some.

A shard is the rows at one position along the mesh's axis of rows. A part is the rows that one process was given, which
it deals out to its shards. Processes at the same positions have the same part.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.program.layout import Layout
from bnnppl.program.rows import Inputs, count, fingerprint, pad, padded_count, take

_SAMPLED_ROWS = 256


@dataclass(frozen=True, eq=False)
class Shards:
    layout: Layout
    counts: np.ndarray  # of the rows in each shard

    @classmethod
    def of(cls, layout: Layout, x: Inputs, y: np.ndarray, columns: Any = None) -> Shards:
        """`x` and `y` are this process's part."""
        row = jax.tree.map(lambda part: f"{part.dtype}{list(part.shape[1:])}", {"x": x, "y": y})
        described = f"{row} and the columns {columns}" if columns else str(row)
        everyone = layout.processes.gather((count(x), described))
        counts, positions = np.zeros(layout.size("rows"), np.int32), layout.positions("rows")
        if sum(map(len, set(positions))) != len(counts):
            raise ModelError("Two processes share only some of their places along the mesh's 'rows'. Reorder the mesh.")
        for process, ((rows, other), own) in enumerate(zip(everyone, positions, strict=True)):
            if other != described:
                raise DataError(f"A row is {described} here, but {other} in process {process}.".replace("'", ""))
            if rows < len(own):
                raise DataError(f"There are {len(own)} devices along 'rows' for only {rows} rows.")
            counts[list(own)] = np.diff(np.arange(len(own) + 1) * int(rows) // len(own))
        return cls(layout, counts)

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def has_parts(self) -> bool:
        """Whether a process lacks some of the rows."""
        return len(set(self._positions)) > 1

    def fingerprint(self, x: Inputs, y: np.ndarray) -> str:
        """Of all the rows. Refuses processes that should have the same part, but do not."""
        everyone = [str(digest) for digest in self.layout.processes.gather(fingerprint(x, y))]
        for process, own in enumerate(self._positions):
            if everyone[process] != everyone[first := self._positions.index(own)]:
                raise DataError(
                    f"Processes {first} and {process} were given different rows, but the mesh does not set them apart "
                    "along 'rows'. Give them the same rows, or give the mesh that axis."
                )
        parts = self._of_parts(everyone)
        return hashlib.blake2b("".join(parts).encode(), digest_size=16).hexdigest() if self.has_parts else parts[0]

    def joined(self, rows: Inputs) -> Inputs:
        """These rows of every part, one part after another."""
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self._gather(rows)) if self.has_parts else rows

    def sample(self, x: Inputs) -> Inputs:
        """A few rows from all the parts, the same in every process."""
        wanted = min(count(x), -(-_SAMPLED_ROWS * count(x) // self.total))
        return self.joined(take(x, np.sort(np.random.default_rng(0).choice(count(x), wanted, replace=False))))

    def stand_in(self, rows: Inputs) -> Inputs:
        """Arrays of the shapes that all the rows would have, which take no memory."""
        if not self.has_parts:
            return rows
        return jax.tree.map(lambda part: np.broadcast_to(part[0], (self.total, *part.shape[1:])), rows)

    def pooled(self, mean: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation over all the rows, from those over this part."""
        if not self.has_parts:
            return mean, spread
        means, spreads = map(np.stack, zip(*self._gather((mean, spread)), strict=True))
        weights = [self.counts[list(own)].sum() for own in self._of_parts(self._positions)]
        mean = np.average(means, 0, weights)
        return mean, np.sqrt(np.average(spreads**2 + (means - mean) ** 2, 0, weights))

    def place(self, x: Inputs, y: np.ndarray) -> tuple[Inputs, jax.Array, jax.Array]:
        """Global arrays of `x`, `y` and a mask, in which every shard is padded to the same length."""
        length, own = padded_count(int(self.counts.max())), list(self._positions[self.layout.processes.index])
        ends = dict(zip(own, np.cumsum(self.counts[own]), strict=True))

        def place(part: np.ndarray) -> jax.Array:
            def shard(index: Any) -> np.ndarray:
                position = index[0].start // length
                return pad(part[ends[position] - self.counts[position] : ends[position]], length)

            shape = (len(self.counts) * length, *part.shape[1:])
            return jax.make_array_from_callback(shape, self.layout.sharding("rows"), shard)

        mask = (np.arange(length) < self.counts[:, None]).ravel()
        return *jax.tree.map(place, (x, y)), self.layout.place(mask, "rows")

    @cached_property
    def _positions(self) -> list[tuple[int, ...]]:
        return self.layout.positions("rows")

    def _of_parts(self, of_processes: list[Any]) -> list[Any]:
        return [of_processes[self._positions.index(own)] for own in sorted(set(self._positions))]

    def _gather(self, value: Any) -> list[Any]:
        return self._of_parts(self.layout.processes.gather(value))
