"""Pyro programs that tests share, and Pyro's own log density of any program."""

import jax
import numpy as np
import pyro
import pyro.distributions as dist
import torch

from bnnppl.program.numerics import run_once
from tests.problems import program_of


def weight(name, *shape, scale=1.0):
    return pyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))


def observe(f, y, noise=0.5):
    with pyro.plate("rows", len(f)):
        pyro.sample("y", dist.Normal(f, noise), obs=y)


def network(x, y=None, activation=torch.tanh):
    """The twin of `tests.problems.network`."""
    hidden = activation(x @ weight("w1", x.shape[1], 8) + weight("b1", 8))
    f = pyro.deterministic("f", hidden @ weight("w2", 8, scale=8**-0.5))
    observe(f, y, pyro.sample("noise", dist.HalfNormal(1.0)))


def bayesian(module, scale=0.3):
    """`module`, with a Normal prior in place of each parameter."""
    pyro.nn.module.to_pyro_module_(module)
    for layer in module.modules():
        for name, value in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, pyro.nn.PyroSample(dist.Normal(0.0, scale).expand(value.shape).to_event()))
    return module


def tensors(tree):
    return jax.tree.map(lambda a: torch.tensor(np.asarray(a, np.float32 if a.dtype.kind == "f" else None)), tree)


def pyro_terms(model, values, x, y):
    """Each sample site's log density by Pyro itself."""
    with pyro.get_param_store().scope():
        trace = pyro.poutine.trace(pyro.condition(model, values)).get_trace(*tensors((x, y)))
        trace = pyro.poutine.util.prune_subsample_sites(trace)
        trace.compute_log_prob()
    return {name: site["log_prob_sum"] for name, site in trace.nodes.items() if site["type"] == "sample"}


def assert_likelihood_is_pyros(model, x, y, tolerance=1e-4):
    """The log-likelihood of all the rows, and its gradient in every unconstrained site. Returns the program."""
    program, weights = program_of(model, x, y)
    (ours, gradient), values = run_once(
        lambda program, weights: (jax.value_and_grad(program.log_likelihood)(weights), program.constrain(weights)),
        program,
        weights,
    )
    values = {name: tensors(values[name]).requires_grad_() for name in program.sites}
    theirs = pyro_terms(model, values, x, y)["y"]
    np.testing.assert_allclose(ours, theirs.item(), rtol=tolerance)
    theirs.backward()
    for name, site in program.sites.items():
        if site.is_real:
            expected = values[name].grad.numpy().ravel()
            atol = 10 * tolerance * np.abs(expected).max() + 1e-5
            np.testing.assert_allclose(gradient[site.span], expected, atol=atol, err_msg=name)
    return program
