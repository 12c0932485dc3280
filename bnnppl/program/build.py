"""From a user's callable and data to a checked `Program`."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.program.batch_statistics import statistics_in
from bnnppl.program.blame import require_callable
from bnnppl.program.checks import check_probabilities, check_rows, check_targets, fused_path_agrees, prepare_row_check
from bnnppl.program.fused import FusedPath
from bnnppl.program.graph import X, Y
from bnnppl.program.layout import Layout
from bnnppl.program.model import Model
from bnnppl.program.numerics import Numerics, compiled
from bnnppl.program.observation import is_classifier
from bnnppl.program.program import Batch, Program
from bnnppl.program.rows import Inputs, cast, count, pad, padded_count, take
from bnnppl.program.scaling import Scaling, holds_pixels
from bnnppl.program.sequential import GaussianPrior
from bnnppl.program.shards import Shards
from bnnppl.program.start import Start

_CHECKED_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Traced:
    """A model traced on some data, with what it takes to carry other data into it."""

    model: Model
    scaling: Scaling
    start: Start
    function: Callable[..., Any]  # the user's callable, with the settings fixed that depend on the data
    prior: GaussianPrior | None = None  # in the place of the model's own

    def inputs(self, x: Inputs) -> Inputs:
        """`x` as the model takes it."""
        return cast(self.scaling.scale_inputs(x), self.model.numerics.dtype)

    def targets(self, y: np.ndarray) -> np.ndarray:
        return cast(self.scaling.scale_targets(y), self.model.numerics.dtype)


def trace_model(
    function: Callable[..., Any],
    x: Inputs,
    y: np.ndarray | None,
    numerics: Numerics,
    scaling: Scaling | None = None,
    seed: int = 0,
    shards: Shards | None = None,
) -> Traced:
    """Trace and examine `function`, standardising by these rows if it asks for that and `scaling` is None.

    A callable may have a method `for_data(x, y)`, which returns the model to use, and the attributes `standardize`
    and `takes_images`, which has it standardised per channel. If these rows are a part of `shards`, the result is
    as it would be on all the rows.
    """
    require_callable(function)
    standardize = scaling is None and getattr(function, "standardize", False)
    all_x, all_y = x, y
    if shards is not None and (standardize or hasattr(function, "for_data")):
        all_x, all_y = shards.stand_in(x), shards.joined(y)
    if all_y is not None and hasattr(function, "for_data"):
        function = function.for_data(all_x, all_y)

    def trace(scaling: Scaling) -> tuple[Model, Inputs, np.ndarray | None]:
        inputs, targets = cast((scaling.scale_inputs(x), y if y is None else scaling.scale_targets(y)), numerics.dtype)
        return (
            Model(scaling.around(in_numpyro(function, inputs, targets, seed)), inputs, targets, numerics),
            inputs,
            targets,
        )

    takes_images = getattr(function, "takes_images", False)
    pooled = None if shards is None else shards.pooled
    scaling = Scaling.of(x, all_y, takes_images, pooled) if standardize else scaling or Scaling()
    if scaling.inputs is not None:  # a Pyro program is recorded on the rows that it will be given
        scaling = replace(scaling, in_model=(takes_images or holds_pixels(x)) and not is_pyro_program(function, x, y))
    model, inputs, targets = trace(scaling)
    if standardize and y is not None and not model.is_real_valued:
        model, inputs, targets = trace(scaling := replace(scaling, target=None))
    if Y in model.probe.sources(model.probe.outputs["distribution"]):
        raise ModelError(f"The distribution of site {model.observed!r} depends on y, which predictions never see.")
    with numerics.applied():
        prepare_row_check(model, inputs, targets)
        start = Start.of(model, seed)
        check_rows(model, start, inputs, targets)
        check_probabilities(model, start, inputs, targets)
    if model.coupling and statistics_in(model.probe):
        raise ModelError(f"Batch norm needs minibatches, but the model's rows cannot be separated: {model.coupling}.")
    if shards is not None:
        _require_separable(model, shards)
        if shards.has_parts:  # the prior may depend on the number of rows
            model = Model(model.function, shards.stand_in(inputs), shards.stand_in(targets), numerics)
            start = Start.of(model, seed)
    return Traced(model, scaling, start, function)


def regression_likelihood(function: Callable[..., Any], x: Inputs, y: np.ndarray) -> str | None:
    """The name of the model's likelihood, unless it is a classifier's."""
    likelihood = trace_model(function, x, y, Numerics()).model.probe.outputs["distribution"]
    return None if is_classifier(likelihood) else type(likelihood).__name__


def _require_separable(model: Model, shards: Shards) -> None:
    cannot = "The rows cannot be split along the mesh's 'rows', because"
    if len(shards.counts) > 1 and model.coupling:
        raise ModelError(f"{cannot} {model.coupling}.")
    if len(shards.counts) > 1 and statistics_in(model.probe):
        raise ModelError(f"{cannot} batch norm joins them. Use filter-response, group or layer norm.")
    if shards.has_parts and model.prior_reads_rows:
        raise ModelError(
            f"{cannot} a prior or an initial value is computed from x or y, of which each process has only a part. "
            "Compute that number beforehand, and bind it with `functools.partial`."
        )


def in_numpyro(function: Callable[..., Any], x: Inputs, y: np.ndarray | None, seed: int = 0) -> Callable[..., Any]:
    """`function` itself, or its lowering if it is a Pyro program."""
    if not is_pyro_program(function, x, y):
        return function
    from bnnppl.program.pyro import Lowered

    return Lowered(function, x, y, seed)


def is_pyro_program(function: Callable[..., Any], x: Inputs, y: np.ndarray | None) -> bool:
    if "pyro" not in sys.modules:  # whoever wrote a Pyro program has imported it
        return False
    from bnnppl.program.pyro import is_pyro

    return is_pyro(function, x, y)


def build_program(
    traced: Traced,
    x: Inputs,
    y: np.ndarray,
    capacity: int | None = None,
    shards: Shards | None = None,
    *,
    batch_size: int | None = None,
    may_fuse: bool = True,
) -> tuple[Program, np.ndarray]:
    """Check the data against the model and put it on the device. Also returns which targets are not masked.

    Programs with the same `capacity`, the number of rows that they have room for, share their compiled code. With
    `shards`, the data goes on the devices of their mesh. `batch_size` is about that of the minibatches to come, if any.
    """
    model, rows, layout = traced.model, count(x), Layout() if shards is None else shards.layout
    is_padded = not (model.coupling or statistics_in(model.probe))
    if capacity and not is_padded:
        raise ModelError(
            f"The rows cannot be added to, since they affect each other: {model.coupling or 'there is a batch norm'}."
        )
    inputs, targets = pad((traced.inputs(x), traced.targets(y)), capacity or padded_count(rows) if is_padded else rows)
    mask = np.arange(len(targets)) < rows if is_padded else None
    with model.numerics.applied():
        counted = check_targets(model, traced.start, inputs, targets, y)
        # On a mesh, one device checks the kernel on a few rows: it might not have room for all.
        here = take((inputs, targets, mask), slice(_CHECKED_ROWS if layout.mesh and is_padded else None))
        data, real_rows, params = jax.device_put((here, np.int32(rows), traced.start.params))
        fused = FusedPath.of(model) if may_fuse else None
        program = Program(model, fused, Batch(*data), real_rows, params, grows=bool(capacity))
        if fused and not fused_path_agrees(program, traced.start, batch_size):
            warnings.warn("The fused kernel disagrees with JAX on this model, so it is not used.", stacklevel=3)
            program = replace(program, fused=None)
        if shards is not None and layout.mesh:
            program = _on_mesh(program, shards, inputs, targets, mask)
        takes_all_rows = model.coupling or (batch_size or rows) >= rows
        if takes_all_rows and program.path() == "fused" and not holds_pixels(inputs):
            program = replace(program, data=replace(program.data, packed=_pack(program)))
        return program if traced.prior is None else traced.prior.applied_to(program), counted


def _on_mesh(program: Program, shards: Shards, x: Inputs, y: np.ndarray, mask: np.ndarray | None) -> Program:
    layout, is_split = shards.layout, len(shards.counts) > 1
    return replace(
        program,
        fused=program.fused if all(layout.processes.gather(program.fused is not None)) else None,
        data=Batch(*(shards.place(x, y) if is_split else layout.place((x, y, mask)))),
        rows=layout.place(np.int32(shards.total)),
        layout=layout,
        shard_rows=tuple(shards.counts.tolist()) if is_split else (),
    )


@compiled()
def _pack(program: Program) -> dict[str, Any]:
    def pack(rows: Any) -> dict[str, Any]:
        assert program.fused is not None
        x, y, mask = rows
        graph = program.model.likelihood_graph(x, y)
        packed = program.fused.pack(graph, graph.bind({X: x, Y: y}), mask)
        return take(packed, None) if program.shard_rows else packed

    return program.layout.map("rows", pack, (program.data.x, program.data.y, program.data.mask))
