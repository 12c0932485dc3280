"""A traced function as one flat list of JAX operations, any part of which can be inspected or run alone."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from bnnppl.program.numerics import run_once
from bnnppl.program.substitutes import fastest

type Atom = Any  # a `Var` or a `Literal`
type Sources = frozenset[str]

# The sources that carry rows, and the one that carries randomness. Every other source is named after a site.
X, Y, KEY = "<x>", "<y>", "<key>"
ROWS = frozenset({X, Y})

# Calls that only group operations. `custom_jvp_call` stays whole, so that activations keep their own derivatives.
_GROUPS = {"jit": "jaxpr", "closed_call": "call_jaxpr"}


class Graph:
    """`function(inputs)`, traced. `inputs` maps the name of each source to a pytree of arrays or shapes.

    `inputs` and `outputs` keep their pytree structure, with variables as leaves. Graphs that compute the same
    thing from the same constants are equal, so a graph can be a static argument of `jax.jit`.
    """

    def __init__(self, function: Callable[[dict[str, Any]], Any], inputs: Mapping[str, Any]) -> None:
        shapes, input_tree = jax.tree.flatten(jax.tree.map(_shape_of, dict(inputs)))
        traced, result = jax.make_jaxpr(function, return_shape=True)(jax.tree.unflatten(input_tree, shapes))
        self.findings: dict[str, Any] = {}  # for analyses of this graph to keep their results in
        stacks: list[JaxprEqn] = []
        while True:
            traced = jax.make_jaxpr(lambda *leaves, t=traced, s=stacks: _replay(t, leaves, s))(*shapes)
            self.inputs: dict[str, Any] = jax.tree.unflatten(input_tree, traced.jaxpr.invars)
            self.outputs: Any = jax.tree.unflatten(jax.tree.structure(result), traced.jaxpr.outvars)
            self.constants = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
            self.operations: list[JaxprEqn] = _needed(traced.jaxpr.eqns, traced.jaxpr.outvars, ())
            named = {var: frozenset({name}) for name, tree in self.inputs.items() for var in jax.tree.leaves(tree)}
            self._sources = spread_sources(self.operations, named)
            if not (stacks := [op for op in self.operations if self._is_stack_of_layers(op)]):
                break

    def sources(self, atoms: Any) -> Sources:
        """The names of the inputs that a pytree of variables depends on."""
        return sources_of(jax.tree.leaves(atoms), self._sources)

    def bind(self, inputs: Mapping[str, Any]) -> dict[Var, Any]:
        """Values for some of the inputs, by variable: where `evaluate` starts from."""
        known: dict[Var, Any] = {}
        for name, tree in inputs.items():
            if variables := jax.tree.leaves(self.inputs.get(name)):
                known.update(zip(variables, jax.tree.leaves(tree), strict=True))
        return known

    def evaluate(self, wanted: Any, known: dict[Var, Any]) -> Any:
        """Run just the operations that lead from `known` to the pytree `wanted`, adding their results to `known`."""

        def read(atom: Atom) -> Any:
            if isinstance(atom, Literal):
                return atom.val
            return known[atom] if atom in known else self.constants[atom]

        for op in self.operations_between(known, wanted):
            results = run_operation(fastest(op), [read(atom) for atom in op.invars])
            for var, result in zip(op.outvars, results, strict=True):
                known.setdefault(var, result)  # one of several results may have been given
        return jax.tree.map(lambda atom: jnp.asarray(read(atom), atom.aval.dtype), wanted)

    def __call__(self, output: str, inputs: Mapping[str, Any]) -> Any:
        """One entry of a dict of outputs."""
        return self.evaluate(self.outputs[output], self.bind(inputs))

    def operations_between(self, given: Iterable[Var], wanted: Any) -> list[JaxprEqn]:
        """What `evaluate` would run."""
        return _needed(self.operations, jax.tree.leaves(wanted), given)

    def sources_given(self, atoms: Any, given: Iterable[Var]) -> Sources:
        """The inputs that `atoms` still depend on once the variables `given` are known."""
        leaves, given = jax.tree.leaves(atoms), set(given)
        read = [*leaves, *(atom for op in self.operations_between(given, leaves) for atom in op.invars)]
        return self.sources([a for a in read if isinstance(a, Var) and a not in given and a not in self.producer])

    def freeze(self, inputs: Mapping[str, Any]) -> None:
        """Turn some inputs into constants, computing once whatever depends on them alone."""
        frozen = frozenset(inputs)
        outputs = jax.tree.leaves(self.outputs)
        read = [*outputs, *(a for op in self.operations if self.sources(op.invars) - frozen for a in op.invars)]
        edge = list(dict.fromkeys(a for a in read if isinstance(a, Var) and frozenset() < self.sources(a) <= frozen))
        if edge:
            values = run_once(lambda given: self.evaluate(edge, self.bind(given)), dict(inputs))
            self.constants.update(zip(edge, values, strict=True))
        self.operations = _needed(self.operations, outputs, edge)
        self.inputs = {name: tree for name, tree in self.inputs.items() if name not in frozen}

    @property
    def rows(self) -> int:
        """The number of rows in the input `X`."""
        return jax.tree.leaves(self.inputs[X])[0].aval.shape[0]

    @cached_property
    def producer(self) -> dict[Var, JaxprEqn]:
        return {var: op for op in self.operations for var in op.outvars}

    @cached_property
    def consumers(self) -> dict[Var, list[JaxprEqn]]:
        found = defaultdict(list)
        for op in self.operations:
            for atom in op.invars:
                if isinstance(atom, Var):
                    found[atom].append(op)
        return found

    @cached_property
    def fingerprint(self) -> str:
        return self._digest(self.outputs)

    def digest(self, output: str) -> str:
        """Of how one array among the outputs is computed. Unlike `fingerprint`, it is the same in every process."""
        return self._digest(self.outputs[output])

    def _digest(self, outputs: Any) -> str:
        digest = hashlib.blake2b(digest_size=16)
        numbers: dict[Var, int] = {}

        def describe(atoms: Iterable[Atom]) -> None:
            for atom in atoms:
                digest.update(str(atom.aval).encode())
                if isinstance(atom, Literal):
                    digest.update(np.asarray(atom.val, atom.aval.dtype).tobytes())
                    continue
                if atom in self.constants and atom not in numbers:
                    digest.update(_bytes_of(self.constants[atom]))
                digest.update(b"%d," % numbers.setdefault(atom, len(numbers)))

        digest.update(re.sub(r"0x[0-9a-f]+", "", f"{sorted(self.inputs)}{jax.tree.structure(outputs)}").encode())
        describe(jax.tree.leaves(self.inputs))
        for op in self.operations_between((), outputs):
            digest.update(re.sub(r"0x[0-9a-f]+", "", f"{op.primitive.name}{op.params}").encode())
            describe([*op.invars, *op.outvars])
        describe(jax.tree.leaves(outputs))
        return digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self.fingerprint == other.fingerprint

    def _is_stack_of_layers(self, op: JaxprEqn) -> bool:
        """A `scan` over weights applies different layers in turn; unrolled, they are found like any others."""
        if op.primitive.name != "scan" or not self.sources(op.invars) & ROWS:
            return False
        scanned = self.sources([a for a, sliced in zip(op.invars, _scanned_inputs(op), strict=True) if sliced])
        return bool(scanned) and not scanned & {*ROWS, KEY}


def run_operation(op: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    with op.ctx.manager:
        result = op.primitive.bind(*operands, **op.primitive.get_bind_params(op.params))
    return result if op.primitive.multiple_results else [result]


def sources_of(atoms: Iterable[Atom], sources: Mapping[Var, Sources]) -> Sources:
    return frozenset().union(*(sources.get(atom, ()) for atom in atoms if isinstance(atom, Var)))


def spread_sources(operations: Iterable[JaxprEqn], sources: dict[Var, Sources]) -> dict[Var, Sources]:
    """Extend `sources` to every result: each depends on whatever its operands depend on."""
    for op in operations:
        sources.update(dict.fromkeys(op.outvars, sources_of(op.invars, sources)))
    return sources


def carried_inputs(scan: JaxprEqn) -> slice:
    """Which operands of a `scan` are its carry. They come after the constants and before the scanned arrays."""
    body = scan.params["jaxpr"].jaxpr
    carried = sum(outer.aval.ndim == inner.aval.ndim for outer, inner in zip(scan.outvars, body.outvars, strict=True))
    end = len(scan.invars) - sum(_scanned_inputs(scan))
    return slice(end - carried, end)


def _scanned_inputs(scan: JaxprEqn) -> list[bool]:
    inner = scan.params["jaxpr"].jaxpr.invars
    return [outside.aval.ndim > inside.aval.ndim for outside, inside in zip(scan.invars, inner, strict=True)]


def _shape_of(value: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(value.shape, jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True))


def _bytes_of(value: Any) -> bytes:
    is_key = jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    with jax.ensure_compile_time_eval():
        return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()


def _needed(operations: Sequence[JaxprEqn], wanted: Iterable[Atom], known: Iterable[Var]) -> list[JaxprEqn]:
    given = set(known)
    missing = {atom for atom in wanted if isinstance(atom, Var)} - given
    kept = []
    for op in reversed(operations):
        if not missing.isdisjoint(op.outvars):
            kept.append(op)
            missing.update(atom for atom in op.invars if isinstance(atom, Var) and atom not in given)
    return kept[::-1]


def _replay(traced: Any, arguments: Sequence[Any], stacks: Sequence[JaxprEqn] = ()) -> list[Any]:
    """Run a closed jaxpr with its groups inlined and the scans in `stacks` unrolled."""
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(atoms: Iterable[Atom]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for op in _needed(jaxpr.eqns, jaxpr.outvars, ()):
        if op.primitive.name in _GROUPS:
            results = _replay(op.params[_GROUPS[op.primitive.name]], read(op.invars))
        elif any(op is stack for stack in stacks):
            results = _unroll(op, read(op.invars))
        else:
            results = run_operation(op, read(op.invars))
        known.update(zip(op.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _unroll(scan: JaxprEqn, operands: list[Any]) -> list[Any]:
    where = carried_inputs(scan)
    fixed, carry, scanned = operands[: where.start], operands[where], operands[where.stop :]
    direction = -1 if scan.params["reverse"] else 1
    collected = []
    for step in range(scan.params["length"])[::direction]:
        slices = [jax.lax.index_in_dim(jnp.asarray(array), step, keepdims=False) for array in scanned]
        results = _replay(scan.params["jaxpr"], [*fixed, *carry, *slices])
        carry = results[: len(carry)]
        collected.append(results[len(carry) :])
    return [*carry, *(jnp.stack(column) for column in zip(*collected[::direction], strict=True))]
