"""The likelihoods that the one-pass kernel evaluates, each for one block of rows.

Each replaces the network's outputs by the derivative of the weighted log-likelihood with respect to them, and adds the
log-likelihood to running sums, a sum per lane.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bnnppl.kernels import special
from bnnppl.kernels.vector import F64, I32, Code, Index, Pointer, Value, Variable

LIKELIHOODS = ("normal", "bernoulli", "categorical")


@dataclass(frozen=True)
class Block:
    """`rows` rows of `columns` outputs, with their targets and weights, in which columns lie `stride` apart."""

    rows: int
    columns: int
    outputs: Pointer
    targets: Pointer
    weights: Pointer
    stride: Value

    def output(self, column: Index) -> Pointer:
        return self.outputs + column * self.rows

    def observed(self, column: Value) -> tuple[Value, Value]:
        offset = column * self.stride
        return (self.targets + offset).load(self.rows), (self.weights + offset).load(self.rows)


Accumulate = Callable[[Index, Value], None]  # (output column, one term per row)


def normal(code: Code, block: Block, precision: Pointer, accumulate: Accumulate) -> None:
    """Terms -w (y - f)² / 2, still without the precision: their sums are its gradient."""
    with code.loop(0, block.columns) as column:
        target, weight = block.observed(column)
        residual = target - block.output(column).load(block.rows)
        weighted = weight * residual
        accumulate(column, weighted * residual * -0.5)
        block.output(column).store(weighted * (precision + column).load().broadcast(block.rows))


def bernoulli(code: Code, block: Block, accumulate: Accumulate) -> None:
    """Terms w (y f - softplus(f)), arranged so that neither they nor their derivatives cancel for large logits."""
    with code.loop(0, block.columns) as column:
        target, weight = block.observed(column)
        logit = block.output(column).load(block.rows)
        positive = logit > 0.0
        odds = special.exp(-abs(logit))  # of the less likely outcome
        unlikely = odds / (odds + 1.0)
        miss = target.replace(positive, target - 1.0)
        accumulate(column, weight * miss.fma(logit, -special.log1p(odds)))
        block.output(column).store(weight * (miss - unlikely.replace(positive, -unlikely)))


def categorical(code: Code, block: Block, accumulate: Accumulate) -> None:
    """Terms w (f[y] - logsumexp(f)). A label that names no class gives NaN, unless its weight is zero."""
    label, weight = block.targets.cast(I32).load(block.rows), block.weights.load(block.rows)

    def is_label(column: Value) -> Value:
        return label.compare("==", column.convert("trunc", I32).broadcast(block.rows))

    largest = Variable(weight.like(-math.inf))
    chosen = Variable(weight.replace(weight > 0.0, math.nan))
    with code.loop(0, block.columns) as column:
        logit = block.output(column).load(block.rows)
        largest.value = largest.value.at_least(logit)
        chosen.value = chosen.value.replace(is_label(column), logit)
    total = Variable(code.zeros(block.rows))
    with code.loop(0, block.columns) as column:
        odds = special.exp(block.output(column).load(block.rows) - largest.value)
        block.output(column).store(odds)
        total.value += odds
    accumulate(0, weight * (chosen.value - largest.value - special.log(total.value)))
    scale = -weight / total.value
    with code.loop(0, block.columns) as column:
        derivative = block.output(column).load(block.rows) * scale
        block.output(column).store(derivative.replace(is_label(column), derivative + weight))


def accumulator(sums: Pointer, lanes: int) -> Accumulate:
    """Adds terms to `lanes` float64 sums per column, so that rounding does not grow with the number of rows."""
    return lambda column, terms: (sums + column * lanes).add(terms.fold(lanes).convert("fpext", F64))
