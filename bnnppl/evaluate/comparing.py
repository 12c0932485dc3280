"""`compare`: fit a reference and several approximations to one model, and measure the gaps between them."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from numbers import Integral
from typing import Any

import jax
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.evaluate.comparison import Comparison
from bnnppl.evaluate.holdout import Rows, Split, inputs_like, split
from bnnppl.evaluate.priors.infinite_width import resolve
from bnnppl.evaluate.priors.predictive import PriorCheck, check_prior
from bnnppl.evaluate.priors.validation import fit_whole
from bnnppl.evaluate.probes import Probes
from bnnppl.evaluate.reference import extend_until_converged
from bnnppl.evaluate.results import FLOOR, Result, Setting
from bnnppl.evaluate.slices import name_columns, name_target
from bnnppl.evaluate.views import choose_views
from bnnppl.evaluate.yardstick import Yardstick, average
from bnnppl.methods import Method
from bnnppl.nn.settings import whole
from bnnppl.posterior import Diagnosis, Posterior
from bnnppl.posterior.far import far_inputs
from bnnppl.program import rows
from bnnppl.runner.identity import prior_digest

DEFAULT_METHODS = ("sghmc", "mean-field")
FAR_ROWS = 256
PRIOR_DRAWS = 100

Contender = Method | Posterior


def compare(
    model: Callable[..., Any],
    x: Any,
    y: Any,
    *,
    test: tuple[Any, Any] | None = None,
    methods: Sequence[str | Contender] | Mapping[str, str | Contender] | None = None,
    reference: str | Contender = "nuts",
    far: Any = None,
    repeats: int = 1,
    budget: float = 120.0,
    seed: int = 0,
    progress: bool = True,
    dtype: str = "float32",
    feature_names: Sequence[Any] | None = None,
    target_name: str | None = None,
    class_names: Sequence[Any] | None = None,
) -> Comparison:
    """Fit `model` by a reference method and by several others, and see how far apart their predictions are.

    Args:
        model: A program `(x, y=None)`, as for `fit`.
        test: `(x_test, y_test)`. Without it, a random fifth of the rows is held out.
        methods: Names, methods or fitted posteriors, or a dict of them to name the rows. The default is SGHMC and
            mean-field. One that fails gets a row with its error. "nngp" is the network's infinite-width limit.
        reference: The method that stands for the true posterior, or a fitted posterior, which is taken as it is.
        far: Inputs away from the data. By default they are generated between and beyond the training rows.
        repeats: How many times to fit each method, with different seeds. The reference is fitted once.
        budget: Seconds for the reference. Its first run always finishes; it is then extended until it has converged
            or the time is up. If it has not converged, nothing is ranked.
        feature_names, target_name, class_names: Labels for the plots. pandas objects bring the first two with them.
    """
    if not isinstance(repeats, Integral) or repeats < 1:
        raise ValueError(f"repeats must be a whole number from 1 up, not {repeats!r}.")
    if not budget >= 0:
        raise ValueError(f"budget must be a number of seconds from 0 up, not {budget!r}.")
    seed = whole("seed", seed, least=0)
    standard = _resolve(reference)
    reference_name, contenders = _name_rows(standard, DEFAULT_METHODS if methods is None else methods)
    data = split(model, x, y, test, dtype, seed)
    train = data.train
    for name, contender in {reference_name: standard, **contenders}.items():
        _check_fitted_rows(name, contender, train, has_test=test is not None)
    far_rows = len(train.y) if data.model.coupling else FAR_ROWS
    far = far_inputs(train.x, far_rows, seed) if far is None else inputs_like(far, x, "far")
    columns = name_columns(train.x, rows.column_names(x) if feature_names is None else feature_names)
    target_name = name_target(y, target_name)

    def run(method: Method, seed: int, params: Any = None) -> Posterior:
        posterior = fit_whole(model, *train, method, seed=seed, progress=progress, dtype=dtype, params=params)
        return replace(posterior, columns=rows.column_names(x))

    if isinstance(standard, Posterior):
        truth, diagnosis = standard, _diagnose(standard, train)
    else:
        started = time.perf_counter()
        truth = run(standard, seed)
        truth, diagnosis = extend_until_converged(truth, budget - (time.perf_counter() - started))
        if truth.interrupted:
            raise KeyboardInterrupt

    probes = Probes.choose(data, far, columns, truth.shape, seed)
    readings = probes.read(truth)
    views = choose_views(readings, probes.slices, target_name, None if class_names is None else list(class_names))
    yardstick = Yardstick(readings, truth.shape[0], views)
    reference_result = Result(reference_name, truth, diagnosis, yardstick.measure(readings, truth.seconds))

    def assess(name: str, contender: Contender) -> Result:
        # No seed is the reference's, so that the same sampler gives independent chains.
        seeds = range(seed + 1, seed + 1 + repeats)
        fits = (
            iter([contender]) if isinstance(contender, Posterior) else (run(contender, s, truth.params) for s in seeds)
        )
        first = next(fits)
        runs = [yardstick.measure(probes.read(each), each.seconds) for each in chain([first], fits)]
        return Result(name, first, _diagnose(first, train), average(runs), _other_target(first, truth))

    results, errors = {}, {}
    for name, contender in contenders.items():
        try:
            results[name] = assess(name, contender)
        except Exception as error:  # whatever one method does, the others' results are worth having
            errors[name] = f"{type(error).__name__}: {error}"

    setting = Setting(
        is_classification=yardstick.is_classification,
        target_name=target_name,
        train_rows=len(train.y),
        test_rows=len(data.test.y),
        scored_rows=sum(len(block.y) for block in probes.blocks),
        distance_rows=len(probes.blocks[0].y),
        far_rows=rows.count(probes.far),
        budget=None if isinstance(standard, Posterior) else budget,
        seed=seed,
        repeats=repeats,
        views=views,
    )
    prior = _check_prior(truth, data, probes, target_name, class_names, seed)
    return Comparison(setting, reference_result, list(contenders), results, errors, yardstick.floor(), prior)


def _check_prior(
    reference: Posterior, data: Split, probes: Probes, target_name: str, class_names: Any, seed: int
) -> PriorCheck | None:
    """None if the prior cannot be sampled, as an improper one cannot, or if an earlier posterior stands for it."""
    traced, train = reference.traced or data.traced, data.train
    if traced.prior is not None:
        return None
    known = train if reference.y is None else Rows(train.x, reference.y)
    try:
        return check_prior(traced, known, probes.slices, target_name, class_names, PRIOR_DRAWS, seed)
    except ModelError:
        return None


def _resolve(contender: str | Contender) -> Contender:
    return contender if isinstance(contender, Posterior) else resolve(contender)


def _name_rows(reference: Contender, methods: Any) -> tuple[str, dict[str, Contender]]:
    """The reference's name, and the methods by theirs. Repeated methods are numbered: sghmc, sghmc-2, ..."""

    def own_name(contender: Contender, otherwise: str) -> str:
        method = contender.method if isinstance(contender, Posterior) else contender
        return otherwise if method is None else method.name

    def unused(name: str, taken: set[str]) -> str:
        return next(free for n in count(1) if (free := name if n == 1 else f"{name}-{n}") not in taken)

    reference_name = own_name(reference, "reference")
    if isinstance(methods, Mapping):
        named = {str(name): _resolve(method) for name, method in methods.items()}
        if FLOOR in named or len(named) < len(methods):
            raise ValueError(f"The names of methods must differ from each other and from {FLOOR!r}.")
        return unused("reference" if reference_name in named else reference_name, set(named)), named
    named = {}
    for method in map(_resolve, [methods] if isinstance(methods, str) or not np.iterable(methods) else methods):
        named[unused(own_name(method, "samples"), {reference_name, FLOOR, *named})] = method
    return reference_name, named


