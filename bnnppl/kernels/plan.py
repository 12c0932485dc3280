"""How a chain's work is cut up for the host, and whether the kernel is worth calling."""

from dataclasses import dataclass

from bnnppl.kernels import ffi, host
from bnnppl.kernels.activations import keeps_derivative
from bnnppl.kernels.chain import DenseChain

_TILE_ROWS = 256  # with fewer, summing over lanes takes a visible share of the weight gradients' time
_TAPE_BYTES = 4 * 2**20  # past this, the backward call recomputes activations
_MINIBATCH_ROWS = 512
_WIDE_INPUTS = 128


@dataclass(frozen=True)
class Plan:
    """Everything that a compiled kernel depends on.

    Rows lie along the lanes of vectors. A *block* is the rows that one pass over the weights handles, and is stored
    as (units, rows). A *tile* is the blocks that stay in cache from the forward pass to the backward one.
    """

    chain: DenseChain
    unit: host.VectorUnit
    block_rows: int
    transposes_inputs: bool  # the kernel reads (rows, inputs) as it is, not packed blocks

    @property
    def tile_blocks(self) -> int:
        return _TILE_ROWS // self.block_rows

    @property
    def kept_units(self) -> int:
        """The number of values per row that the backward pass needs from the forward one."""
        hidden = zip(self.chain.widths[1:-1], self.chain.activations, strict=True)
        return sum(width * (1 + keeps_derivative(activation)) for width, activation in hidden)

    def blocks(self, rows: int) -> int:
        return -(-rows // self.block_rows)

    def tape_size(self, rows: int) -> int:
        """The number of floats that a forward call leaves for the backward call: all it needs, or none."""
        size = self.blocks(rows) * self.block_rows * self.kept_units
        return size if 4 * size <= _TAPE_BYTES else 0


def make_plan(chain: DenseChain, rows: int) -> Plan:
    """The plan for about this many rows. All large row counts share one, and so one compilation."""
    unit = host.vector_unit()
    if unit is None:
        raise RuntimeError("The fused kernel needs AVX2 with FMA, AVX-512 or NEON.")
    if rows < 1:
        raise ValueError("The fused kernel needs at least one row.")
    block_vectors = min(unit.registers // 8, 1 << ((rows - 1) // unit.lanes).bit_length())
    # A minibatch is packed at every step, and XLA transposes more slowly than the kernel does.
    inputs = chain.widths[0]
    transposes = inputs >= 4 and (rows <= _MINIBATCH_ROWS or inputs >= _WIDE_INPUTS)
    return Plan(chain, unit, block_vectors * unit.lanes, transposes)


def is_faster(chain: DenseChain, rows: int) -> bool:
    """Whether the kernel runs here, and beats XLA on a gradient over `rows` rows.

    The rule is fixed, from `benchmarks/kernel.py --sweep`: a race at run time would make draws irreproducible.
    """
    weights = sum(inputs * outputs for inputs, outputs in chain.shapes)
    if weights > 2**16:  # XLA's matrix products are nearly as fast on one core, and can use several
        return False
    # Work that is done once a call, for each weight, needs rows to pay for it. A linear model has little to fuse.
    enough_rows = 128 if not chain.activations else 32 if weights > 2**12 else 1
    return rows >= enough_rows and host.vector_unit() is not None and ffi.is_supported()
