"""Register-blocked matrix products and transposes over blocks, each of which is stored as (units, rows)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bnnppl.kernels.plan import Plan
from bnnppl.kernels.vector import Code, Index, Pointer, Value, Variable, concatenate

_GROUP = 4  # the lanes of 128 bits, within which shuffles are cheapest
_PANEL_BYTES = 28 * 1024


@dataclass(frozen=True)
class Tile:
    """Consecutive blocks, `stride` floats apart."""

    start: Pointer
    stride: int

    def __getitem__(self, block: Index) -> Pointer:
        return self.start + block * self.stride


def _accumulators(plan: Plan) -> int:
    """How many registers hold running sums: enough to keep two multipliers busy, with room left for their operands."""
    return min(16, plan.unit.registers - 4)


def weighted_sums(
    code: Code,
    plan: Plan,
    block: Pointer,
    shape: tuple[int, int],
    weight: Callable[[Index, Index], Pointer],
    bias: Pointer | None = None,
) -> Iterator[tuple[Index, Value]]:
    """Yield each j < shape[1] with the rows' bias[j] + Σᵢ weight(i, j) · block[i], where i < shape[0].

    Several sums are held in registers at once. The caller's loop body is written inside the run-time loop over them.
    """
    rows, (depth, count) = plan.block_rows, shape
    for first, size in code.steps(count, min(_accumulators(plan) * plan.unit.lanes // rows, 10)):
        units = [first + offset for offset in range(size)]
        sums = [Variable((bias + j).load().broadcast(rows) if bias else code.zeros(rows)) for j in units]
        with code.loop(0, depth) as i:
            source = (block + i * rows).load(rows)
            for j, total in zip(units, sums, strict=True):
                total.value = source.fma(weight(i, j).load().broadcast(rows), total.value)
        for j, total in zip(units, sums, strict=True):
            yield j, total.value


def add_weight_gradient(
    code: Code, plan: Plan, gradient: Pointer, shape: tuple[int, int], inputs: Tile, cotangents: Tile, blocks: Value
) -> None:
    """gradient[i, j] += Σ inputs[i] · cotangents[j], summed over the rows of a tile's first `blocks` blocks."""
    rows, lanes, (height, width) = plan.block_rows, plan.unit.lanes, shape
    columns = min(width, _GROUP)
    lines = _accumulators(plan) // (_GROUP if columns > 2 else columns)
    # A panel of cotangents stays in the first-level cache while the inputs stream past it.
    panel = max(_PANEL_BYTES // (4 * rows * plan.tile_blocks) // _GROUP, 1) * _GROUP
    for panel_start, panel_width in code.steps(width, panel):
        for i, line_count in code.steps(height, lines):
            for offset, column_count in code.steps(panel_width, columns):
                j = panel_start + offset
                cells = [(line, column) for line in range(line_count) for column in range(column_count)]
                if line_count < column_count:  # the shorter side is the one that stays in registers
                    cells.sort(key=lambda cell: cell[1])
                sums = {cell: Variable(code.zeros(lanes)) for cell in cells}
                with code.loop(0, blocks) as block, code.loop(0, rows, lanes) as row:
                    left, right = inputs[block] + (i * rows + row), cotangents[block] + (j * rows + row)
                    sources = [(left + line * rows).load(lanes) for line in range(line_count)]
                    factors = [(right + column * rows).load(lanes) for column in range(column_count)]
                    for line, column in cells:
                        sums[line, column].value = sources[line].fma(factors[column], sums[line, column].value)
                totals = {line * width + column: sums[line, column].value for line, column in sorted(cells)}
                add_totals(gradient + (i * width + j), totals)


def add_totals(destination: Pointer, vectors: dict[int, Value]) -> None:
    """destination[offset] += the sum of vectors[offset] over its lanes, for ascending offsets.

    Vectors are summed together, two into one at each step, for about three instructions each.
    """
    runs: list[list[int]] = []
    for offset in vectors:
        if runs and runs[-1][-1] == offset - 1 and len(runs[-1]) < _GROUP:
            runs[-1].append(offset)
        else:
            runs.append([offset])
    partial = [_merge([vectors[offset] for offset in run], _GROUP, across_groups=False) for run in runs]
    groups = partial[0].lanes // _GROUP
    for first in range(0, len(runs), groups):
        totals = _merge(partial[first : first + groups], groups, across_groups=True)
        for group, run in enumerate(runs[first : first + groups]):
            (destination + run[0]).add(totals.shuffle(range(group * _GROUP, group * _GROUP + len(run))))


def _merge(vectors: Sequence[Value], count: int, across_groups: bool) -> Value:
    """Sum up to `count` vectors into one: the k-th into lane k of each group or, across groups, into group k."""
    if count == 1:
        return vectors[0]
    half = count // 2
    low = _merge(vectors[:half], half, across_groups)
    high = _merge(vectors[half:], half, across_groups) if vectors[half:] else low
    lanes = low.lanes
    if across_groups:
        even = [start + lane for start in range(0, 2 * lanes, 2 * _GROUP) for lane in range(_GROUP)]
    else:
        even = [start + lane for start in range(0, lanes, _GROUP) for lane in (0, 2, lanes, lanes + 2)]
    odd = [lane + (_GROUP if across_groups else 1) for lane in even]
    return low.shuffle(even, high) + low.shuffle(odd, high)


def transpose_rows(code: Code, plan: Plan, block: Pointer, matrix: Pointer, first: Value, rows: Value) -> None:
    """Fill a block from row `first` on of a (rows, inputs) matrix of at least four columns. The last row repeats."""
    lanes, width = plan.unit.lanes, plan.chain.widths[0]

    def interleave(left: Value, right: Value, pattern: Sequence[int]) -> Value:
        return left.shuffle([start + lane for start in range(0, lanes, _GROUP) for lane in pattern], right)

    with code.loop(0, plan.block_rows, lanes) as offset:
        sources = [matrix + (first + offset + lane).at_most(rows - 1) * width for lane in range(lanes)]
        with code.loop(0, width, _GROUP) as step:
            column = step.at_most(width - _GROUP)
            # Each group of lanes holds a 4 by 4 square, transposed in two rounds.
            a, b, c, d = (
                concatenate([(source + column).load(_GROUP) for source in sources[k::_GROUP]]) for k in range(_GROUP)
            )
            for k in (0, 2):
                pairs = (k, lanes + k, k + 1, lanes + k + 1)
                upper, lower = interleave(a, b, pairs), interleave(c, d, pairs)
                for half in (0, 1):
                    halves = (2 * half, 2 * half + 1, lanes + 2 * half, lanes + 2 * half + 1)
                    destination = block + ((column + (k + half)) * plan.block_rows + offset)
                    destination.store(interleave(upper, lower, halves))
