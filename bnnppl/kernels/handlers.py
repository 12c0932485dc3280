"""The three compiled calls: forward, backward, and both around a likelihood in one pass.

Every call's arguments start with the packed inputs and each layer's weights and bias, and its results with scratch
memory. Outputs, cotangents, targets and weights are (columns, rows), with the rows padded to whole blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from bnnppl.kernels import ffi, likelihoods
from bnnppl.kernels.network import Layers, Network, Scratch
from bnnppl.kernels.plan import Plan
from bnnppl.kernels.shallow import ShallowNetwork
from bnnppl.kernels.vector import F32, F64, Code, Pointer, Value, Variable


@dataclass(frozen=True)
class Handler:
    """An FFI target and the floats of scratch memory that it needs."""

    target: str
    scratch_size: int


class _Call:
    """The buffers of a running call. `rest` is the position of the first argument after the layers."""

    def __init__(self, code: Code, plan: Plan, arguments: ffi.Buffers, results: ffi.Buffers) -> None:
        self.code, self.plan, self.arguments, self.results = code, plan, arguments, results
        self.scratch = Scratch(results.data(0))
        self.rest = 1 + 2 * len(plan.chain.shapes)
        self.x_rows = arguments.dimension(0, 0)

    def layers(self, buffers: ffi.Buffers, first: int) -> Layers:
        return [(buffers.data(k), buffers.data(k + 1)) for k in range(first, first + self.rest - 1, 2)]

    def network(self, tape: Pointer | None = None) -> Network:
        x, layers = self.arguments.data(0), self.layers(self.arguments, 1)
        kind = ShallowNetwork if ShallowNetwork.covers(self.plan) else Network
        return kind(self.code, self.plan, layers, x, self.scratch, tape)


def _compile(name: str, plan: Plan, write: Callable[[_Call], None]) -> Handler:
    calls = []

    def write_call(code: Code, arguments: ffi.Buffers, results: ffi.Buffers) -> None:
        calls.append(_Call(code, plan, arguments, results))
        write(calls[0])

    return Handler(ffi.register(name, write_call), calls[0].scratch.size)


@cache
def forward(plan: Plan, taped: bool) -> Handler:
    """(x, *layers) -> (scratch, outputs, tape)."""

    def write(call: _Call) -> None:
        code, rows = call.code, plan.block_rows
        network = call.network(call.results.data(2) if taped else None)
        outputs, stride = call.results.data(1), call.results.dimension(1, 1)
        poison = network.poison().shuffle([0] * rows)
        for first, count in network.tiles(stride // rows, call.x_rows):
            with code.loop(0, count) as block:
                network.forward(block)
                with code.loop(0, plan.chain.widths[-1]) as column:
                    values = (network.outputs[block] + column * rows).load(rows)
                    (outputs + column * stride + (first + block) * rows).store(values + poison)

    return _compile("forward", plan, write)


@cache
def backward(plan: Plan, taped: bool) -> Handler:
    """(x, *layers, cotangents, tape) -> (scratch, *gradients). Without a tape it repeats the forward pass."""

    def write(call: _Call) -> None:
        code, rows, columns = call.code, plan.block_rows, plan.chain.widths[-1]
        network = call.network(call.arguments.data(call.rest + 1) if taped else None)
        cotangents, stride = call.arguments.data(call.rest), call.arguments.dimension(call.rest, 1)
        gradients = call.layers(call.results, 1)
        network.start_gradients(gradients)
        for first, count in network.tiles(_live_blocks(code, plan, cotangents, columns, stride), call.x_rows):
            with code.loop(0, count) as block:
                if not taped:
                    network.forward(block)
                with code.loop(0, columns) as column:
                    values = (cotangents + column * stride + (first + block) * rows).load(rows)
                    (network.outputs[block] + column * rows).store(values)
            network.backward(count, gradients)
        network.finish_gradients(gradients)

    return _compile("backward", plan, write)


@cache
def one_pass(plan: Plan, likelihood: str) -> Handler:
    """(x, *layers, targets, weights, [precision]) -> (scratch, value, *gradients, [precision's gradient]).

    The precision belongs to "normal" alone. Called with only the first two results, it skips the backward pass.
    """

    def write(call: _Call) -> None:
        code, rows, lanes, columns = call.code, plan.block_rows, plan.unit.lanes, plan.chain.widths[-1]
        network = call.network()
        targets, weights = call.arguments.data(call.rest), call.arguments.data(call.rest + 1)
        stride = call.arguments.dimension(call.rest, 1)
        sums = call.scratch.take(2 * lanes * columns).cast(F64)
        sums.clear(2 * lanes * columns)
        accumulate = likelihoods.accumulator(sums, lanes)
        differentiates = call.results.count() > 2

        with code.when(differentiates):
            network.start_gradients(call.layers(call.results, 2))
        blocks = _live_blocks(code, plan, weights, 1 if likelihood == "categorical" else columns, stride)
        for first, count in network.tiles(blocks, call.x_rows):
            with code.loop(0, count) as block:
                network.forward(block)
                row = (first + block) * rows
                data = likelihoods.Block(rows, columns, network.outputs[block], targets + row, weights + row, stride)
                if likelihood == "normal":
                    likelihoods.normal(code, data, call.arguments.data(call.rest + 2), accumulate)
                elif likelihood == "bernoulli":
                    likelihoods.bernoulli(code, data, accumulate)
                else:
                    likelihoods.categorical(code, data, accumulate)
            with code.when(differentiates):
                network.backward(count, call.layers(call.results, 2))
        with code.when(differentiates):
            network.finish_gradients(call.layers(call.results, 2))

        value = Variable(network.poison().convert("fpext", F64))
        with code.loop(0, columns) as column:
            total = (sums + column * lanes).load(lanes).fold(1)
            if likelihood == "normal":
                with code.when(differentiates):
                    (call.results.data(call.rest + 1) + column).store(total.convert("fptrunc", F32))
                total *= (call.arguments.data(call.rest + 2) + column).load(1).convert("fpext", F64)
            value.value += total
        call.results.data(1).store(value.value.convert("fptrunc", F32))

    return _compile(likelihood, plan, write)


def _live_blocks(code: Code, plan: Plan, array: Pointer, columns: int, stride: Value) -> Value:
    """The number of blocks, at least one, before the trailing zeros of a (columns, rows) array."""
    rows, live = plan.block_rows, Variable(code.index(0))
    blocks = stride // rows
    with code.loop(0, blocks) as skipped, code.when(live.value < 1), code.loop(0, columns) as column:
        values = (array + column * stride + (blocks - skipped - 1) * rows).load(rows)
        live.value = (blocks - skipped).replace(values.compare("==", 0.0).all(), live.value)
    return live.value.at_least(1)
