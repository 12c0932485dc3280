"""Networks for images: their layers against torch's, their handling of bytes, and every method on one."""

import tracemalloc
from dataclasses import fields, replace

import jax
import numpy as np
import pytest
import torch
from numpyro import handlers
from torch.nn import functional

import bnnppl as bp
from bnnppl.methods import METHODS
from bnnppl.program.numerics import run_once
from tests.problems import program_of

RNG = np.random.default_rng(0)
MAPS = RNG.normal(1, 2, (3, 7, 6, 4)).astype(np.float32)


def bars(rows, size=8, seed=0):
    """Noisy images in bytes, with a horizontal bar (class 0) or a vertical one (class 1)."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(100, size=(rows, size, size), dtype=np.uint8), np.arange(rows) % 2
    x[np.arange(rows), rng.integers(size, size=rows)] += 150
    x[y == 1] = x[y == 1].swapaxes(1, 2)
    return x, y


def run(layer, x):
    """The layer's output and the values that it sampled, channels first, as torch tensors."""

    def sample():
        with handlers.trace() as trace, handlers.seed(rng_seed=0):
            return layer(x), {name: site["value"] for name, site in trace.items()}

    output, values = jax.tree.map(torch.tensor, run_once(sample))
    return output.movedim(-1, 1), values


def first(x):
    return torch.tensor(x).movedim(-1, 1)


def test_conv():
    output, sites = run(lambda x: bp.nn.conv("c", x, 6, (3, 2), stride=2, padding=(1, 0), dilation=2, groups=2), MAPS)
    weight = sites["c_weight"].permute(3, 2, 0, 1)
    torch.testing.assert_close(output, functional.conv2d(first(MAPS), weight, sites["c_bias"], 2, (1, 0), 2, 2))
    output, sites = run(lambda x: bp.nn.conv("c", x, 2, bias_prior=None), MAPS[:, 0])
    weight = sites["c_weight"].permute(2, 1, 0)
    torch.testing.assert_close(output, functional.conv1d(first(MAPS[:, 0]), weight, padding="same"))


def test_pooling():
    torch.testing.assert_close(run(bp.nn.max_pool, MAPS)[0], functional.max_pool2d(first(MAPS), 2))
    torch.testing.assert_close(
        run(lambda x: bp.nn.avg_pool(x, 3, 2), MAPS)[0], functional.avg_pool2d(first(MAPS), 3, 2)
    )
    torch.testing.assert_close(run(bp.nn.global_avg_pool, MAPS)[0], first(MAPS).mean((2, 3)))


def test_norms():
    output, sites = run(lambda x: bp.nn.group_norm("n", x, 2), MAPS)
    torch.testing.assert_close(output, functional.group_norm(first(MAPS), 2, 1 + sites["n_gain"], sites["n_offset"]))
    output, sites = run(lambda x: bp.nn.layer_norm("n", x), MAPS)
    expected = functional.layer_norm(torch.tensor(MAPS), [4], 1 + sites["n_gain"], sites["n_offset"])
    torch.testing.assert_close(output, expected.movedim(-1, 1))
    output, sites = run(lambda x: bp.nn.filter_response_norm("n", x), MAPS)
    unit = torch.tensor(MAPS / np.sqrt((MAPS**2).mean((1, 2), keepdims=True)))
    expected = torch.maximum((1 + sites["n_gain"]) * unit + sites["n_offset"], sites["n_threshold"])
    torch.testing.assert_close(output, expected.movedim(-1, 1))


@pytest.mark.parametrize(
    ("model", "shape", "weights"),
    [
        (bp.nn.lenet(classes=10), (28, 28), 61_706),
        (bp.nn.resnet(classes=10, norm="group"), (32, 32, 3), 269_722),  # as with the batch norm of He et al.
    ],
)
def test_published_sizes(model, shape, weights):
    def sites():
        trace = handlers.trace(handlers.seed(model, 0)).get_trace(np.zeros((2, *shape)))
        return [site["value"] for name, site in trace.items() if name not in ("y", "rows")]

    assert sum(site.size for site in jax.eval_shape(sites)) == weights


