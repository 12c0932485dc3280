"""The netCDF file: ArviZ's groups, and a group "bnnppl" with a JSON header and the arrays that it refers to."""

import io
import json
import math
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from typing import Any

import h5netcdf
import h5py
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.files import replacing
from bnnppl.posterior.export import SLASH
from bnnppl.text import plain

FORMAT = 1
MAX_HEADER_BYTES = 2**26

_VERSION, _HEADER = "bnnppl_format", "bnnppl/header"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"

type Location = str | PathLike[str]


class Writer:
    """Collects arrays, gives the header a reference to each, and writes them all."""

    def __init__(self) -> None:
        self._draws: dict[str, dict[str, np.ndarray]] = {}
        self._packed: dict[str, list[np.ndarray]] = {}
        self._filled: Counter[str] = Counter()
        self._places: dict[int, str] = {}

    def add_group(self, group: str, arrays: Mapping[str, np.ndarray]) -> None:
        """One of ArviZ's, from {name: (chain, draw, ...)}. A reference to such an array does not store it again."""
        for name, array in arrays.items():
            if array.size:
                variables = self._draws.setdefault(group, {})
                label = _variable_name(name, variables)
                variables[label], self._places[id(array)] = array, f"{group}/{label}"

    def reference(self, array: np.ndarray) -> dict[str, Any]:
        described = {"dtype": array.dtype.name, "shape": list(array.shape), "crc32": _checksum(array)}
        if variable := self._places.pop(id(array), None):
            return {"variable": variable, **described}
        name = _stored(array).dtype.name
        self._packed.setdefault(name, []).append(array)
        self._filled[name] += array.size
        return {"variable": f"bnnppl/{name}", "start": self._filled[name] - array.size, **described}

    def write(self, path: Location, header: Any, method: str) -> None:
        text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
        if len(text) > MAX_HEADER_BYTES:
            raise DataError(f"The fit's names and labels take more than the limit of {MAX_HEADER_BYTES:,} bytes.")
        content = io.BytesIO()  # HDF5 can crash the process when a write fails, as on a full disk
        with h5netcdf.File(content, "w") as file:
            file.attrs.update({_VERSION: FORMAT, "inference_library": "bnnppl", "method": plain(method)})
            for name, arrays in self._draws.items():
                _write_draws(file.create_group(name), arrays)
            own = file.create_group("bnnppl")
            _write_packed(own, "header", [np.frombuffer(text, np.uint8)])
            own["header"].attrs["crc32"] = zlib.crc32(text)
            for name, parts in self._packed.items():
                _write_packed(own, name, [part for part in parts if part.size])
        try:
            with replacing(path, binary=True) as stream:
                stream.write(content.getbuffer())
        except OSError as error:
            raise DataError(f"{plain(os.fspath(path))} cannot be written: {error.strerror}.") from error


class Reader:
    """An open fit. It never reads more bytes than the file has, so no declared size can exhaust the memory."""

    def __init__(self, file: h5py.File, name: str, size: int) -> None:
        self.name, self.size = name, size
        self._file, self._unread = file, size
        if _VERSION not in file.attrs:
            raise DataError(
                f"{name} is a netCDF or HDF5 file, but not a fit that `save` wrote. For ArviZ data, use "
                "`Posterior.from_samples`."
            )
        if (version := int(np.ravel(file.attrs[_VERSION])[0])) > FORMAT:
            raise DataError(f"{name} has format {version}, but this bnnppl reads up to {FORMAT}. Upgrade bnnppl.")
        dataset = self._dataset(_HEADER)
        if dataset.nbytes > MAX_HEADER_BYTES:
            raise DataError(f"{name} declares a header of {dataset.nbytes:,} bytes; the limit is {MAX_HEADER_BYTES:,}.")
        text = dataset[()].tobytes()
        if zlib.crc32(text) != dataset.attrs["crc32"]:
            raise ValueError("its header fails its checksum")
        self.header: dict[str, Any] = json.loads(text)

    def array(self, reference: Mapping[str, Any]) -> np.ndarray:
        variable, shape, dtype = reference["variable"], tuple(reference["shape"]), np.dtype(reference["dtype"])
        if dtype.kind not in "biuf" or min(shape, default=0) < 0:
            raise ValueError("an array has an impossible type or shape")
        if not (size := math.prod(shape)):
            return np.empty(shape, dtype)
        self._unread -= size * dtype.itemsize
        if self._unread < 0:
            raise DataError(f"{self.name} declares more numbers than its {self.size:,} bytes can hold.")
        dataset, start = self._dataset(variable), reference.get("start")
        array = np.asarray(dataset[()] if start is None else dataset[start : start + size], dtype)
        if array.size != size or _checksum(array) != reference["crc32"]:
            raise ValueError(f"{variable!r} fails its checksum")
        return array.reshape(shape)

    def _dataset(self, variable: str) -> h5py.Dataset:
        node = self._file
        for part in variable.split("/"):
            if not isinstance(node.get(part, getlink=True), h5py.HardLink):
                raise ValueError(f"it lacks {variable!r}")
            node = node[part]
        if node.nbytes > self.size:
            raise DataError(f"{self.name} declares more numbers than its {self.size:,} bytes can hold.")
        if node.external or node.is_virtual or node.dtype.kind not in "iuf":
            raise ValueError(f"{variable!r} is not an array of numbers inside the file")
        return node


