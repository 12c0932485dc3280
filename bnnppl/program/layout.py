"""How a fit lies on a mesh of devices: along axes of chains, of rows, and of Monte Carlo samples."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bnnppl.errors import ModelError
from bnnppl.program.processes import Processes
from bnnppl.program.rows import take

AXES = ("chains", "rows", "samples")


@dataclass(frozen=True)
class Layout:
    """Without a mesh, everything is on the default device, and every axis has the size 1.

    Arrays are global, so code that knows nothing of the mesh still computes what it would on one device.
    """

    mesh: Mesh | None = None
    processes: Processes = field(default_factory=Processes)

    @classmethod
    def of(cls, mesh: Mesh | None) -> Self:
        if mesh is None:
            return cls()
        if not isinstance(mesh, Mesh):
            raise ModelError(f"mesh must be a jax.sharding.Mesh, as from jax.make_mesh, not a {type(mesh).__name__}.")
        if unknown := [name for name in mesh.axis_names if name not in AXES]:
            raise ModelError(f"The mesh has the axis {unknown[0]!r}, but its axes must be among {list(AXES)}.")
        spanned = {device.process_index for device in mesh.devices.flat}
        if spanned != {jax.process_index()} and len(spanned) < jax.process_count():
            raise ModelError("The mesh must have devices of every process, or of this process alone.")
        processes = Processes(len(spanned), jax.process_index()) if len(spanned) > 1 else Processes()
        return cls(Mesh(mesh.devices, mesh.axis_names), processes)  # with automatic axes, whatever the user's are

    def size(self, axis: str) -> int:
        return 1 if self.mesh is None else self.mesh.shape.get(axis, 1)

    @property
    def split_axes(self) -> dict[str, int]:
        return {axis: self.size(axis) for axis in AXES if self.size(axis) > 1}

    def positions(self, axis: str) -> list[tuple[int, ...]]:
        """For each process, where its devices are along `axis`."""
        if self.mesh is None or self.size(axis) == 1:
            return [(0,)] * self.processes.count
        along = np.moveaxis(self.mesh.devices, self.mesh.axis_names.index(axis), 0).reshape(self.size(axis), -1)
        owners = np.vectorize(lambda device: device.process_index)(along)
        return [tuple(np.flatnonzero((owners == owner).any(1)).tolist()) for owner in np.unique(owners)]

    def sharding(self, *axes: str | None) -> NamedSharding:
        """An array's first axes cut along these of the mesh."""
        assert self.mesh is not None
        return NamedSharding(self.mesh, PartitionSpec(*(a if a in self.split_axes else None for a in axes)))

    def place(self, arrays: Any, axis: str | None = None) -> Any:
        """Put host arrays that every process has on the devices: whole on each, or cut along `axis`."""
        if self.mesh is None:
            return jax.device_put(arrays)

        def place(array: Any) -> jax.Array:
            array = np.asarray(array)
            return jax.make_array_from_callback(array.shape, self.sharding(*[axis] * bool(axis)), array.__getitem__)

        return jax.tree.map(place, arrays)

    def fetch(self, arrays: Any) -> Any:
        """The whole arrays on the host, in every process."""

        def fetch(array: Any) -> np.ndarray:
            is_here = isinstance(array, np.ndarray) or array.is_fully_addressable or array.is_fully_replicated
            return np.asarray(array) if is_here else multihost_utils.process_allgather(array, tiled=True)

        return jax.device_get(arrays) if self.processes.count == 1 else jax.tree.map(fetch, arrays)

    def map(self, axis: str, function: Callable[..., Any], cut: Any, *shared: Any) -> Any:
        """`function(part, *shared)` on each device along `axis`, where `part` is its share of the first axes of `cut`.

        The results are joined along their first axes.
        """
        if self.size(axis) == 1:
            return function(cut, *shared)
        outer = jax.sharding.get_abstract_mesh()
        return jax.shard_map(
            function,
            mesh=outer if outer.manual_axes else self.mesh,
            axis_names={axis},
            in_specs=(PartitionSpec(axis), *[PartitionSpec()] * len(shared)),
            out_specs=PartitionSpec(axis),
            check_vma=False,  # a model's graphs were traced without it
        )(cut, *shared)

    def sum(self, axis: str, function: Callable[..., Any], cut: Any, *shared: Any) -> Any:
        """Like `map`, with the results added up. A `psum` inside would cost its gradient a second exchange."""
        if self.size(axis) == 1:
            return function(cut, *shared)
        each = self.map(axis, lambda *arguments: take(function(*arguments), None), cut, *shared)
        return jax.tree.map(lambda array: array.sum(0), each)

    def mean_over_samples(self, estimate: Callable[..., Any], samples: int, *shared: Any) -> Any:
        """The mean of `estimate(number, *shared)` over the numbers below `samples`."""
        if samples == 1:
            return estimate(0, *shared)
        devices = self.size("samples")

        def share(numbers: jax.Array, *shared: Any) -> Any:
            each = jax.lax.map(lambda number: estimate(number, *shared), numbers)
            return jax.tree.map(lambda leaf: leaf.mean(0) / devices, each)

        return self.sum("samples", share, jnp.arange(samples), *shared)