def _check_fitted_rows(name: str, contender: Contender, train: Rows, has_test: bool) -> None:
    if not isinstance(contender, Posterior) or contender.data_fingerprint == rows.fingerprint(*train):
        return
    if not has_test:
        raise DataError(
            f"The posterior {name!r} was fitted to other data than the four fifths of the rows that are left once a "
            "test set is held out. Pass the rows that it was fitted to as x and y, and others as test=."
        )
    if contender.data_fingerprint is not None:
        raise DataError(f"The posterior {name!r} was fitted to other data than x and y, so it cannot be compared.")


def _diagnose(posterior: Posterior, train: Rows) -> Diagnosis:
    return posterior.diagnose(train.x if posterior.x is None else None)


def _other_target(posterior: Posterior, reference: Posterior) -> str | None:
    """How the distribution that `posterior` aims at differs from the reference's, if it does."""
    if posterior.model != reference.model and _priors_differ(posterior, reference):
        return "another model"
    if prior_digest(posterior.traced) != prior_digest(reference.traced):
        return "another prior"
    if posterior.other_target != reference.other_target:
        return posterior.other_target or f"without the reference's {reference.other_target}"
    ours, theirs = (jax.tree.leaves(dict(side.params)) for side in (posterior, reference))
    # A constrained value that was handed on has been through its transform and back, so it may differ by rounding.
    if posterior.params.keys() != reference.params.keys() or not all(map(np.allclose, ours, theirs, strict=True)):
        return "other values of the param sites"
    return None


def _priors_differ(posterior: Posterior, reference: Posterior) -> bool:
    """Two callables may be one model, so their traced priors decide, where those can be compared."""
    if posterior.traced is None or reference.traced is None:
        return False
    ours, theirs = posterior.traced.model, reference.traced.model
    return ours.numerics.dtype == theirs.numerics.dtype and ours.prior != theirs.prior
