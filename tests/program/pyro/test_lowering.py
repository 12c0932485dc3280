"""Pyro programs as users write them: what is honoured, what is refused, and what is left untouched."""

import copy
import inspect
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import numpyro
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints
from pyro.nn import PyroModule, PyroParam, PyroSample
from scipy import stats
from torch import nn

import bnnppl as bp
from bnnppl.program.numerics import run_once
from bnnppl.program.pyro import Lowered, is_pyro
from tests import problems
from tests.problems import linear_data, program_of, wave_data
from tests.program.pyro.programs import assert_likelihood_is_pyros, bayesian, network, observe, tensors, weight

X, Y = linear_data(40)


def log_likelihood(model, y=Y):
    program, weights = program_of(model, X, y)
    assert program.model.coupling is None
    return run_once(lambda program, weights: program.log_likelihood(weights), program, weights), weights


def test_twins_lower_to_the_same_likelihood_graph():
    x, y = wave_data()
    assert program_of(network, *tensors((x, y)))[0].model.probe == program_of(problems.network, x, y)[0].model.probe


def test_importing_bnnppl_imports_neither_torch_nor_pyro():
    code = "import sys, bnnppl.cli; bnnppl.fit; sys.exit('torch' in sys.modules or 'pyro' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_language_is_detected_through_wrappers_and_before_any_statement():
    def preparing(x, y=None, power=1):
        network(torch.sin(x) ** power, y)

    def reading_with_numpy(x, y=None):
        problems.network(np.sin(np.asarray(x)), y)

    x, y = X.astype(np.float32), Y.astype(np.float32)
    assert all(is_pyro(f, x, y) for f in (network, bp.standardized(network), partial(preparing, power=2)))
    assert not any(is_pyro(f, x, y) for f in (problems.network, reading_with_numpy, bp.nn.mlp().for_data(x, y)))


@pytest.mark.parametrize(
    ("outputs", "activation", "likelihood"),
    [
        (1, nn.Tanh(), lambda f: dist.Normal(f.squeeze(-1), pyro.sample("noise", dist.LogNormal(0.0, 1.0)))),
        (1, nn.ReLU(inplace=True), lambda f: dist.Bernoulli(logits=f[:, 0])),
        (3, nn.GELU(), lambda f: dist.Categorical(logits=f.log_softmax(-1))),
    ],
)
@pytest.mark.usefixtures("on_the_cpu")
def test_linear_layers_take_the_one_pass_kernel(outputs, activation, likelihood):
    net = bayesian(nn.Sequential(nn.Linear(3, 16), activation, nn.Linear(16, outputs)))

    def model(x, y=None):
        fn = likelihood(net(x))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", fn, obs=y)

    x, y = linear_data(600)
    program = assert_likelihood_is_pyros(model, x, (y > 0).astype(float))
    assert [(layer.shape, *layer.sites, *layer.bias_sites) for layer in program.layers] == [
        ((3, 16), "0.weight", "0.bias"),
        ((16, outputs), "2.weight", "2.bias"),
    ]
    assert program.path() == "fused"
    assert "targets" in program.data.packed


def subsampled(x, y=None):
    w = weight("w", 3)
    with pyro.plate("rows", len(x), subsample_size=8) as index:
        pyro.sample("y", dist.Normal(x[index] @ w, 0.5), obs=None if y is None else y[index])


def given_batches(x, y=None):
    f = x @ weight("w", 3)
    with pyro.plate("rows", 40, subsample=x):
        pyro.sample("y", dist.Normal(f, 0.5), obs=y)


def of_fixed_size(x, y=None):
    f = x @ weight("w", 3)
    with pyro.plate("rows", 40):
        pyro.sample("y", dist.Normal(f, 0.5), obs=y)


def with_a_column_of_outputs(x, y=None):
    observe(x @ weight("w", 3, 1), y)


def without_a_plate(x, y=None):
    pyro.sample("y", dist.Normal(x @ weight("w", 3), 0.5).to_event(1), obs=y)


