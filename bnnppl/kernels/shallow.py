"""A shorter backward pass for the commonest BNN: few inputs, one hidden layer and one output."""

from bnnppl.kernels.activations import pull_back
from bnnppl.kernels.network import Layers, Network, Scratch
from bnnppl.kernels.plan import Plan
from bnnppl.kernels.products import add_totals
from bnnppl.kernels.vector import Code, Pointer, Value, Variable


def _units_at_once(plan: Plan) -> int:
    """A unit needs a register for each input, its bias, its output weight and its cotangent."""
    return (plan.unit.registers - 3) // (plan.chain.widths[0] + 3)


class ShallowNetwork(Network):
    """All of a hidden unit's gradients are summed in registers in one sweep, and its cotangent is never stored.

    The cotangent is the unit's output weight times a term that varies by row, so that factor waits until the end.
    """

    @staticmethod
    def covers(plan: Plan) -> bool:
        return plan.chain.widths[2:] == (1,) and _units_at_once(plan) > 0

    def __init__(
        self, code: Code, plan: Plan, layers: Layers, x: Pointer, scratch: Scratch, tape: Pointer | None = None
    ) -> None:
        super().__init__(code, plan, layers, x, scratch, tape)
        self._sums_per_unit = plan.chain.widths[0] + 2
        self._totals = scratch.take(plan.chain.widths[1] * self._sums_per_unit)

    def start_gradients(self, gradients: Layers) -> None:
        self._totals.clear(self.plan.chain.widths[1] * self._sums_per_unit)
        gradients[1][1].clear(1)

    def backward(self, blocks: Value, gradients: Layers) -> None:
        code, plan, rows, lanes = self.code, self.plan, self.plan.block_rows, self.plan.unit.lanes
        (inputs, width, _), (activation,), ((values, kept),) = plan.chain.widths, plan.chain.activations, self._hidden()

        output_bias = Variable(code.zeros(rows))
        with code.loop(0, blocks) as block:
            output_bias.value += self.outputs[block].load(rows)
        gradients[1][1].add(output_bias.value.fold(1))

        for first, count in code.steps(width, _units_at_once(plan)):
            sums = [[Variable(code.zeros(lanes)) for _ in range(self._sums_per_unit)] for _ in range(count)]
            with code.loop(0, blocks) as block, code.loop(0, rows, lanes) as row:
                output_cotangent, cotangents = (self.outputs[block] + row).load(lanes), []
                for unit, (*_, bias, output_weight) in enumerate(sums):
                    offset = row + (first + unit) * rows
                    output_weight.value += output_cotangent * (values[block] + offset).load(lanes)
                    cotangents.append(pull_back(activation, (kept[block] + offset).load(lanes), output_cotangent))
                    bias.value += cotangents[-1]
                for column in range(inputs):
                    x = (self._inputs[block] + row + column * rows).load(lanes)
                    for unit_sums, cotangent in zip(sums, cotangents, strict=True):
                        unit_sums[column].value = x.fma(cotangent, unit_sums[column].value)
            vectors = [total.value for unit_sums in sums for total in unit_sums]
            add_totals(self._totals + first * self._sums_per_unit, dict(enumerate(vectors)))

    def finish_gradients(self, gradients: Layers) -> None:
        (weights, bias), (output_weights, _) = gradients
        inputs, width, _ = self.plan.chain.widths
        with self.code.loop(0, width) as unit:
            totals, factor = self._totals + unit * self._sums_per_unit, (self.layers[1][0] + unit).load()
            for column, destination in enumerate([*(weights + i * width for i in range(inputs)), bias]):
                (destination + unit).store((totals + column).load() * factor)
            (output_weights + unit).store((totals + (inputs + 1)).load())