@pytest.mark.parametrize("norm", ["group", "filter-response", None])
def test_a_resnet_has_separable_rows_and_plain_layers(norm):
    model = bp.nn.resnet(6, (2, 4), prior=bp.priors.LearnedScale(), likelihood="normal", norm=norm)
    program, _ = program_of(model, MAPS[..., :3], np.arange(3.0))
    assert program.model.coupling is None
    shapes = [(3, 3, 3, 2), (3, 3, 2, 2), (3, 3, 2, 2), (3, 3, 2, 4), (3, 3, 4, 4), (4, 1)]
    assert [layer.shape for layer in program.layers if layer.replaceable] == shapes


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bp.nn.resnet(10), "8, 14, 20"),
        (lambda: bp.nn.resnet(norm="instance"), "Unknown norm"),
        (lambda: bp.nn.lenet(prior=[bp.priors.Normal()]), "1 priors for 5 layers"),
        (lambda: bp.fit(bp.nn.lenet(), np.ones((4, 784)), [0, 1, 0, 1]), "Reshape"),
        (lambda: bp.fit(bp.nn.lenet(), np.ones((4, 3, 8, 8)), [0, 1, 0, 1]), "moveaxis"),
        (lambda: bp.fit(bp.nn.lenet(), np.ones((4, 3, 3)), [0, 1, 0, 1]), "too large"),
        (lambda: run(lambda x: bp.nn.conv("c", x, 4, 9, padding="valid"), MAPS), "too large"),
        (lambda: run(lambda x: bp.nn.conv("c", x, 4, groups=3), MAPS), "must divide"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((bp.ModelError, bp.DataError), match=message):
        make()


@pytest.mark.parametrize(
    ("model", "axes"), [(bp.nn.lenet(2, ()), (0, 1, 2)), (bp.nn.mlp(4, likelihood="bernoulli"), 0)]
)
def test_bytes_give_what_standardised_floats_give(model, axes):
    x, y = RNG.integers([256, 50, 3], size=(20, 6, 6, 3)).astype(np.uint8), np.arange(20) % 2
    program, weights = program_of(model, x, y)
    plain, _ = program_of(replace(model, standardize=False), (x - x.mean(axes)) / x.std(axes), y)
    assert program.data.x.dtype == np.uint8
    assert program.data.packed is None
    densities = run_once(lambda *programs: [p.log_density(weights) for p in programs], program, plain)
    np.testing.assert_allclose(*densities, rtol=1e-5)


def test_a_fit_never_copies_bytes_into_floats():
    x, y = bars(10_000, size=64)
    tracemalloc.start()
    posterior = bp.fit(bp.nn.lenet((1, 1), (), size=1), x, y, bp.MeanField(steps=2, draws=1), progress=False)
    posterior.diagnose()
    assert posterior.predict(x).probs.shape == (len(x), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


# PBP is for dense networks alone. The three quick ones cover full batches, minibatches and replaced layers.
QUICK = ("nuts", "sghmc", "mean-field")
NAMES = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in METHODS if name != "pbp"]


@pytest.mark.parametrize("name", NAMES)
def test_every_method_runs_on_a_small_network(name):
    brief = {"chains": 1, "warmup": 400 if "sg" in name else 100, "draws": 30, "steps": 400}
    method = METHODS[name](**{field.name: brief[field.name] for field in fields(METHODS[name]) if field.name in brief})
    posterior = bp.fit(bp.nn.lenet((2, 4), (), size=3), *bars(64, size=4), method, progress=False)
    x, y = bars(100, size=4, seed=1)
    assert (posterior.predict(x).probs.argmax(1) == y).mean() > 0.8