@pytest.mark.parametrize("model", [subsampled, given_batches, of_fixed_size, with_a_column_of_outputs, without_a_plate])
def test_every_spelling_gives_the_likelihood_of_all_the_rows(model):
    ours, w = log_likelihood(model)
    assert ours == pytest.approx(stats.norm(X @ w, 0.5).logpdf(Y).sum(), rel=1e-5)


def test_masked_targets_may_be_missing():
    def model(x, y=None):
        f = x @ weight("w", 3)
        with pyro.poutine.mask(mask=True if y is None else ~y.isnan()):
            observe(f, y)

    ours, w = log_likelihood(model, np.where(np.arange(40) % 3, Y, np.nan))
    assert ours == pytest.approx(stats.norm(X @ w, 0.5).logpdf(Y)[np.arange(40) % 3 > 0].sum(), rel=1e-5)


def test_labels_outside_the_support_are_named():
    def model(x, y=None):
        pyro.sample("y", dist.Categorical(logits=x @ weight("w", 3, 2)), obs=y)

    with pytest.raises(bp.DataError, match="y holds 2"):
        program_of(model, X, 1 + (Y > 0))


def test_rows_that_affect_each_other_and_latents_per_row_are_found():
    norm = nn.BatchNorm1d(3, affine=False, track_running_stats=False)
    assert "other rows" in program_of(lambda x, y=None: observe(norm(x) @ weight("w", 3), y), X, Y)[0].model.coupling
    assert "'z'" in program_of(lambda x, y=None: observe(weight("z", len(x)), y), X, Y)[0].model.coupling


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda context, a: a.clone())
    backward = staticmethod(lambda context, gradient: 2 * gradient)


CALLS = iter(range(1, 10**6))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda h: h if h.sum() > 0 else -h, "needs the values .*`_local_scalar_dense`"),
        (lambda h: torch.tensor(h.detach().numpy()), "needs the values .*`numpy`"),
        (lambda h: h * h[h > 0].mean(), "needs the values .*`index`"),
        (lambda h: torch.special.bessel_j0(h), "`special_bessel_j0`"),
        (lambda h: nn.Dropout()(h), "random numbers.*`bernoulli_`"),
        (lambda h: nn.BatchNorm1d(3)(h), "Batch norm in training mode"),
        (lambda h: h @ torch.ones(5, 3), "fails in torch"),
    ],
)
def test_what_cannot_be_lowered_is_refused_with_the_users_line(step, message):
    with pytest.raises(bp.ModelError, match=f"{message} at {__file__}, line {inspect.getsourcelines(step)[1]}"):
        program_of(lambda x, y=None: observe(step(x * weight("w", 3)).sum(1), y), X, Y)


@pytest.mark.parametrize(
    ("step", "message"),
    [(lambda h: h * next(CALLS), "another log density of site 'y'"), (Doubled.apply, "another gradient for site 'w'")],
)
def test_a_recording_that_differs_from_torch_is_refused(step, message):
    with pytest.raises(bp.ModelError, match=message):
        program_of(lambda x, y=None: observe(step(x @ weight("w", 3)), y), X, Y)


class PartlyBayesian(PyroModule):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(3, 3).requires_grad_(False).eval()
        nn.init.eye_(self.frozen.weight)
        nn.init.zeros_(self.frozen.bias)
        self.plain = nn.Linear(1, 1)
        self.head = PyroModule[nn.Linear](2, 1, bias=False)
        self.head.scale = PyroSample(dist.LogNormal(0.0, 1.0))
        self.head.weight = PyroSample(lambda head: dist.Normal(0.0, head.scale).expand([1, 2]).to_event(2))
        self.noise = PyroParam(torch.tensor(3.0), constraints.positive)

    def forward(self, x, y=None):
        h = self.frozen(x)
        observe((self.head(h[:, :2]) + self.plain(h[:, 2:])).squeeze(-1), y, self.noise)


