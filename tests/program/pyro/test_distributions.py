"""Pyro's priors, constraints and likelihoods, translated, against Pyro itself."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints, transforms

import bnnppl as bp
from bnnppl.program.numerics import run_once
from bnnppl.program.pyro.distributions import translate
from bnnppl.program.pyro.expression import evaluate
from bnnppl.program.pyro.recorder import Recorder
from tests.problems import program_of, wave_data
from tests.program.pyro.programs import assert_likelihood_is_pyros, observe, pyro_terms, tensors, weight

X, Y = wave_data(30)
A, B, C = torch.tensor([0.7, 1.6, 2.5]), torch.tensor([1.3, 0.6, 2.0]), torch.tensor([0.2, 0.5, 0.7])
TRIL = torch.tensor([[1.0, 0, 0], [0.5, 2, 0], [-0.3, 0.2, 0.7]])
TWO_PARAMETERS = (
    "Beta Cauchy Gamma GammaPoisson Gumbel InverseGamma Kumaraswamy Laplace LogNormal Logistic Normal Pareto "
    "SoftLaplace VonMises Weibull"
)
DISTRIBUTIONS = [
    *(getattr(dist, name)(A, B) for name in TWO_PARAMETERS.split()),
    *(getattr(dist, name)(A) for name in ("Chi2", "Dirichlet", "Exponential", "HalfCauchy", "HalfNormal", "Poisson")),
    *(
        family(**{kind: C})
        for family in (dist.Bernoulli, dist.Categorical, dist.Geometric)
        for kind in ("probs", "logits")
    ),
    *(family(7, **{kind: C}) for family in (dist.Binomial, dist.NegativeBinomial) for kind in ("probs", "logits")),
    dist.AsymmetricLaplace(A, B, C),
    dist.BetaBinomial(A, B, 5),
    dist.StudentT(A, B, C),
    dist.Uniform(-A, B),
    dist.MultivariateNormal(A, TRIL @ TRIL.T).expand([2]),
    dist.MultivariateStudentT(4.0, A, TRIL),
    dist.LowRankMultivariateNormal(A, TRIL[:, :2], B),
    dist.LKJCholesky(3, 2.0),
    dist.OrderedLogistic(B, A),
    dist.MixtureSameFamily(dist.Categorical(C), dist.Normal(A, B)).expand([4]),
    dist.MixtureSameFamily(dist.Categorical(logits=C), dist.Normal(TRIL, 1.0).to_event(1)),
    dist.ZeroInflatedPoisson(A, gate=C),
    dist.ZeroInflatedNegativeBinomial(A, logits=B, gate_logits=C),
    dist.FoldedDistribution(dist.StudentT(3.0, A, B)),
    dist.TransformedDistribution(
        dist.Normal(A, B), [transforms.AffineTransform(1.0, C), transforms.SigmoidTransform()]
    ),
    dist.Normal(A, 2.0).mask(C > 0.3).expand([2, 3]).to_event(1),
    dist.Delta(A, B),
]


def test_translated_distributions_have_pyros_shapes_and_densities():
    torch.manual_seed(0)
    values = [fn.sample((5,)) for fn in DISTRIBUTIONS]
    nodes = [translate(fn, Recorder()) for fn in DISTRIBUTIONS]

    def densities(values):
        translated = evaluate(nodes, {})
        assert [(d.batch_shape, d.event_shape) for d in translated] == [
            (fn.batch_shape, fn.event_shape) for fn in DISTRIBUTIONS
        ]
        return [d.log_prob(value) for d, value in zip(translated, values, strict=True)]

    for fn, value, ours in zip(DISTRIBUTIONS, values, run_once(densities, [v.numpy() for v in values]), strict=True):
        np.testing.assert_allclose(ours, fn.log_prob(value), rtol=1e-4, atol=1e-4, err_msg=str(fn))


class Quartic(dist.TorchDistribution):
    support = constraints.real

    def __init__(self, scale):
        self.scale = scale
        super().__init__(scale.shape, validate_args=False)

    def log_prob(self, value):
        return -((value / self.scale) ** 4) - self.scale.log()


def test_a_hierarchical_prior_has_pyros_terms():
    validating = dist.Laplace(0.0, 1.0, validate_args=True)

    def model(x, y=None):
        top = pyro.sample("top", dist.HalfCauchy(1.0))
        with pyro.plate("inputs", 2):
            own = pyro.sample("own", dist.Uniform(0.0, top))
            w = pyro.sample("w", dist.Normal(0.0, own, validate_args=True))
        custom = pyro.sample("custom", Quartic(own).to_event(1))
        flat = pyro.sample("flat", dist.ImproperUniform(constraints.real, (), (2,)))
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2) + top))
        with pyro.poutine.scale(scale=0.3):
            scaled = pyro.sample("scaled", validating.expand([2]).to_event(1))
        pyro.factor("penalty", validating.log_prob(w).sum())
        pyro.sample("soft", dist.Normal(0.0, 2.0), obs=flat.sum())
        observe(x @ (w + custom + flat + scaled * shares), y)

    program, weights = program_of(model, X, Y)
    ours, values = run_once(lambda p, w: (p.prior_terms(w), p.constrain(w)), program, weights)
    theirs = {name: term.item() for name, term in pyro_terms(model, tensors(values), X, Y).items()}
    ours["custom"] = ours["custom"] + ours["custom (density)"]
    for name in ("w", "custom", "flat", "scaled", "penalty", "soft"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5, err_msg=name)
    assert ours["top"] == pytest.approx(theirs["top"] + np.log(values["top"]), rel=1e-5)
    jacobian = np.log(values["own"] * (1 - values["own"] / values["top"])).sum()
    assert ours["own"] == pytest.approx(theirs["own"] + jacobian, rel=1e-4)


def test_a_mixture_density_network_has_pyros_likelihood():
    def model(x, y=None):
        logits, loc, log_scale = (x @ weight("w", 2, 9)).chunk(3, -1)
        with pyro.plate("rows", len(x)):
            pyro.sample(
                "y", dist.MixtureSameFamily(dist.Categorical(logits=logits), dist.Normal(loc, log_scale.exp())), obs=y
            )

    assert_likelihood_is_pyros(model, X, Y)
    prediction = bp.prior_predictive(model, X[:4], draws=5)
    assert np.isfinite(prediction.std).all()


def test_a_likelihood_that_numpyro_lacks_is_refused_by_name():
    def model(x, y=None):
        pyro.sample("y", Quartic((x @ weight("w", 2)).exp()), obs=y)

    with pytest.raises(bp.ModelError, match=r"Site 'y' at .*test_distributions.py, line \d+ uses Quartic"):
        program_of(model, X, Y)
