"""Corruptions of images, after Hendrycks and Dietterich (2019), and of the columns of tables.

Each takes floats, an intensity and a random generator, and changes nothing at intensity 0. Images are (row, height,
width, channel) with values from 0 to 1; tables are (row, column) in standard deviations from the mean.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bnnppl.errors import DataError
from bnnppl.nn.images import has_channels_first
from bnnppl.program.rows import as_inputs

Corruption = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]

_BLOCK_SIZE = 2**22  # pixels that are held as floats at a time
_MOST_LEVELS = 10  # a column of whole numbers with no more distinct values than this holds categories


def corrupt(
    x: Any, kind: str, intensity: float, *, value_range: tuple[float, float] | None = None, seed: int = 0
) -> Any:
    """A corrupted copy of `x`, of the same shape. Intensities 1 to 5 run from mild to severe, and any from 0 up works.

    Args:
        x: Images, (row, height, width[, channel]) or in torch's layout, which keep their number type; a table, as an
            array or a DataFrame; or a dict, of which the arrays that `kind` suits are corrupted, indices aside.
        kind: For images "noise", "blur", "contrast", "brightness", "pixelation", "rotation" or "translation". For
            tables "noise" or "offset", which leave categories alone and keep a column's sign if it never changes.
        value_range: Black and white. By default, the smallest and the largest value in the images.
    """
    if kind not in (known := {**OF_IMAGES, **OF_TABLES}):
        raise ValueError(f"There is no corruption called {kind!r}. There are: {', '.join(known)}.")
    if not 0 <= intensity < math.inf:
        raise ValueError(f"intensity must be 0 or more, not {intensity}.")
    inputs, rng = numbers_in(x), np.random.default_rng(seed)
    if kind not in corruptions_of(inputs):
        raise DataError(
            f"{kind!r} does not suit x. Images are (row, height, width[, channel]), and a table needs a column of "
            f"measurements. For this x there is: {', '.join(corruptions_of(inputs)) or 'nothing'}."
        )

    def changed(part: np.ndarray) -> np.ndarray:
        if part.ndim > 2:
            return _images(part, lambda images: OF_IMAGES[kind](images, intensity, rng), value_range)
        return _table(part, lambda columns: OF_TABLES[kind](columns, intensity, rng))

    if isinstance(inputs, dict):
        return {name: changed(part) if kind in corruptions_of({name: part}) else part for name, part in inputs.items()}
    if not isinstance(x, pd.DataFrame):
        return changed(inputs)
    frame, values = x.copy(), changed(inputs)
    for column in np.flatnonzero(_measurements(inputs)):
        frame.isetitem(column, np.where(x.iloc[:, column].isna(), np.nan, values[:, column]))
    return frame


def numbers_in(x: Any) -> Any:
    """`x` as checked arrays. A DataFrame may be a raw table: its text counts as zeros, and a gap as the median."""
    if isinstance(x, pd.DataFrame):
        columns = [column.astype(float) if column.dtype.kind in "biuf" else None for _, column in x.items()]
        x = np.zeros(x.shape)
        for index, column in enumerate(columns):
            if column is not None and column.notna().any():
                x[:, index] = column.fillna(column.quantile(0.5, interpolation="lower"))
    return as_inputs(x)


def corruptions_of(x: Any) -> list[str]:
    """The kinds that suit these checked inputs. In a dict, a table of integers is taken for indices."""
    if isinstance(x, Mapping):
        parts = [part for part in x.values() if part.ndim > 2 or part.dtype.kind == "f"]
        return list(dict.fromkeys(kind for part in parts for kind in corruptions_of(part)))
    if x.ndim > 2:
        return list(OF_IMAGES) if x.ndim <= 4 else []
    return list(OF_TABLES) if _measurements(x.reshape(len(x), -1)).any() else []


def _images(
    x: np.ndarray, change: Callable[[np.ndarray], np.ndarray], value_range: tuple[float, float] | None
) -> np.ndarray:
    black, white = value_range or (float(x.min()), float(x.max()))
    if not black < white:
        raise DataError(f"The images' values run from {black:g} to {white:g}. Give black and white as value_range.")
    result = np.empty_like(x)
    given, written = (np.moveaxis(a, 1, -1) if has_channels_first(x.shape) else a for a in (x, result))
    rows = max(_BLOCK_SIZE // x[0].size, 1)
    for start in range(0, len(x), rows):
        block = given[start : start + rows].astype(np.result_type(x.dtype, np.float32))
        images = change((block.reshape(*block.shape[:3], -1) - black) / (white - black))
        images = (black + (white - black) * images.clip(0, 1)).reshape(block.shape)
        written[start : start + rows] = images if x.dtype.kind == "f" else images.round()
    return result


def _table(x: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    table = x.reshape(len(x), -1).astype(np.result_type(x.dtype, np.float32))
    chosen = _measurements(table)
    columns = table[:, chosen]
    mean, spread, low, high = columns.mean(0), columns.std(0), columns.min(0), columns.max(0)
    columns = mean + spread * change((columns - mean) / spread)
    if table.shape[1] > 1:  # among several inputs a sign often carries meaning, and a model may take its logarithm
        columns = columns.clip(np.where(low >= 0, low / 2, -np.inf), np.where(high <= 0, high / 2, np.inf))
    table[:, chosen] = columns
    if x.dtype.kind != "f":
        table = table.round().clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return table.astype(x.dtype).reshape(x.shape)


def _measurements(table: np.ndarray) -> np.ndarray:
    """Which columns are neither constant, nor indicators on any scale, nor codes of categories."""
    levels = 1 + (np.diff(np.sort(table, axis=0), axis=0) != 0).sum(0)
    return levels > np.where((table % 1 == 0).all(0), _MOST_LEVELS, 2)


def _noise(images: np.ndarray, intensity: float, rng: np.random.Generator) -> np.ndarray:
    return images + 0.05 * intensity * rng.standard_normal(images.shape, np.float32)


def _blur(images: np.ndarray, intensity: float, _: np.random.Generator) -> np.ndarray:
    from scipy import ndimage

    return ndimage.gaussian_filter(images, intensity * min(images.shape[1:3]) / 64, mode="nearest", axes=(1, 2))


def _contrast(images: np.ndarray, intensity: float, _: np.random.Generator) -> np.ndarray:
    mean = images.mean((1, 2), keepdims=True)
    return mean + 0.7**intensity * (images - mean)


def _brightness(images: np.ndarray, intensity: float, _: np.random.Generator) -> np.ndarray:
    return images + 0.1 * intensity


def _pixelation(images: np.ndarray, intensity: float, _: np.random.Generator) -> np.ndarray:
    for axis in (1, 2):
        side = images.shape[axis]
        cells = np.arange(side) * max(round(side * 0.75**intensity), 1) // side
        sizes = np.bincount(cells)
        sums = np.add.reduceat(images.swapaxes(axis, -1), sizes.cumsum() - sizes, axis=-1)
        images = (sums / sizes.astype(images.dtype))[..., cells].swapaxes(axis, -1)
    return images


def _rotation(images: np.ndarray, intensity: float, _: np.random.Generator) -> np.ndarray:
    from scipy import ndimage

    return ndimage.rotate(images, 15 * intensity, axes=(1, 2), reshape=False, order=1, mode="nearest")


def _translation(images: np.ndarray, intensity: float, rng: np.random.Generator) -> np.ndarray:
    angles = rng.uniform(0, 2 * np.pi, (len(images), 1))
    down, across = (
        (np.arange(side) - np.round(0.05 * intensity * side * part).astype(int)).clip(0, side - 1)
        for side, part in zip(images.shape[1:3], (np.sin(angles), np.cos(angles)), strict=True)
    )
    return images[np.arange(len(images))[:, None, None], down[:, :, None], across[:, None, :]]


def _column_noise(columns: np.ndarray, intensity: float, rng: np.random.Generator) -> np.ndarray:
    return columns + 0.2 * intensity * rng.standard_normal(columns.shape)


def _offset(columns: np.ndarray, intensity: float, rng: np.random.Generator) -> np.ndarray:
    return columns + 0.2 * intensity * rng.choice([-1, 1], columns.shape[1])


OF_IMAGES: dict[str, Corruption] = {
    "noise": _noise,
    "blur": _blur,
    "contrast": _contrast,
    "brightness": _brightness,
    "pixelation": _pixelation,
    "rotation": _rotation,
    "translation": _translation,
}
OF_TABLES: dict[str, Corruption] = {"noise": _column_noise, "offset": _offset}