def test_parameters_are_fitted_while_the_module_and_pyro_stay_as_they_were():
    model, (x, y) = PartlyBayesian(), linear_data(300)
    with pyro.get_param_store().scope():
        pyro.param("noise", torch.tensor(9.0))  # another model's
        before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
        posterior = bp.fit(model, *tensors((x, y + 2)), bp.MeanField(draws=50), progress=False)
        assert {name: value.item() for name, value in pyro.get_param_store().items()} == {"noise": 9.0}
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not model.frozen.weight.requires_grad
    assert torch.equal(torch.get_rng_state(), random_state)
    assert dist.is_validation_enabled()
    assert dist.Normal._validate_args

    assert set(posterior.params) == {"noise", "plain$$$weight", "plain$$$bias"}
    assert posterior.params["noise"] == pytest.approx(0.5, abs=0.06)
    assert posterior.params["plain$$$bias"] == pytest.approx(2, abs=0.1)
    for rows in (1, 333):
        np.testing.assert_allclose(posterior.predict(np.ones((rows, 3), int)).mean, 2.75, atol=0.2)

    model.frozen.bias += 1
    with pytest.raises(bp.ModelError, match="no longer computes"):
        posterior.predict(np.ones((5000, 3)))


def test_batch_norm_in_training_mode_is_refused_before_it_changes():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(bp.ModelError, match=r"Call `.eval\(\)`"):
        program_of(lambda x, y=None: observe(norm(x) @ weight("w", 3), y), X, Y)
    assert norm.num_batches_tracked == 0
    assert not norm.running_mean.any()


def test_params_start_from_the_store_or_else_from_the_seed():
    def model(x, y=None):
        noise = pyro.param("noise", torch.tensor(1.0), constraint=constraints.interval(0.0, 4.0))
        observe(x @ (weight("w", 3) + pyro.param("offset", lambda: torch.randn(3))), y, noise)

    def start(seed):
        trace = numpyro.handlers.trace(numpyro.handlers.seed(Lowered(model, *data, seed), 0))
        return run_once(lambda: {name: site["value"] for name, site in trace.get_trace(*data).items()})

    data = X.astype(np.float32), Y.astype(np.float32)
    with pyro.get_param_store().scope():
        pyro.param("noise", torch.tensor(3.0), constraint=constraints.interval(0.0, 4.0))
        first, again, other = start(0), start(0), start(1)
    assert first["noise"] == pytest.approx(3)
    assert (first["offset"] == again["offset"]).all()
    assert (first["offset"] != other["offset"]).all()


def test_double_precision_on_either_side():
    layer = bayesian(nn.Linear(3, 1, bias=False))
    doubled = nn.Linear(3, 3).double().requires_grad_(False)
    single, weights = program_of(lambda x, y=None: observe(layer(x)[:, 0], y), X, Y, "float64")
    with single.model.numerics.applied():
        ours = jax.jit(lambda program: program.log_likelihood(weights))(single)
    assert float(ours) == pytest.approx(stats.norm(X @ weights, 0.5).logpdf(Y).sum(), rel=1e-12)

    ours, w = log_likelihood(lambda x, y=None: observe(doubled(x) @ weight("w", 3), y))
    assert ours == pytest.approx(stats.norm(doubled(torch.tensor(X)).numpy() @ w, 0.5).logpdf(Y).sum(), rel=1e-5)


def test_samples_go_back_into_pyros_predictive():
    x, y = wave_data()
    posterior = bp.fit(network, x, y, bp.MeanField(draws=20), progress=False)
    samples = {name: torch.tensor(draws).flatten(0, 1) for name, draws in posterior.samples.items()}
    theirs = pyro.infer.Predictive(network, samples)(tensors(x[:5]))["f"]
    np.testing.assert_allclose(posterior.predict(x[:5]).sites["f"][0], theirs.squeeze(), atol=1e-5)
