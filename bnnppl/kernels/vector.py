"""A small language of vectors, pointers and loops, which writes LLVM IR as Python runs it.

A Python loop unrolls, and `Code.loop` loops at run time. A vector may have any number of lanes: LLVM spreads a wide one
over several registers and interleaves their instructions, which hides latency. No operation assumes finite values.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import ir

F32, F64, I32, I64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector, of floats or of signed integers. Python numbers mix in as constants."""

    code: Code
    raw: Any

    @property
    def lanes(self) -> int:
        return self.raw.type.count

    @property
    def element(self) -> ir.Type:
        return getattr(self.raw.type, "element", self.raw.type)

    def like(self, other: Operand) -> Value:
        """`other` with this value's type."""
        return other if isinstance(other, Value) else self.code.constant(other, self.raw.type)

    def apply(self, instruction: str, other: Operand) -> Value:
        """The result of a binary instruction, by its name in `llvmlite.ir.IRBuilder`."""
        return Value(self.code, getattr(self.code.builder, instruction)(self.raw, self.like(other).raw))

    def _arithmetic(self, instruction: str, other: Operand) -> Value:
        return self.apply(instruction if isinstance(self.element, ir.IntType) else "f" + instruction, other)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("fdiv", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Value:
        return self.apply("sdiv", other)

    def __neg__(self) -> Value:
        return Value(self.code, self.code.builder.fneg(self.raw))

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def compare(self, relation: str, other: Operand) -> Value:
        """Where "<", "==" or the like holds. No relation holds with NaN."""
        builder = self.code.builder
        compare = builder.icmp_signed if isinstance(self.element, ir.IntType) else builder.fcmp_ordered
        return Value(self.code, compare(relation, self.raw, self.like(other).raw))

    def __lt__(self, other: Operand) -> Value:
        return self.compare("<", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare(">", other)

    def all(self) -> Value:
        """Whether a comparison holds in every lane."""
        return self.code.call(f"llvm.vector.reduce.and.v{self.lanes}i1", self.element, [self.raw])

    def replace(self, where: Value, other: Operand) -> Value:
        """This value, with `other` in the lanes that `where` marks."""
        return Value(self.code, self.code.builder.select(where.raw, self.like(other).raw, self.raw))

    def at_least(self, bound: Operand) -> Value:
        """The maximum with `bound`. NaN stays NaN."""
        return self.replace(self < bound, bound)

    def at_most(self, bound: Operand) -> Value:
        """The minimum with `bound`. NaN stays NaN."""
        return self.replace(self > bound, bound)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """self * factor + addend, rounded once."""
        return self.intrinsic("fmuladd", factor, addend)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """An elementwise LLVM intrinsic whose operands and result all have this vector's type."""
        operands = [self.raw, *(self.like(other).raw for other in others)]
        suffix = f"v{self.lanes}{self.element.intrinsic_name}"
        return self.code.call(f"llvm.{name}.{suffix}", self.raw.type, operands)

    def convert(self, instruction: str, element: ir.Type) -> Value:
        """The lanes as another type, through "bitcast", "fpext" or the like."""
        to = ir.VectorType(element, self.lanes) if isinstance(self.raw.type, ir.VectorType) else element
        return Value(self.code, getattr(self.code.builder, instruction)(self.raw, to))

    def broadcast(self, lanes: int) -> Value:
        """A scalar, repeated."""
        single = self.code.builder.insert_element(ir.VectorType(self.raw.type, 1)(None), self.raw, I32(0))
        return Value(self.code, self.code.builder.shuffle_vector(single, single, _mask((0,) * lanes)))

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this vector followed by `other`."""
        mask = _mask(tuple(lanes))
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, (other or self).raw, mask))

    def split(self, lanes: int) -> list[Value]:
        """Consecutive vectors of `lanes` lanes."""
        return [self.shuffle(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def fold(self, lanes: int) -> Value:
        """The sum of `split(lanes)`, added pairwise. The number of parts is a power of two."""
        if self.lanes == lanes:
            return self
        low, high = self.split(self.lanes // 2)
        return (low + high).fold(lanes)


Operand = Value | float
Index = Value | int


@cache
def _mask(lanes: tuple[int, ...]) -> ir.Constant:
    return ir.VectorType(I32, len(lanes))(list(lanes))


def concatenate(parts: Sequence[Value]) -> Value:
    """One vector from equal parts, whose number is a power of two."""
    if len(parts) == 1:
        return parts[0]
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address of elements of one type. It need not be aligned to a vector."""

    code: Code
    raw: Any

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        index = offset.raw if isinstance(offset, Value) else I64(offset)
        return Pointer(self.code, self.code.builder.gep(self.raw, [index]))

    def cast(self, element: ir.Type) -> Pointer:
        return Pointer(self.code, self.code.builder.bitcast(self.raw, element.as_pointer()))

    def load(self, lanes: int | None = None) -> Value:
        """One scalar, or a vector of `lanes` consecutive elements."""
        source = self if lanes is None else self.cast(ir.VectorType(self.raw.type.pointee, lanes))
        return Value(self.code, self.code.builder.load(source.raw, align=4))

    def store(self, value: Value) -> None:
        self.code.builder.store(value.raw, self.cast(value.raw.type).raw, align=4)

    def add(self, vector: Value) -> None:
        """Add a vector to the one in memory."""
        self.store(self.load(vector.lanes) + vector)

    def clear(self, count: int) -> None:
        """Set `count` 32-bit elements to zero."""
        byte, flag = ir.IntType(8), ir.IntType(1)
        memset = self.code.builder.module.declare_intrinsic("llvm.memset", [byte.as_pointer(), I64])
        self.code.builder.call(memset, [self.cast(byte).raw, byte(0), I64(4 * count), flag(0)])


class Variable:
    """A value that changes at run time. It lives in registers."""

    def __init__(self, initial: Value) -> None:
        self._code = initial.code
        self._slot = self._code.preamble.alloca(initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.raw, self._slot)


class Code:
    """The body of a function, as it is being written."""

    def __init__(self, function: ir.Function) -> None:
        self.preamble = ir.IRBuilder(function.append_basic_block())  # constants and variables
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.preamble.position_before(self.preamble.branch(self.builder.block))
        self._constants: dict[tuple[str, str], Value] = {}

    def constant(self, number: float, kind: ir.Type) -> Value:
        if not isinstance(kind, ir.VectorType):
            return Value(self, kind(number))
        key = (repr(number), str(kind))
        if key not in self._constants:
            body, self.builder = self.builder, self.preamble
            self._constants[key] = self.constant(number, kind.element).broadcast(kind.count)
            self.builder = body
        return self._constants[key]

    def index(self, number: Index) -> Value:
        return number if isinstance(number, Value) else self.constant(number, I64)

    def zeros(self, lanes: int, element: ir.Type = F32) -> Value:
        return Value(self, ir.VectorType(element, lanes)(None))

    def call(self, name: str, result: ir.Type, operands: Sequence[Any]) -> Value:
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [operand.type for operand in operands]), name)
        return Value(self, self.builder.call(module.globals[name], operands))

    def when(self, condition: Value) -> Any:
        """A context whose code runs only if the scalar `condition` holds."""
        return self.builder.if_then(condition.raw)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Value]:
        """A context whose code runs for each index in `range(start, stop, step)`, which must not be empty."""
        builder, before = self.builder, self.builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = Value(self, builder.phi(I64))
        index.raw.add_incoming(self.index(start).raw, before)
        yield index
        following = index + step
        index.raw.add_incoming(following.raw, builder.block)
        after = builder.append_basic_block()
        builder.cbranch((following < stop).raw, body, after).set_metadata("llvm.loop", self._keep_rolled(body.name))
        builder.position_at_end(after)

    def steps(self, count: int, step: int) -> Iterator[tuple[Index, int]]:
        """Cover `range(count)` with (start, size) pieces: a run-time loop over the whole steps, then the rest."""
        whole = count - count % step
        if whole > step:
            with self.loop(0, whole, step) as start:
                yield start, step
        elif whole:
            yield 0, step
        if whole < count:
            yield whole, count - whole

    def _keep_rolled(self, name: str) -> ir.MDValue:
        """Loop metadata that stops LLVM from unrolling and vectorising, which cost time. It must refer to itself."""
        module = self.builder.module
        hints = [
            module.add_metadata(hint) for hint in (["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", I32(1)])
        ]
        node = module.add_metadata([name, *hints])
        node.operands = (node, *hints)
        return node