@contextmanager
def opened(path: Location) -> Iterator[Reader]:
    """Whatever goes wrong in making sense of the file is reported as damage."""
    name = plain(os.fspath(path))
    try:
        with open(path, "rb") as stream:
            signature, size = stream.read(len(_SIGNATURE)), os.fstat(stream.fileno()).st_size
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror}.") from error
    if not (signature and _SIGNATURE.startswith(signature)):
        raise DataError(f"{name} is not a bnnppl fit: it is {'not a netCDF-4 file' if size else 'empty'}.")
    try:
        with open(path, "rb") as stream, h5py.File(stream) as file:
            yield Reader(file, name, size)
    except DataError, ModelError, MemoryError, Warning:
        raise
    except Exception as error:
        raise DataError(f"{name} is truncated, damaged or has been edited: {plain(error, 200)}.") from error


def check_destination(path: Location, overwrite: bool = False) -> None:
    """Refuse to replace anything but an earlier fit or an empty file; with `overwrite`, any other file too."""
    name = plain(os.fspath(path))
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise DataError(f"{name} is a folder or a device. Name a file.")
    if not os.access(path, os.W_OK):
        raise DataError(f"{name} cannot be written: it is read-only.")
    if overwrite or not os.path.getsize(path):
        return
    with suppress(OSError, KeyError, RuntimeError), open(path, "rb") as stream, h5py.File(stream) as file:
        if _VERSION in file.attrs:
            return
    raise DataError(f"{name} exists and is not a bnnppl fit, so it is left as it is. Name another file, or delete it.")


def _write_draws(group: h5netcdf.Group, arrays: Mapping[str, np.ndarray]) -> None:
    for axis, length in zip(("chain", "draw"), next(iter(arrays.values())).shape, strict=False):
        group.dimensions[axis] = length
        group.create_variable(axis, (axis,), data=np.arange(length, dtype=np.int32))
    for name, array in arrays.items():
        axes = {f"{name}_dim_{index}": length for index, length in enumerate(array.shape[2:])}
        group.dimensions.update(axes)
        variable = group.create_variable(name, ("chain", "draw", *axes), data=_stored(array))
        if array.dtype == bool:
            variable.attrs["dtype"] = "bool"  # as xarray marks it


def _write_packed(group: h5netcdf.Group, name: str, parts: list[np.ndarray]) -> None:
    """One after the other: a variable for each would cost a kilobyte and some milliseconds."""
    if not parts:
        return
    group.dimensions[f"{name}_index"] = sum(part.size for part in parts)
    variable, start = group.create_variable(name, (f"{name}_index",), _stored(parts[0]).dtype), 0
    for part in parts:
        variable[start : (start := start + part.size)] = _stored(part).ravel()


def _variable_name(name: str, taken: Mapping[str, Any]) -> str:
    """One that netCDF and xarray accept. The header keeps the true name."""
    label = plain(name, 60).replace("/", SLASH)
    label = label if re.match(r"\w", label) else f"_{label}"
    while label in ("chain", "draw", *taken) or re.search(r"_dim_\d+$", label):
        label += "_"
    return label


def _stored(array: np.ndarray) -> np.ndarray:
    """In a type that netCDF has."""
    return array.astype({"bool": "int8", "float16": "float32"}.get(array.dtype.name, array.dtype.name), copy=False)


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel().data)
