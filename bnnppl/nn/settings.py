"""Checks of the settings that layers and networks take."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import jax
import numpy as np

from bnnppl.errors import ModelError


def whole(what: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{what} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def require_choice(setting: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"Unknown {setting} {value!r}. Choose from {', '.join(choices)}.")


def require_images(what: str, x: jax.Array) -> None:
    if x.ndim < 3:
        raise ModelError(f"{what} needs an input of shape (rows, *space, channels), not {x.shape}.")


def per_axis(setting: str, value: Any, x: jax.Array, least: int = 1) -> tuple[int, ...]:
    """One whole number for each spatial axis of `x`, from one for all or one for each."""
    values = tuple(value) if np.iterable(value) else (value,) * (x.ndim - 2)
    if len(values) != x.ndim - 2:
        raise ModelError(f"{setting}={value!r} does not suit an input of shape {x.shape}, (rows, *space, channels).")
    return tuple(whole(setting, each, least) for each in values)


def padding_of(padding: Any, x: jax.Array) -> str | list[tuple[int, int]]:
    """As `jax.lax` takes it, from "same", "valid" or the number of zeros on each side."""
    if isinstance(padding, str):
        require_choice("padding", padding.lower(), ("same", "valid"))
        return padding.upper()
    return [(width, width) for width in per_axis("padding", padding, x, least=0)]
