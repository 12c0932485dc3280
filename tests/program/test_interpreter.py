"""The NumPy interpreter against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params

from bnnppl.program import numerics
from bnnppl.program.numerics import QUICK_COMPILE, run_once
from bnnppl.program.numpy_rules import RULES
from tests.compilations import compilations

RNG = np.random.default_rng(0)
EDGES = np.float32([-np.inf, -3e9, -2.5, -1, -0.3, 0, 1e-3, 0.5, 1, 7.5, 3e9, np.inf, np.nan])
WHOLE = np.int32([-7, -1, 0, 3, 8, 2])
CUBE = RNG.normal(size=(3, 4, 5)).astype(np.float32)
UNARY = "abs atan ceil cos cosh erf erf_inv erfc exp exp2 expm1 floor is_finite log log1p logistic neg rsqrt sign"
UNARY += " sin sinh sqrt square stop_gradient tan tanh"
BINARY = "add sub mul div rem pow max min eq ne lt le gt ge"


def elementwise(x, n, a):
    found = [getattr(lax, name)(x) for name in UNARY.split()]
    found += [getattr(lax, name)(x[:, None], x[None]) for name in BINARY.split()]
    found += [lax.lgamma(a**2), lax.digamma(a**2), lax.nextafter(a, -a), x**3, x**-2, x.astype(int), jnp.copy(x)]
    found += [
        jax.grad(lambda a: (jnp.tanh(a) * a).sum())(a),
        lax.clamp(-1.0, x, 2.0),
        jax.nn.relu(x),
        (x > 0).astype(int),
    ]
    return [*found, lax.div(n, 2), lax.rem(n, -3), n & 5, n | 5, n ^ 5, ~n, lax.shift_right_logical(n, 2)]


def shapes(x, n, a):
    return [
        [lax.pad(a, 9.0, [(1, -1, 0), (-2, 1, 2), (0, 2, 1)]), lax.pad(a[:0], 1.0, [(1, 2, 3)] * 3)],
        [lax.reshape(a, (6, 10), (2, 0, 1)), a[::-1, 1:4:2].T, lax.broadcast_in_dim(a[0], (4, 2, 5), (0, 2))],
        [
            lax.dynamic_slice(a, (n[4], n[2], n[5]), (2, 2, 2)),
            lax.broadcasted_iota(int, (2, 3), 1),
            jnp.tile(n, (2, 2)),
        ],
        [jnp.split(a, [1, 3], 2), jnp.unstack(a, axis=1), jnp.stack([a, -a], 2), jnp.concatenate([a, a[:, :1]], 1)],
        [a.sum((0, 2)), a.prod(1), a.max(0), x.min(), (a > 0).all(0), (a > 0).any(2), n.sum(), n.max()],
        [jnp.einsum("bij,bik->kbj", a, a[..., :2]), jnp.einsum("ijk,lkj->il", a, a.swapaxes(1, 2)), a[0, 0] @ a[1, 1]],
        [jnp.tensordot(x[2:5], x[5:9], 0), lax.select_n(n % 3, n, -n, 2 * n), jnp.where(a > 0, a, 2)],
    ]


def indexing(x, n, a):
    labels = jnp.arange(12).reshape(3, 4, 1) % 5
    return [
        [a[:, n], a[n, :, n[::-1]], a.at[n].get(mode="fill", fill_value=4.0), jnp.take_along_axis(a, labels, 2)],
        [a.at[:, n].add(1.0), a.at[n].multiply(2.0, mode="clip"), a.at[1:, n[2:5]].set(a[0, :3]), x.at[2:4].add(1)],
        jax.grad(lambda a: (jnp.take_along_axis(a, labels, 2) ** 2).sum())(a),
        jax.vmap(lambda row, start: lax.dynamic_slice(row, (start, 1), (2, 3)), (0, 0))(a, n[2:5]),
    ]


def drawing(x, n, a):
    key = jax.random.fold_in(jax.random.key(n[0]), n[3])
    seeds = jax.random.key_data(jax.random.split(key, 3))
    each = lax.map(lambda pair: jax.random.normal(jax.random.wrap_key_data(pair[0]), (2, 5)) @ pair[1].T, (seeds, a))
    return seeds, each, jax.random.bits(key, (3,))


CASES = [elementwise, shapes, indexing, drawing]


@pytest.mark.parametrize(("case", "x64"), [*((case, False) for case in CASES), (drawing, True)])
def test_it_gives_what_xla_gives(case, x64):
    with jax.enable_x64(x64):
        with compilations() as compiled:
            found = run_once(case, EDGES, WHOLE, CUBE)
        expected = jax.jit(case, compiler_options=QUICK_COMPILE)(EDGES, WHOLE, CUBE)
    assert compiled == []
    for number, (ours, theirs) in enumerate(zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)):
        tolerance = 2e-5 * (ours.dtype.kind == "f")
        np.testing.assert_allclose(
            ours, np.asarray(theirs), tolerance, tolerance / 10, err_msg=str(number), strict=True
        )


def test_every_rule_is_among_those_cases():
    def names(jaxpr):
        inner = (names(body) for op in jaxpr.eqns for body in jaxprs_in_params(op.params))
        return {op.primitive.name for op in jaxpr.eqns}.union(*inner)

    assert RULES.keys() <= set().union(*(names(jax.make_jaxpr(case)(EDGES, WHOLE, CUBE)) for case in CASES))


def test_other_operations_and_more_work_are_compiled(monkeypatch):
    with compilations() as compiled:
        np.testing.assert_array_equal(run_once(lambda n: lax.fori_loop(0, 3, jnp.add, n), WHOLE), WHOLE + 3)
        monkeypatch.setattr(numerics, "_MOST_INTERPRETED", len(WHOLE) - 1)
        np.testing.assert_array_equal(run_once(lambda n: -n, WHOLE), -WHOLE)
    assert len(compiled) == 2


def test_a_result_shares_no_memory_with_an_argument():
    assert not np.shares_memory(run_once(jnp.transpose, CUBE), CUBE)
