"""Convergence, judged on predictions: weights are not identified, so their R-hat says little."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from bnnppl.posterior.modes import MODES_RHAT, are_in_different_modes
from bnnppl.text import figure

if TYPE_CHECKING:
    import pandas as pd

# Limits on the worst of some 200 predictions. Chains that pass have a typical R-hat near 1.01.
MAX_RHAT = 1.05
MIN_ESS = 100

Status = Literal["converged", "multimodal", "unconverged", "approximate"]


@dataclass(frozen=True)
class Findings:
    """What a method's own checks found."""

    checks: Mapping[str, float | str] = field(default_factory=dict)  # figures to show, by label
    faults: tuple[str, ...] = ()  # sentences; any one makes the fit "unconverged"
    warnings: tuple[str, ...] = ()  # sentences that are always passed on
    hints: tuple[str, ...] = ()  # sentences that are passed on only if the chains did not converge


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """`rhat`, `ess` (bulk) and `tail_ess` hold an array each for "near" and "far" predictions and for "weights".

    They are empty outside MCMC. `worst` is the (chain, draw) trace of the prediction with the highest R-hat.
    """

    status: Status
    problems: list[str]
    checks: Mapping[str, float | str]
    max_rhat: float | None = None
    min_ess: float | None = None
    rhat: dict[str, np.ndarray] = field(default_factory=dict)
    ess: dict[str, np.ndarray] = field(default_factory=dict)
    tail_ess: dict[str, np.ndarray] = field(default_factory=dict)
    worst: np.ndarray | None = None

    @property
    def ok(self) -> bool:
        """False only if the status is "unconverged"."""
        return self.status != "unconverged"

    @property
    def table(self) -> pd.DataFrame:
        """The worst R-hat and effective sample sizes of each group."""
        import pandas as pd

        rows = {
            group: (rhat.max(), self.ess[group].min(), self.tail_ess[group].min()) for group, rhat in self.rhat.items()
        }
        return pd.DataFrame.from_dict(rows, "index", columns=["max_rhat", "min_bulk_ess", "min_tail_ess"])

    def __repr__(self) -> str:
        lines = [f"Status: {self.status}"]
        if self.rhat:
            lines.append(self.table.round({"max_rhat": 3, "min_bulk_ess": 0, "min_tail_ess": 0}).to_string())
        lines += [f"{label}: {figure(value)}" for label, value in self.checks.items()]
        return "\n".join([*lines, *(f"- {problem}" for problem in self.problems)])


def diagnose_approximation(findings: Findings) -> Diagnosis:
    status: Status = "unconverged" if findings.faults else "approximate"
    return Diagnosis(status, [*findings.faults, *findings.warnings], findings.checks)


def diagnose_chains(traces: Mapping[str, np.ndarray], findings: Findings) -> Diagnosis:
    """`traces` holds (chain, draw, quantity) for "weights" and, where inputs are known, for "near" and "far"."""
    from arviz_stats.base import array_stats  # slow to import

    faults, warnings = list(findings.faults), list(findings.warnings)
    chains, draws, _ = traces["weights"].shape
    if draws < 8:
        return Diagnosis("unconverged", [f"{draws} draws a chain are too few to judge.", *faults], findings.checks)
    if not all(np.isfinite(trace).all() for name, trace in traces.items() if name != "far"):
        return Diagnosis("unconverged", ["Some draws or their predictions are not finite.", *faults], findings.checks)
    if (stuck := np.flatnonzero((np.ptp(traces["weights"], axis=1) == 0).all(1))).size:
        faults.append(f"Chain {stuck[0]} never moved. Try a smaller step size, or dtype='float64'.")
        return Diagnosis("unconverged", faults, findings.checks, np.inf, 1.0)

    # Constant quantities (a saturated probability) have no R-hat, and a model need not be defined far from its data.
    groups = {name: np.moveaxis(trace, -1, 0) for name, trace in traces.items()}
    groups = {name: trace[np.isfinite(trace).all((1, 2)) & _varies(trace)] for name, trace in groups.items()}
    groups = {name: trace for name, trace in groups.items() if len(trace)}
    judged = [name for name in groups if name != "weights"] or ["weights"]
    if "near" not in traces:
        warnings.append("No inputs are known, so the weights were judged. Pass x to judge the predictions.")

    with np.errstate(all="ignore"):
        rhat = {
            name: np.nan_to_num(array_stats.rhat(_two_chains(t)), nan=np.inf, posinf=np.inf)
            for name, t in groups.items()
        }
        bulk = {name: array_stats.ess(trace, method="bulk") for name, trace in groups.items()}
        tail = {name: array_stats.ess(trace, method="tail", prob=(0.05, 0.95)) for name, trace in groups.items()}
    series, rhats = (np.concatenate([found[name] for name in judged]) for found in (groups, rhat))
    max_rhat, min_ess = float(rhats.max()), float(min(np.nanmin([bulk[name], tail[name]]) for name in judged))
    what = "weight" if judged == ["weights"] else "prediction"

    status: Status = "unconverged"
    if max_rhat <= MAX_RHAT and min_ess >= MIN_ESS:
        status = "unconverged" if faults else "converged"
    elif chains > 1 and max_rhat > MODES_RHAT and are_in_different_modes(series[rhats > MAX_RHAT]):
        status = "unconverged" if faults else "multimodal"
        faults.append(
            f"Each chain has settled, but in its own mode (worst {what} R-hat {max_rhat:.2f}). "
            "Together they are a fair ensemble, not the exact posterior. Wider layers often join the modes."
        )
    else:
        faults.insert(
            0,
            f"The chains have not mixed: the worst {what} has R-hat {max_rhat:.3f} (at most {MAX_RHAT} wanted) and "
            f"the smallest effective sample size is {min_ess:.0f} (at least {MIN_ESS}). "
            f"Run longer: `extend(draws={draws})`.",
        )
    problems = [*faults, *warnings, *(() if status == "converged" else findings.hints)]
    return Diagnosis(status, problems, findings.checks, max_rhat, min_ess, rhat, bulk, tail, series[rhats.argmax()])


def _varies(traces: np.ndarray) -> np.ndarray:
    """Whether each quantity differs from its median in more than half of the draws."""
    return (traces != np.median(traces, (1, 2), keepdims=True)).mean((1, 2)) >= 0.5


def _two_chains(traces: np.ndarray) -> np.ndarray:
    """ArviZ's R-hat needs two chains, so a lone one is cut in half."""
    quantities, chains, draws = traces.shape
    return traces if chains > 1 else traces[..., draws % 2 :].reshape(quantities, 2, -1)
