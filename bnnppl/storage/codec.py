"""Values to and from the header's JSON. A file names a layout, never a module, and only `layouts` become objects."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bnnppl.errors import DataError
from bnnppl.storage.container import Reader, Writer
from bnnppl.storage.layouts import layout_named, layout_of
from bnnppl.text import plain


class Unstorable(TypeError):
    """The value is, or holds, something other than plain data. The message is the name of its type."""


def encode(value: Any, writer: Writer | None) -> Any:
    """Whatever JSON lacks becomes an object with one key, which says what it is. Without a `writer`, no array may."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item, writer) for item in value]
    if type(value) is tuple:
        return {"tuple": encode(list(value), writer)}
    if isinstance(value, frozenset):
        return {"set": encode(sorted(value), writer)}
    if isinstance(value, Mapping):
        return {"map": [encode(list(pair), writer) for pair in value.items()]}
    if isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "biuf" and writer is not None:
        return {"array": writer.reference(np.asarray(value))}
    if layout := layout_of(type(value)):
        return {layout.name: {key: encode(getattr(value, field), writer) for key, field in layout.fields.items()}}
    raise Unstorable(type(value).__name__)


def is_plain(value: Any) -> bool:
    """Whether `value` is settings alone: no array, and no code."""
    try:
        encode(value, None)
    except Unstorable:
        return False
    return True


def decode(stored: Any, reader: Reader) -> Any:
    if isinstance(stored, list):
        return [decode(item, reader) for item in stored]
    if not isinstance(stored, dict):
        return stored
    ((tag, content),) = stored.items()
    if tag == "float":
        return float(content)
    if tag == "array":
        return reader.array(content)
    if collection := {"tuple": tuple, "set": frozenset, "map": dict}.get(tag):
        return collection(decode(content, reader))
    layout = layout_named(tag)
    if unknown := [tag] if layout is None else [f"{tag}.{key}" for key in content if key not in layout.fields]:
        raise DataError(
            f"{reader.name} holds {plain(unknown[0], 80)!r}, which this bnnppl does not know. If a newer one wrote "
            "it, upgrade."
        )
    assert layout is not None
    return layout.build(**{layout.fields[key]: decode(item, reader) for key, item in content.items()})
