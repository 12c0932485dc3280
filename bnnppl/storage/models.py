"""The model of a saved fit: described without code, and traced again without the fitted rows."""

import math
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.nn import Network
from bnnppl.program import Model, Start, Traced
from bnnppl.program.build import in_numpyro
from bnnppl.program.graph import Y
from bnnppl.program.rows import Inputs, cast, count
from bnnppl.storage.codec import is_plain
from bnnppl.storage.probe import repeated
from bnnppl.storage.records import Structure

MAX_TRACED_VALUES = 2**30
# A model whose rows can be separated is traced on the fitted number of them up to so many values, or else on a few.
_SMALL, _FEW_ROWS = 2**20, 127


def structure_of(traced: Traced, rows: int) -> Structure:
    model, y = traced.model, traced.model.probe.inputs[Y]
    shape, dtype = (None, None) if y is None else (y.aval.shape[1:], y.aval.dtype.name)
    return Structure(model.numerics, traced.scaling, rows, shape, dtype, model.coupling, *_shapes(model))


def settled_by_data(given: Any, fitted: Any) -> dict[str, list[Any]]:
    """{setting: [before, after]} for those that a network's `for_data` fixed."""
    if not isinstance(given, Network) or type(fitted) is not type(given):
        return {}
    pairs = {field.name: [getattr(given, field.name), getattr(fitted, field.name)] for field in fields(given)}
    return {name: pair for name, pair in pairs.items() if is_plain(pair) and pair[0] != pair[1]}


def with_settled(model: Callable[..., Any], settled: dict[str, list[Any]]) -> Callable[..., Any]:
    if not isinstance(model, Network):
        return model
    return replace(model, **{name: new for name, (old, new) in settled.items() if getattr(model, name) == old})


def retrace(function: Callable[..., Any], structure: Structure, examples: Inputs, x: Inputs | None) -> Traced:
    """On the fitted rows `x` if they are at hand, or else on copies of `examples`. Refuses other sites."""
    rows = _rows_to_trace(structure, examples)
    x = repeated(examples, rows) if x is None else x
    scaling, numerics = structure.scaling, structure.numerics
    inputs, targets = cast(scaling.scale_inputs(x), numerics.dtype), None
    if structure.target_shape is not None:
        targets = np.zeros((count(x), *structure.target_shape), structure.target_dtype)
    model = Model(scaling.around(in_numpyro(function, inputs, targets)), inputs, targets, numerics)
    _check_sites(model, structure)
    if structure.coupling and not model.coupling:
        model.couple(structure.coupling)
    return Traced(model, scaling, Start.of(model), function)


def check_order(model: Model, structure: Structure) -> None:
    """For a fit that is stored as flat vectors."""
    for saved, own in zip([*structure.sites, *structure.params], [*model.sites, *model.param_shapes], strict=True):
        if saved != own:
            raise ModelError(f"It has the site {own!r} where the fit had {saved!r}. Keep the sites in their order.")


def _shapes(model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    params = {name: [leaf.shape for leaf in jax.tree.leaves(model.value_shapes[name])] for name in model.param_shapes}
    return {name: site.shape for name, site in model.sites.items()}, params


def _check_sites(model: Model, structure: Structure) -> None:
    fitted: list[dict[str, Any]] = [structure.sites, structure.params]
    for kind, own, saved in zip(("site", "`param` site"), _shapes(model), fitted, strict=True):
        gained, lost = ([name for name in a if name not in b] for a, b in ((own, saved), (saved, own)))
        changes = [f"has the {kind} {name!r}, which the fit lacks" for name in gained[:1]]
        changes += [f"lacks the fit's {kind} {name!r}" for name in lost[:1]]
        if changes:
            raise ModelError(f"It {', and '.join(changes)}.")
        for name, shape in saved.items():
            if own[name] != shape:
                raise ModelError(f"Its {kind} {name!r} has shape {own[name]}, but had shape {shape} in the fit.")


def _rows_to_trace(structure: Structure, examples: Inputs) -> int:
    width = sum(part[0].size for part in jax.tree.leaves(examples)) + math.prod(structure.target_shape or ())
    rows = structure.rows if structure.coupling or structure.rows * width <= _SMALL else min(structure.rows, _FEW_ROWS)
    if rows * width > MAX_TRACED_VALUES:
        raise DataError(
            f"The fit's model would take {rows * width:,} values at once; the limit is {MAX_TRACED_VALUES:,}."
        )
    return rows
