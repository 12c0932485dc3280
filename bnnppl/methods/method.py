"""The protocol that every inference method follows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from bnnppl.errors import InferenceError, ModelError
from bnnppl.posterior import Findings, Predictor, SeededDraws
from bnnppl.program import Program
from bnnppl.program.layout import Layout
from bnnppl.runner import Runner

BATCH_SIZE = 128  # of most methods, by default
# A word means the same in every method, and is checked here: the least whole number, or any positive number.
_COUNTS = {"chains": 1, "warmup": 0, "draws": 1, "thin": 1, "steps": 1, "batch_size": 1}
_POSITIVE = ("step_size", "temperature", "likelihood_temperature")


@dataclass(frozen=True, eq=False)
class Result:
    """What a method hands back: plain arrays."""

    predictor: Predictor
    path: str  # `program.path(batch_size)`, or "general" if the method did not go through `program.log_likelihood`
    findings: Findings = field(default_factory=Findings)
    is_mcmc: bool = False  # whether R-hat and ESS apply
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)  # per draw, (chain, draw)
    objective: np.ndarray | None = None  # the trace of what was optimised
    notes: tuple[str, ...] = ()  # sentences for the summary
    state: Any = None  # whatever `extend` or a warm refit needs
    interrupted: bool = False  # by Ctrl-C, so that there are fewer draws than asked for


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A frozen dataclass of settings, with a `name` and a `run`.

    `fit` applies the settings `temperature` and `likelihood_temperature`, where a method has them, to the program.
    """

    name: ClassVar[str]
    # Whether `run` optimises the `param` sites when `program.learns_params`. If not, `fit` does so beforehand.
    optimises_params: ClassVar[bool] = False
    # Whether matrix products must keep full precision on a GPU, as a Metropolis test needs.
    exact_products: ClassVar[bool] = False
    # False if a prior over functions takes the place of the model's priors on its weights.
    uses_weight_priors: ClassVar[bool] = True
    # False if it never calls `program.log_likelihood`: the fused kernel then need not be compiled and checked.
    may_fuse: ClassVar[bool] = True
    # The axes of a mesh along which it can be spread. "chains" asks nothing of a method but several chains in a run;
    # "rows", that it never reads `program.data` on the host.
    mesh_axes: ClassVar[tuple[str, ...]] = ()
    # What takes the place of the defaults in a warm refit, which has less far to go. Absent settings are skipped.
    refit_defaults: ClassVar[Mapping[str, Any]] = {"steps": 200}

    def __post_init__(self) -> None:
        for name in (setting.name for setting in fields(self)):
            if name in _COUNTS:
                self.require_count(name, _COUNTS[name])
            elif name in _POSITIVE and not (name == "step_size" and callable(getattr(self, name))):
                self.require_positive(name)

    def require(self, setting: str, holds: Any, wanted: str) -> None:
        """Refuse a setting unless `holds`, saying what was `wanted` of it."""
        if not holds:
            raise ValueError(f"{type(self).__name__}: {setting} must be {wanted}, not {getattr(self, setting)!r}.")

    def require_count(self, setting: str, least: int = 1) -> None:
        """Refuse anything but a whole number from `least` up, or None where that is the default."""
        value = getattr(self, setting)
        is_count = isinstance(value, Integral) and int(value) >= least
        self.require(setting, is_count or self._is_unset(setting), f"a whole number from {least} up")

    def require_positive(self, setting: str) -> None:
        """Refuse anything but a positive, finite number, or None where that is the default."""
        value = getattr(self, setting)
        is_positive = isinstance(value, Real) and 0 < float(value) < math.inf
        self.require(setting, is_positive or self._is_unset(setting), "a positive number")

    def require_mesh(self, layout: Layout) -> None:
        """Refuse a mesh with several devices along an axis that is not among `mesh_axes`."""
        if refused := [axis for axis in layout.split_axes if axis not in self.mesh_axes]:
            takes = f"only along {' and '.join(map(repr, self.mesh_axes))}" if self.mesh_axes else "along no axis"
            raise ModelError(f"{type(self).__name__} cannot use the mesh's {refused[0]!r}: it is spread {takes}.")

    def require_suited(self, program: Program) -> None:
        """Only a minibatch method, which is one with a `batch_size`, takes augmentation or batch norm."""
        if hasattr(self, "batch_size"):
            return
        needs = f"{type(self).__name__} needs one fixed likelihood for each row, but"
        if program.augmentation is not None:
            raise ModelError(f"{needs} `augment` changes it at every step. Use a minibatch method such as SGHMC.")
        if program.has_batch_norm:
            raise ModelError(
                f"{needs} under batch norm it depends on the other rows in the batch. Use a norm that treats each row "
                "alone (filter-response, group or layer norm), or a minibatch method such as SGHMC."
            )

    @abstractmethod
    def run(self, program: Program, runner: Runner) -> Result:
        """Fit `program`, taking starting points and all randomness from `runner`."""

    def extend(self, program: Program, runner: Runner, result: Result, draws: int) -> Result:
        """`result` with more draws in each chain."""
        predictor = result.predictor
        if not isinstance(predictor, SeededDraws):
            raise ModelError(f"A fit by {type(self).__name__} cannot be extended.")
        seeds = np.concatenate([predictor.draws, predictor.seeds(runner.rng(), draws)], axis=1)
        return replace(result, predictor=replace(predictor, draws=seeds))

    def for_refits(self) -> Self:
        """With `refit_defaults` for the settings that are at their defaults."""
        shortened = [setting for setting in fields(self) if setting.name in self.refit_defaults]
        unset = [setting.name for setting in shortened if getattr(self, setting.name) == setting.default]
        return replace(self, **{name: self.refit_defaults[name] for name in unset})

    @property
    def usual_batch_size(self) -> int | None:
        """About how many rows a step takes, or None for all of them."""
        return (self.batch_size or BATCH_SIZE) if hasattr(self, "batch_size") else None

    @property
    def other_target(self) -> str | None:
        """Why this method aims at something other than the model's posterior, if it does."""
        settings = {name: getattr(self, name, 1.0) for name in ("temperature", "likelihood_temperature")}
        return (
            ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in settings.items() if value != 1) or None
        )

    def _is_unset(self, setting: str) -> bool:
        return getattr(self, setting) is None and getattr(type(self), setting, True) is None


def require_finite_start(is_finite: bool | np.bool_) -> None:
    if not is_finite:
        raise InferenceError(
            "The log density or its gradient is not finite at the start. Check that scales are positive, and "
            "look for a log, root or exp of unscaled values; or give a valid start with `init=`."
        )
