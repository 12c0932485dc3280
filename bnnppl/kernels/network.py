"""The forward and backward passes of a chain over one tile of rows."""

from collections.abc import Iterator, Sequence

from bnnppl.kernels.activations import activate, keeps_derivative, pull_back
from bnnppl.kernels.plan import Plan
from bnnppl.kernels.products import Tile, add_totals, add_weight_gradient, transpose_rows, weighted_sums
from bnnppl.kernels.vector import Code, Index, Pointer, Value, Variable

Layers = Sequence[tuple[Pointer, Pointer]]  # each layer's (inputs, outputs) weights and its bias


class Scratch:
    """Hands out pieces of a call's scratch buffer, each a whole number of cache lines, and counts their size."""

    def __init__(self, start: Pointer) -> None:
        self._start = start
        self.size = 0

    def take(self, floats: int) -> Pointer:
        piece = self._start + self.size
        self.size += -(-floats // 16) * 16
        return piece


class Network:
    """Writes a chain's passes. Within `tiles`, `forward` and `backward` refer to the current tile.

    Hidden activations go to scratch memory, where the backward pass overwrites them by their cotangents, or to a
    `tape` that holds them for all rows and outlives the call.
    """

    def __init__(
        self, code: Code, plan: Plan, layers: Layers, x: Pointer, scratch: Scratch, tape: Pointer | None = None
    ) -> None:
        self.code, self.plan, self.layers = code, plan, layers
        self._x, self._tape = x, tape
        widths = plan.chain.widths

        def tile(units: int) -> Tile:
            return Tile(scratch.take(plan.tile_blocks * units * plan.block_rows), units * plan.block_rows)

        self._inputs = tile(widths[0] * plan.transposes_inputs)
        self._kept = tile(plan.kept_units)
        self.outputs = tile(widths[-1])
        self._cotangents = [*(values for values, _ in self._hidden()), self.outputs]
        self._bias_sums = [scratch.take(width * plan.unit.lanes) for width in widths[1:]]

    def tiles(self, blocks: Value, x_rows: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over tiles, giving each one's first block and its number of blocks."""
        code, plan = self.code, self.plan
        with code.loop(0, blocks, plan.tile_blocks) as first:
            count = (blocks - first).at_most(plan.tile_blocks)
            if plan.transposes_inputs:
                with code.loop(0, count) as block:
                    transpose_rows(code, plan, self._inputs[block], self._x, (first + block) * plan.block_rows, x_rows)
            else:
                self._inputs = _from_block(self._x, plan.chain.widths[0] * plan.block_rows, first)
            if self._tape:
                self._kept = _from_block(self._tape, self._kept.stride, first)
            yield first, count

    def _hidden(self) -> list[tuple[Tile, Tile]]:
        """Where each hidden layer's values lie, and what its `pull_back` needs, which may be the same."""
        start, places = self._kept.start, []
        for width, activation in zip(self.plan.chain.widths[1:], self.plan.chain.activations, strict=False):
            size = width * self.plan.block_rows
            kept = start + size * keeps_derivative(activation)
            places.append((Tile(start, self._kept.stride), Tile(kept, self._kept.stride)))
            start = kept + size
        return places

    def forward(self, block: Value) -> None:
        """Compute one block's hidden activations and outputs."""
        rows, hidden, source = self.plan.block_rows, self._hidden(), self._inputs[block]
        # A single output is summed as the last hidden units appear: on its own, it would wait on each addition.
        sums_early = bool(hidden) and self.plan.chain.widths[-1] == 1
        last_weights, last_bias = self.layers[-1]
        output = Variable(last_bias.load().broadcast(rows))
        for index, (values, kept) in enumerate(hidden):
            activation = self.plan.chain.activations[index]
            for unit, total in self._affine(index, source):
                value, for_pull_back = activate(activation, total)
                (values[block] + unit * rows).store(value)
                if keeps_derivative(activation):
                    (kept[block] + unit * rows).store(for_pull_back)
                if sums_early and index == len(hidden) - 1:
                    output.value = value.fma((last_weights + unit).load().broadcast(rows), output.value)
            source = values[block]
        for unit, total in [(0, output.value)] if sums_early else self._affine(-1, source):
            (self.outputs[block] + unit * rows).store(total)

    def _affine(self, index: int, source: Pointer) -> Iterator[tuple[Index, Value]]:
        (weights, bias), shape = self.layers[index], self.plan.chain.shapes[index]
        return weighted_sums(self.code, self.plan, source, shape, lambda i, j: weights + i * shape[1] + j, bias)

    def start_gradients(self, gradients: Layers) -> None:
        for (weights, bias), sums, (inputs, outputs) in zip(
            gradients, self._bias_sums, self.plan.chain.shapes, strict=True
        ):
            weights.clear(inputs * outputs)
            bias.clear(outputs)
            sums.clear(outputs * self.plan.unit.lanes)

    def backward(self, blocks: Value, gradients: Layers) -> None:
        """Add the tile's share to the gradients, given the outputs' cotangents in `outputs`."""
        code, plan, hidden = self.code, self.plan, self._hidden()
        with code.loop(0, blocks) as block, code.loop(0, plan.chain.widths[-1]) as unit:
            self._add_to_bias(-1, unit, (self.outputs[block] + unit * plan.block_rows).load(plan.block_rows))
        for index, shape in reversed(list(enumerate(plan.chain.shapes))):
            inputs = hidden[index - 1][0] if index else self._inputs
            add_weight_gradient(code, plan, gradients[index][0], shape, inputs, self._cotangents[index], blocks)
            if index:
                with code.loop(0, blocks) as block:
                    self._propagate(index, block, hidden[index - 1][1][block])

    def _propagate(self, index: int, block: Value, kept: Pointer) -> None:
        """From the cotangents of a layer's sums to those of the layer before."""
        plan, rows = self.plan, self.plan.block_rows
        weights, (inputs, outputs) = self.layers[index][0], plan.chain.shapes[index]
        source, destination = self._cotangents[index][block], self._cotangents[index - 1][block]
        for unit, total in weighted_sums(
            self.code, plan, source, (outputs, inputs), lambda j, i: weights + j + i * outputs
        ):
            cotangent = pull_back(plan.chain.activations[index - 1], (kept + unit * rows).load(rows), total)
            (destination + unit * rows).store(cotangent)
            self._add_to_bias(index - 1, unit, cotangent)

    def _add_to_bias(self, index: int, unit: Index, cotangent: Value) -> None:
        lanes = self.plan.unit.lanes
        (self._bias_sums[index] + unit * lanes).add(cotangent.fold(lanes))

    def finish_gradients(self, gradients: Layers) -> None:
        lanes = self.plan.unit.lanes
        for (_, bias), sums, width in zip(gradients, self._bias_sums, self.plan.chain.widths[1:], strict=True):
            for first, count in self.code.steps(width, 4):
                add_totals(bias + first, {k: (sums + (first + k) * lanes).load(lanes) for k in range(count)})

    def poison(self) -> Value:
        """One lane: zero, or NaN if a weight is not finite. A saturating activation would otherwise hide it."""
        code, lanes = self.code, 4 * self.plan.unit.lanes
        total = Variable(code.zeros(lanes))
        for layer, (inputs, outputs) in zip(self.layers, self.plan.chain.shapes, strict=True):
            for array, size in zip(layer, (inputs * outputs, outputs), strict=True):
                step = min(lanes, 1 << (size.bit_length() - 1))
                with code.loop(0, size, step) as start:
                    values = (array + start.at_most(size - step)).load(step)
                    total.value = values.shuffle([lane % step for lane in range(lanes)]).fma(0.0, total.value)
        return total.value.fold(1)


def _from_block(start: Pointer, stride: int, first: Value) -> Tile:
    return Tile(start + first * stride, stride)
