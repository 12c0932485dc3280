"""The bridge into XLA: generated code becomes a target of `jax.ffi.ffi_call`.

The structs follow `xla/ffi/api/c_api.h`, which ships in jaxlib, as far as the last field that is used. A handler is
plain machine code: it takes no lock, and keeps no state between calls.
"""

import ctypes
import itertools
from collections.abc import Callable
from ctypes import c_int, c_int64, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

import jax
from llvmlite import ir

from bnnppl.kernels import host
from bnnppl.kernels.vector import F32, I32, I64, Code, Pointer, Value

# XLA refuses to register a handler that was written for a version whose layout it no longer supports.
API_VERSION = (0, 3)
_METADATA_EXTENSION = 1
_BYTE = ir.IntType(8)
_HEADER = (("struct_size", c_size_t), ("extension_start", c_void_p))


class _Version(ctypes.Structure):
    _fields_ = (*_HEADER, ("major_version", c_int), ("minor_version", c_int))


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("api_version", _Version), ("traits", c_uint32))


class _MetadataExtension(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", c_void_p))


class _Buffer(ctypes.Structure):
    _fields_ = (*_HEADER, ("dtype", c_int), ("data", c_void_p), ("rank", c_int64), ("dims", c_void_p))


class _BufferList(ctypes.Structure):  # XLA_FFI_Args and XLA_FFI_Rets
    _fields_ = (*_HEADER, ("size", c_int64), ("types", c_void_p), ("buffers", c_void_p))


class _CallFrame(ctypes.Structure):
    _fields_ = (
        *_HEADER,
        ("api", c_void_p),
        ("ctx", c_void_p),
        ("stage", c_int),
        ("args", _BufferList),
        ("rets", _BufferList),
    )


def _field(struct: Pointer, field: Any, kind: ir.Type) -> Pointer:
    return (struct.cast(_BYTE) + field.offset).cast(kind)


def _follow(struct: Pointer, field: Any, kind: ir.Type = _BYTE) -> Pointer:
    """What a pointer field points to."""
    return Pointer(struct.code, _field(struct, field, kind.as_pointer()).load().raw)


class Buffers:
    """The arguments, or the results, of the running call: dense arrays in row-major order."""

    def __init__(self, struct: Pointer) -> None:
        self._struct = struct

    def count(self) -> Value:
        return _field(self._struct, _BufferList.size, I64).load()

    def data(self, position: int, element: ir.Type = F32) -> Pointer:
        return _follow(self._buffer(position), _Buffer.data, element)

    def dimension(self, position: int, axis: int) -> Value:
        return (_follow(self._buffer(position), _Buffer.dims, I64) + axis).load()

    def _buffer(self, position: int) -> Pointer:
        buffers = _follow(self._struct, _BufferList.buffers, _BYTE.as_pointer())
        return Pointer(self._struct.code, (buffers + position).load().raw)


_serial = itertools.count()


def register(name: str, write: Callable[[Code, Buffers, Buffers], None]) -> str:
    """Compile the code that `write(code, arguments, results)` writes, and return its name as a CPU target.

    The code trusts its buffers, so the caller checks shapes and dtypes. Scratch memory is best asked for as one more
    result: XLA then gives each concurrent call its own.
    """
    target = f"bnnppl_{name}_{next(_serial)}"
    error = _BYTE.as_pointer()
    handler = ir.Function(ir.Module(target), ir.FunctionType(error, [_BYTE.as_pointer()]), target)
    code = Code(handler)
    frame = Pointer(code, handler.args[0])

    with code.when(_field(frame, _CallFrame.extension_start, I64).load().compare("!=", 0)):
        extension = _follow(frame, _CallFrame.extension_start)
        with code.when(_field(extension, _MetadataExtension.type, I32).load().compare("==", _METADATA_EXTENSION)):
            _describe(code, _follow(extension, _MetadataExtension.metadata))
            code.builder.ret(error(None))
    write(code, Buffers(_field(frame, _CallFrame.args, _BYTE)), Buffers(_field(frame, _CallFrame.rets, _BYTE)))
    code.builder.ret(error(None))

    jax.devices("cpu")  # with the backend running, registration reports a refusal at once
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(c_void_p(host.compile_function(handler))), platform="cpu")
    return target


def _describe(code: Code, metadata: Pointer) -> None:
    """Answer XLA's first call, which asks for the handler's version and traits."""
    version = _field(metadata, _Metadata.api_version, _BYTE)
    _field(version, _Version.struct_size, I64).store(code.index(ctypes.sizeof(_Version)))
    _field(version, _Version.extension_start, I64).store(code.index(0))
    for field, number in zip((_Version.major_version, _Version.minor_version), API_VERSION, strict=True):
        _field(version, field, I32).store(code.constant(number, I32))
    _field(metadata, _Metadata.traits, I32).store(code.constant(0, I32))


@cache
def is_supported() -> bool:
    """Whether the installed XLA accepts handlers of `API_VERSION`."""
    try:
        register("probe", lambda code, arguments, results: None)
    except RuntimeError:
        return False
    return True
