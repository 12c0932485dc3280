"""Pyro's distributions, transforms and constraints as nodes that build NumPyro's."""

from collections.abc import Callable
from typing import Any

import numpyro.distributions as dist
import torch
from numpyro.distributions import constraints, transforms

from bnnppl.program.pyro.expression import Node, call, unexpanded
from bnnppl.program.pyro.recorder import Recorder
from bnnppl.program.pyro.unit_triangle import unit_lower_cholesky

# Families of scalars with the same name in both libraries, and torch's attributes in the order of NumPyro's arguments.
_SCALAR_FAMILIES = {
    **dict.fromkeys(["Cauchy", "Gumbel", "Laplace", "LogNormal", "Logistic", "Normal", "SoftLaplace"], "loc scale"),
    **dict.fromkeys(["Beta", "Kumaraswamy"], "concentration1 concentration0"),
    **dict.fromkeys(["Gamma", "GammaPoisson", "InverseGamma"], "concentration rate"),
    **dict.fromkeys(["HalfCauchy", "HalfNormal"], "scale"),
    **dict.fromkeys(["Exponential", "Poisson"], "rate"),
    "AsymmetricLaplace": "loc scale asymmetry",
    "BetaBinomial": "concentration1 concentration0 total_count",
    "Chi2": "df",
    "Pareto": "scale alpha",
    "StudentT": "df loc scale",
    "Uniform": "low high",
    "VonMises": "loc concentration",
    "Weibull": "scale concentration",
}
# Those that take either `probs` or `logits`, and their other arguments.
_CHANCE_FAMILIES = {"Bernoulli": "", "Geometric": "", "Binomial": "total_count", "NegativeBinomial": "total_count"}
_VECTOR_FAMILIES = {
    "Dirichlet": "concentration",
    "LowRankMultivariateNormal": "loc cov_factor cov_diag",
    "MultivariateNormal": "loc scale_tril",
    "MultivariateStudentT": "df loc scale_tril",
}
_PLAIN_TRANSFORMS = {"ExpTransform", "OrderedTransform", "SigmoidTransform", "SoftplusTransform"}
_PLAIN_CONSTRAINTS = {
    "_CorrCholesky": constraints.corr_cholesky,
    "_CorrMatrix": constraints.corr_matrix,
    "_LowerCholesky": constraints.lower_cholesky,
    "_OrderedVector": constraints.ordered_vector,
    "_PositiveDefinite": constraints.positive_definite,
    "_PositiveOrderedVector": constraints.positive_ordered_vector,
    "_Real": constraints.real,
    "_Simplex": constraints.simplex,
    "_SoftplusLowerCholesky": constraints.softplus_lower_cholesky,
    "_SoftplusPositive": constraints.softplus_positive,
    "_UnitLowerCholesky": unit_lower_cholesky,
}


class Untranslatable(Exception):
    """NumPyro has no counterpart of the class that the message names."""


def translate(fn: Any, recorder: Recorder, compact: bool = True) -> Node:
    """The NumPyro distribution for `fn`.

    torch broadcasts a distribution's parameters against each other and against plates. With `compact` that is undone,
    which shows, for instance, that all the rows share one noise scale.
    """
    family, node = _family(fn), recorder.node

    def parameters(names: str) -> list[Any]:
        nodes = [node(getattr(fn, name)) for name in names.split()]
        return [unexpanded(each) for each in nodes] if compact else nodes

    def inner(attribute: str = "base_dist", compact: bool = compact) -> Node:
        return translate(getattr(fn, attribute), recorder, compact)

    if family in _SCALAR_FAMILIES:
        built = call(getattr(dist, family), *parameters(_SCALAR_FAMILIES[family]))
    elif family in _CHANCE_FAMILIES:
        kind = _given_as(fn)
        names = f"{kind} {_CHANCE_FAMILIES[family]}"
        built = call(getattr(dist, family + kind.title()), **dict(zip(names.split(), parameters(names), strict=True)))
    elif family in _VECTOR_FAMILIES:
        built = call(getattr(dist, family), **{n: node(getattr(fn, n)) for n in _VECTOR_FAMILIES[family].split()})
    elif family in ("Categorical", "OrderedLogistic"):
        kind = _given_as(fn)
        built = call(dist.Categorical, **{kind: _unnormalised(node(getattr(fn, kind)))})
    elif family == "LKJCholesky":
        built = call(dist.LKJCholesky, fn.dim, *parameters("concentration"))
    elif family == "Independent":
        return call(_to_event, inner(), fn.reinterpreted_batch_ndims)
    elif family == "ExpandedDistribution":
        built = inner()
    elif family == "MaskedDistribution":
        built = masked(inner(), fn._mask, recorder)
    elif family == "MixtureSameFamily":
        built = call(_mixture, inner("mixture_distribution", False), inner("component_distribution", False))
    elif family in ("ZeroInflatedDistribution", "ZeroInflatedNegativeBinomial", "ZeroInflatedPoisson"):
        gate = "gate" if "gate" in vars(fn) else "gate_logits"
        built = call(dist.ZeroInflatedDistribution, inner(compact=False), **{gate: node(getattr(fn, gate))})
    elif family == "FoldedDistribution":
        built = call(dist.FoldedDistribution, inner())
    elif family == "TransformedDistribution":
        built = call(dist.TransformedDistribution, inner(), [_transform(each, recorder) for each in fn.transforms])
    elif family == "ImproperUniform":
        return flat_over_support(fn, recorder)
    elif family == "Delta":
        built = call(dist.Delta, node(fn.v), node(fn.log_density), fn.event_dim)
    elif family == "Unit":
        built = call(dist.Unit, node(fn.log_factor))
    else:
        raise Untranslatable(type(fn).__name__)
    return call(_expand, built, tuple(fn.batch_shape))


