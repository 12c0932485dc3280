"""The normal generator against Philox's published vectors, NumPy in float64, and the normal distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bnnppl.kernels import host, normal

pytestmark = pytest.mark.usefixtures("on_the_cpu")
needs_kernel = pytest.mark.skipif(host.vector_unit() is None, reason="no supported vector unit")


def philox(counter, key):
    a, b, c, d = (np.asarray(word, np.uint64) for word in counter)
    for turn in range(10):
        (high_a, low_a), (high_c, low_c) = np.divmod(a * 0xD2511F53, 2**32), np.divmod(c * 0xCD9E8D57, 2**32)
        first, second = (key[0] + turn * 0x9E3779B9) % 2**32, (key[1] + turn * 0xBB67AE85) % 2**32
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    return a, b, c, d


def box_muller(radial, angular):
    radius = np.sqrt(-2 * np.log((radial // 2 + 0.5) / 2**31))
    angle = (2 * angular).astype(np.uint32).view(np.int32) * np.pi / 2**32
    return radius * np.sin(angle), radius * np.cos(angle) * np.where(angular < 2**31, 1, -1)


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [  # from Random123's known-answer tests
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_reference_gives_the_published_words(counter, key, answer):
    assert list(philox(counter, key)) == answer


@needs_kernel
@pytest.mark.parametrize(("key", "streams"), [((0, 0), (0, 0)), ((0xA4093822, 0x299F31D0), (2**31 - 1, 7))])
def test_the_numbers_are_the_references(key, streams):
    words = philox((np.arange(32_000).reshape(-1, 32), 0, *streams), key)
    exact = np.stack([*box_muller(*words[:2]), *box_muller(*words[2:])], 1).ravel()[:127_995]
    found = normal(jax.random.wrap_key_data(np.array(key, np.uint32)), (5, 25_599), *streams)
    errors = np.abs(np.ravel(found) - exact)
    assert np.quantile(errors, 0.99) < 2e-6
    assert errors.max() < 1e-4  # near a radius of zero, where float32 spaces the uniform numbers widest


@pytest.mark.parametrize("has_unit", [pytest.param(True, marks=needs_kernel), False])
def test_keys_and_streams_give_independent_normal_numbers(has_unit, monkeypatch):
    if not has_unit:
        monkeypatch.setattr(host, "vector_unit", lambda: None)

    def draw(seed, first, second):
        return normal(jax.random.key(seed), (500_000,), first, second)

    numbers = np.asarray(jax.jit(jax.vmap(draw))(*np.eye(4, dtype=np.int32)[:3]), float)
    assert stats.kstest(numbers.ravel(), "norm").pvalue > 0.01
    assert np.sum(np.abs(numbers) > 3.5) == pytest.approx(numbers.size * 2 * stats.norm.sf(3.5), rel=0.1)
    related = np.vstack([numbers, np.roll(numbers[0], 1), np.roll(numbers[0], 32), np.roll(numbers[0], 64)])
    for power in (1, 2):
        np.testing.assert_allclose(np.corrcoef(related**power), np.eye(7), atol=0.006)


def test_in_float64_a_steps_numbers_are_not_those_of_a_key_split_from_its_own():
    with jax.enable_x64():
        key = jax.random.key(0)
        others = [jax.random.normal(part, (2000,)) for part in jax.random.split(jax.random.fold_in(key, 7))]
        numbers = np.stack([normal(key, (2000,), 7, dtype=jnp.float64), *others])
    np.testing.assert_allclose(np.corrcoef(numbers), np.eye(3), atol=0.1)


def test_any_shape_and_float64_work():
    key = jax.random.key(0)
    assert [normal(key, shape).shape for shape in [(), (0, 3)]] == [(), (0, 3)]
    with jax.enable_x64():
        assert normal(key, (3,), 1, dtype=jnp.float64).dtype == jnp.float64
        assert normal(key, (3,), jnp.int64(1)).dtype == jnp.float32
