"""What the hosts of one fit tell each other, so that they all take the same turns.

Every process must make the same calls in the same order. With one process, nothing here touches JAX.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from bnnppl.errors import DataError, InferenceError, ModelError

_ERRORS = (ModelError, DataError, InferenceError)  # the last stands for all others
_LEAST_BYTES = 2**12  # messages are padded to powers of two, since each length compiles anew
_PIECE_BYTES = 2**26


@dataclass(frozen=True)
class Processes:
    count: int = 1
    index: int = 0  # of this one

    def gather(self, value: Any) -> list[Any]:
        """Each process's `value`, a pytree of arrays or strings whose shapes may differ."""
        if self.count == 1:
            return [value]
        leaves, tree = jax.tree.flatten(value)
        return [jax.tree.unflatten(tree, unpack(message)) for message in self._exchange(pack(leaves))]

    def largest(self, *numbers: float) -> list[float]:
        """The maximum of each number over the processes."""
        if self.count == 1:
            return list(numbers)
        return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(0).tolist()

    def fill_from_first(self, array: np.ndarray) -> None:
        """Overwrite `array` with the first process's, bit for bit."""
        if self.count > 1 and array.size:
            raw = np.array(array, order="C").reshape(-1).view(np.uint8)
            for piece in np.split(raw, range(_PIECE_BYTES, len(raw), _PIECE_BYTES)):
                piece[:] = multihost_utils.broadcast_one_to_all(piece)
            array[...] = raw.view(array.dtype).reshape(array.shape)

    def differing(self, values: Mapping[str, str]) -> list[str]:
        """The names of those that are not the same in every process."""
        everyone = self.gather(values)
        return [name for name in values if any(own[name] != values[name] for own in everyone)]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error in one process is raised in all, where they would otherwise wait for it for ever.

        Inside, the processes may meet in `gather`, but not in compiled code.
        """
        try:
            yield
        except Exception as error:
            if self.count > 1 and not hasattr(error, "process"):
                kind = next((number for number, own in enumerate(_ERRORS, 1) if isinstance(error, own)), len(_ERRORS))
                self._exchange((str(error) if isinstance(error, _ERRORS) else repr(error)).encode(), kind)
            raise
        self.gather(())

    def _exchange(self, message: bytes, failure: int = 0) -> list[bytes]:
        """`failure` counts `_ERRORS` from 1. The message of a process that has failed is raised in the others."""
        lengths, failures = multihost_utils.process_allgather(np.array([len(message), failure], np.int32)).T
        padded = message.ljust(max(_LEAST_BYTES, 1 << int(lengths.max()).bit_length()))
        everyone = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
        messages = [own[:length].tobytes() for own, length in zip(everyone, lengths, strict=True)]
        if failures.any() and not failure:
            process = int(np.flatnonzero(failures)[0])
            error: Any = _ERRORS[failures[process] - 1](f"In process {process}: {messages[process].decode()}")
            error.process = process
            raise error
        return messages


def pack(arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


def unpack(packed: bytes) -> list[np.ndarray]:
    with np.load(io.BytesIO(packed)) as arrays:
        return list(arrays.values())
