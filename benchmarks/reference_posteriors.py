"""Accuracy of the full-batch samplers on four posteriordb posteriors: means within 0.08 sd, sds within 6%."""

import json
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, factor, plate, sample

import bnnppl as bp
from benchmarks import tables

MEAN_LIMIT, SD_LIMIT = 0.08, 0.06


def eight_schools(sigma: Any, y: Any = None) -> None:
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with plate("schools", len(sigma)):
        theta = deterministic("theta", mu + tau * sample("eta", dist.Normal(0, 1)))
        sample("y", dist.Normal(theta, sigma), obs=y)


def kidiq(mom_iq: Any, y: Any = None) -> None:
    beta = sample("beta", dist.ImproperUniform(dist.constraints.real, (), (2,)))
    sample("y", dist.Normal(beta[0] + beta[1] * mom_iq, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def gaussian_mixture(x: Any, y: Any = None) -> None:
    mu = sample("mu", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    with plate("rows", len(x)):
        shares = dist.Categorical(jnp.stack([theta, 1 - theta]))
        sample("y", dist.MixtureSameFamily(shares, dist.Normal(mu, sigma)), obs=y)


def regression(x: Any, y: Any = None) -> None:
    beta = sample("beta", dist.Normal(0, 10).expand([x.shape[1]]))
    sample("y", dist.Normal(x @ beta, sample("sigma", dist.HalfNormal(10))), obs=y)


# The model, and the names of its inputs (None if it has none) and targets.
POSTERIORS = {
    "eight_schools_noncentered": (eight_schools, "sigma", "y"),
    "kidiq_momiq": (kidiq, "mom_iq", "kid_score"),
    "low_dim_gauss_mix": (gaussian_mixture, None, "y"),
    "sblrc": (regression, "X", "y"),
}
METHODS = {
    "NUTS": bp.NUTS(draws=5000),
    "HMC": bp.HMC(draws=5000),
    "MCLMC": bp.MCLMC(draws=10_000),
    "MCLMC, adjusted": bp.MCLMC(draws=10_000, adjusted=True),
}


def errors(values: dict[str, np.ndarray], reference: dict[str, dict[str, float]]) -> tuple[float, float]:
    """The largest error of a mean, in sds, and the largest relative error of an sd."""
    found = []
    for label, truth in reference.items():
        name, _, index = label.rstrip("]").partition("[")
        draws = (values[name][..., int(index) - 1] if index else values[name]).astype(float)
        found.append((abs(draws.mean() - truth["mean"]) / truth["sd"], abs(draws.std() / truth["sd"] - 1)))
    return tuple(np.max(found, axis=0))


def main() -> None:
    folder = tables.command_line(__doc__).parse_args().data
    passed = True
    print("| Posterior | Method | Worst mean (sds) | Worst sd | Status |\n|---|---|--:|--:|---|")
    for name, (model, inputs, targets) in POSTERIORS.items():
        case = json.loads(tables.find(folder, f"reference/{name}.json").read_text())
        y = np.array(case["data"][targets], float)
        x = np.array(case["data"][inputs], float) if inputs else np.zeros(len(y))
        for label, method in METHODS.items():
            posterior = bp.fit(model, x, y, method)
            mean_error, sd_error = errors(posterior.samples | posterior.predict(x).sites, case["reference"])
            passed &= mean_error <= MEAN_LIMIT and sd_error <= SD_LIMIT
            print(f"| {name} | {label} | {mean_error:.3f} | {sd_error:.1%} | {posterior.diagnose().status} |")
    raise SystemExit(0 if passed else "Some errors are past their limits.")


if __name__ == "__main__":
    main()