def masked(distribution: Node, mask: Any, recorder: Recorder) -> Node:
    return call(_mask, distribution, mask if isinstance(mask, bool) else unexpanded(recorder.node(mask)))


def flat_over_support(fn: Any, recorder: Recorder) -> Node:
    support = translate_constraint(fn.support, recorder)
    return call(dist.ImproperUniform, support, tuple(fn.batch_shape), tuple(fn.event_shape))


def translate_constraint(constraint: Any, recorder: Recorder) -> Any:
    name = type(constraint).__name__
    if name in _PLAIN_CONSTRAINTS:
        return call(_named(name))
    if name == "_IndependentConstraint":
        base = translate_constraint(constraint.base_constraint, recorder)
        return call(constraints.independent, base, constraint.reinterpreted_batch_ndims)
    if name == "MixtureSameFamilyConstraint":
        return translate_constraint(constraint.base_constraint, recorder)
    bounds = [_number(getattr(constraint, side, None), recorder) for side in ("lower_bound", "upper_bound")]
    if name in ("_GreaterThan", "_GreaterThanEq"):
        return call(constraints.greater_than, bounds[0])
    if name == "_LessThan":
        return call(constraints.less_than, bounds[1])
    if name in ("_HalfOpenInterval", "_Interval"):
        return call(constraints.interval, *bounds)
    raise Untranslatable(name.lstrip("_"))


def _named(name: str) -> Callable[[], Any]:
    """Constraints are pytrees without leaves, which would lose their identity as a node's arguments."""
    return lambda: _PLAIN_CONSTRAINTS[name]


def _family(fn: Any) -> str | None:
    """The name of the library class whose density `fn` has, or None if it has one of the user's own."""
    for kind in type(fn).__mro__:
        if kind.__module__.startswith(("pyro.", "torch.")):
            return kind.__name__
        if "log_prob" in vars(kind):
            break
    return None


def _given_as(fn: Any) -> str:
    """torch keeps whichever of the two was given, and adds the other once it is read."""
    return next(name for name in vars(fn) if name in ("logits", "probs"))


def _unnormalised(node: Node) -> Node:
    """A Categorical's logits before they were normalised, which NumPyro and the fused kernel do themselves."""
    while True:
        source = node.args[0] if node.args else None
        is_copy = node.operation == "expand" and source.shape == node.shape  # type: ignore[union-attr]
        reduction = node.args[1] if node.operation == "sub" else None
        is_shift = (
            isinstance(reduction, Node)
            and reduction.operation == "logsumexp"
            and reduction.args == (source, [-1], True)
        )
        is_log_softmax = node.operation == "_log_softmax" and node.args[1] in (-1, len(node.shape or ()) - 1)
        if not (is_copy or is_shift or is_log_softmax):
            return node
        node = node.args[0]


def _transform(transform: Any, recorder: Recorder) -> Node:
    name = type(transform).__name__
    if name in _PLAIN_TRANSFORMS:
        return call(getattr(transforms, name))
    if name == "AffineTransform":
        return call(transforms.AffineTransform, _number(transform.loc, recorder), _number(transform.scale, recorder))
    raise Untranslatable(name)


def _number(value: Any, recorder: Recorder) -> Any:
    return unexpanded(recorder.node(value)) if isinstance(value, torch.Tensor) else value


def _mixture(weights: Any, components: Any) -> Any:
    """NumPyro wants a bare Categorical."""
    return dist.MixtureSameFamily(getattr(weights, "base_dist", weights), components)


def _expand(distribution: Any, batch_shape: tuple[int, ...]) -> Any:
    return distribution.expand(batch_shape)


def _to_event(distribution: Any, axes: int) -> Any:
    return distribution.to_event(axes)


def _mask(distribution: Any, mask: Any) -> Any:
    return distribution.mask(mask)
