"""Large problems go through the likelihood in chunks of rows, to the same values and derivatives."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.program import Batch, chunks
from bnnppl.program.numerics import COMPILE, run_once
from tests.problems import network, program_of, wave_data


def by_rows(program):
    def log_likelihood(weights, x):
        return (program.row_log_likelihood(weights, replace(program.data, x=x)) * program.data.mask).sum()

    return log_likelihood


def test_values_and_derivatives_with_padding_and_a_last_chunk_that_overlaps(monkeypatch):
    program, weights = program_of(network, *wave_data(75))
    monkeypatch.setattr("bnnppl.program.program.chunk_length", lambda graph, rows: 36)
    program = replace(program, fused=None, data=replace(program.data, packed=None))

    def derivatives(function):
        slope = jax.value_and_grad(function, (0, 1))
        return function(weights, x), jax.jvp(lambda w: slope(w, x), (weights,), (weights,))

    x = program.data.x
    ours, theirs = run_once(
        lambda: [
            derivatives(lambda w, x: program.log_likelihood(w, replace(program.data, x=x))),
            derivatives(by_rows(program)),
        ]
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), ours, theirs)


@pytest.mark.usefixtures("on_the_cpu")
def test_bytes_go_through_the_fused_kernel_in_chunks(monkeypatch):
    x = np.random.default_rng(0).integers(256, size=(300, 8, 8), dtype=np.uint8)
    program, weights = program_of(bp.nn.mlp(8, likelihood="categorical"), x, np.arange(300) % 3)
    monkeypatch.setattr("bnnppl.program.program.chunk_length", lambda graph, rows: 128)
    assert program.path(128) == "fused"
    ours = run_once(jax.value_and_grad(program.log_likelihood), weights)
    theirs = run_once(jax.value_and_grad(by_rows(program)), weights, program.data.x)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), ours, theirs)


def test_many_chunks_add_up_to_the_last_digit():
    terms = np.random.default_rng(0).random(200_000, np.float32)
    total = run_once(lambda terms: chunks.sum_in_chunks(lambda _, part, counted: part.sum(), 2, (), terms), terms)
    assert total == pytest.approx(terms.sum(dtype=float), rel=2e-7)


def test_only_large_problems_are_chunked_and_their_memory_is_bounded():
    program, weights = program_of(bp.nn.lenet(), np.zeros((20, 28, 28), np.uint8), np.arange(20) % 10)
    gradient = jax.jit(jax.grad(program.log_likelihood), compiler_options=COMPILE)

    def lowered(rows):
        x, y = jax.ShapeDtypeStruct((rows, 28, 28), np.uint8), jax.ShapeDtypeStruct((rows,), np.int32)
        return gradient.lower(weights, Batch(x, y))

    assert "stablehlo.while" not in lowered(128).as_text()
    assert lowered(60_000).compile().memory_analysis().temp_size_in_bytes < 100e6
