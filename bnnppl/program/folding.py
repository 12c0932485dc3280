"""Following a value through the per-unit scalings, offsets and rearrangements next to a product."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn, Var

from bnnppl.program.graph import ROWS, Atom, Graph, run_operation

_REARRANGEMENTS = {"reshape", "squeeze", "broadcast_in_dim", "transpose", "convert_element_type", "copy"}


class _Step(NamedTuple):
    op: JaxprEqn
    operand: Atom | None  # what the value is scaled or shifted by; None if it is only rearranged
    axis: int | None  # where the units lie in the result; None if there is just one


@dataclass(frozen=True, eq=False)
class Fold:
    """The steps between a product and `variable`, in the order in which they run."""

    variable: Var
    steps: tuple[_Step, ...] = ()
    axis: int | None = None  # where the units lie in `variable`

    @property
    def factors(self) -> list[Atom]:
        return [step.operand for step in self.steps if step.op.primitive.name in ("mul", "div")]

    @property
    def offsets(self) -> list[Atom]:
        return [step.operand for step in self.steps if step.op.primitive.name in ("add", "sub")]

    def affine(self, graph: Graph, known: dict[Var, Any]) -> tuple[jax.Array | None, jax.Array | None]:
        """The scale and offset per unit that the steps amount to; None where they leave the value alone."""
        scale = offset = None
        for op, operand, axis in self.steps:
            if operand is None:
                continue
            value = graph.evaluate(operand, known)
            value = value[tuple(slice(None) if i == axis else 0 for i in range(value.ndim))]
            if op.primitive.name in ("add", "sub"):
                value = value if op.primitive.name == "add" else -value
                offset = value if offset is None else offset + value
            else:
                value = value if op.primitive.name == "mul" else 1 / value
                scale = value if scale is None else scale * value
                offset = None if offset is None else offset * value
        return scale, offset

    def rearrange(self, value: jax.Array) -> jax.Array:
        for step in self.steps:
            if step.operand is None:
                (value,) = run_operation(step.op, [value])
        return value


def fold_after(graph: Graph, variable: Var, order: Sequence[int], units: int) -> Fold:
    """Go forward from a product's result for as long as nothing else needs the value on the way."""
    axis = _unit_axis(variable, order, units)
    if axis is None and units > 1:
        return Fold(variable)
    outputs = jax.tree.leaves(graph.outputs)
    steps = []
    while len(graph.consumers[variable]) == 1 and not any(variable is output for output in outputs):
        (op,) = graph.consumers[variable]
        if _only_rearranges(op):
            steps.append(_Step(op, None, axis := _moved_axis(op, axis)))
        elif (operand := _other_operand(graph, op, variable, axis, ("mul", "div", "add", "sub"))) is not None:
            steps.append(_Step(op, operand, axis))
        else:
            break
        (variable,) = op.outvars
    return Fold(variable, tuple(steps), axis)


def fold_before(graph: Graph, variable: Var, order: Sequence[int], units: int, taken: Sequence[Var]) -> Fold:
    """Go back from a product's input through scalings, but not into the layers that end at `taken`."""
    axis = _unit_axis(variable, order, units)
    steps: list[_Step] = []
    while (op := graph.producer.get(variable)) is not None and not any(variable is end for end in taken):
        earlier = next(atom for atom in op.invars if graph.sources(atom) & ROWS)
        if (operand := _other_operand(graph, op, earlier, axis, ("mul", "div"))) is None:
            break
        steps.insert(0, _Step(op, operand, axis))
        variable = earlier
    return Fold(variable, tuple(steps), axis)


def origin(graph: Graph, atom: Atom) -> Atom:
    """The variable that `atom` is a rearrangement of."""
    while isinstance(atom, Var) and atom in graph.producer and _only_rearranges(graph.producer[atom]):
        (atom,) = graph.producer[atom].invars
    return atom


def _unit_axis(variable: Var, order: Sequence[int], units: int) -> int | None:
    long_axes = [axis for axis in order if variable.aval.shape[axis] != 1]
    return long_axes[-1] if units > 1 and variable.aval.shape[long_axes[-1]] == units else None


def _only_rearranges(op: JaxprEqn) -> bool:
    """Whether `op` just permutes axes, or adds and drops ones of length one."""
    if op.primitive.name not in _REARRANGEMENTS or (op.primitive.name == "reshape" and op.params["dimensions"]):
        return False
    before, after = op.invars[0].aval, op.outvars[0].aval
    same_axes = [n for n in before.shape if n != 1] == [n for n in after.shape if n != 1]
    return before.dtype == after.dtype and (same_axes or op.primitive.name == "transpose")


def _moved_axis(op: JaxprEqn, axis: int | None) -> int | None:
    if axis is None:
        return None
    if op.primitive.name == "transpose":
        return op.params["permutation"].index(axis)
    before, after = ([i for i, n in enumerate(var.aval.shape) if n != 1] for var in (op.invars[0], op.outvars[0]))
    return after[before.index(axis)]


def _other_operand(graph: Graph, op: JaxprEqn, variable: Var, axis: int | None, kinds: Sequence[str]) -> Atom | None:
    """What `op` scales or shifts `variable` by, if that is the same for all rows and positions."""
    if op.primitive.name not in kinds or op.outvars[0].aval.shape != variable.aval.shape:
        return None
    first, second = op.invars
    if first is not variable and op.primitive.name in ("div", "sub"):
        return None
    operand = second if first is variable else first
    if graph.sources(operand) & ROWS or any(i != axis for i in _varying_axes(graph, operand)):
        return None
    return operand


def _varying_axes(graph: Graph, atom: Atom) -> list[int]:
    op = graph.producer.get(atom) if isinstance(atom, Var) else None
    if op is not None and op.primitive.name == "broadcast_in_dim":
        return [op.params["broadcast_dimensions"][axis] for axis in _varying_axes(graph, op.invars[0])]
    return [axis for axis, length in enumerate(atom.aval.shape) if length != 1]
