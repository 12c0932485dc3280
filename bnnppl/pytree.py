"""Frozen dataclasses that pass through `jax.jit`."""

from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """A field that is part of the structure: it must be hashable, and a new value compiles anew."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(field, static))
def pytree[Class: type](cls: Class) -> Class:
    """Make `cls` a frozen dataclass whose fields are arrays or pytrees of them, except those marked `static()`."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))  # type: ignore[return-value]
