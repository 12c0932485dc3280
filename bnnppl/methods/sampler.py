"""What all MCMC methods share: warm up, then keep draws for as long as asked."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import psutil

from bnnppl.errors import ModelError
from bnnppl.methods.method import Method, Result
from bnnppl.posterior import Findings, WeightDraws
from bnnppl.program import Program
from bnnppl.runner import Interrupted, Kernel, Runner


class Chains(NamedTuple):
    """Chains ready to be sampled. The kernel records a dict of "weights" and statistics, by ArviZ's names."""

    kernel: Kernel
    states: Any
    thin: int
    batch_size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Sampler(Method):
    mesh_axes = ("chains", "rows")
    refit_defaults: ClassVar[Mapping[str, Any]] = {"chains": 2, "warmup": 20, "draws": 10}

    chains: int = 4
    draws: int = 500
    temperature: float = 1.0
    likelihood_temperature: float = 1.0

    @abstractmethod
    def warm_up(self, program: Program, runner: Runner) -> Chains:
        """Start and tune the chains."""

    @abstractmethod
    def examine(self, program: Program, chains: Chains, stats: dict[str, np.ndarray]) -> Findings:
        """The method's own checks of the run so far."""

    def run(self, program: Program, runner: Runner) -> Result:
        self._require_memory(program, self.draws)
        return self._sample(program, runner, self.warm_up(program, runner), self.draws, None)

    def extend(self, program: Program, runner: Runner, result: Result, draws: int) -> Result:
        self._require_memory(program, result.predictor.shape[1] + draws)
        return self._sample(program, runner, result.state, draws, {"weights": result.predictor.draws, **result.stats})

    def _sample(
        self, program: Program, runner: Runner, chains: Chains, draws: int, earlier: dict[str, np.ndarray] | None
    ) -> Result:
        kernel, states, thin, batch_size = chains
        interrupted = False
        try:
            states, stats = runner.run(
                program, kernel, states, draws * thin, phase="sampling", thin=thin, batch_size=batch_size
            )
        except Interrupted as stopped:
            states, stats, interrupted = stopped.states, stopped.records, True
            if earlier is None and not stats["weights"].size:
                raise
        if earlier is not None:
            stats = {name: np.concatenate([earlier[name], new], axis=1) for name, new in stats.items()}
        chains = chains._replace(states=states)
        predictor = WeightDraws(stats.pop("weights"), np.asarray(program.params))
        findings = self.examine(program, chains, stats)
        path = program.path(batch_size)
        return Result(predictor, path, findings, is_mcmc=True, stats=stats, state=chains, interrupted=interrupted)

    def _require_memory(self, program: Program, draws: int) -> None:
        """The draws may take half of the free memory, since using them makes a copy."""
        needed = self.chains * draws * program.size * np.dtype(program.model.numerics.dtype).itemsize
        allowed = psutil.virtual_memory().available / 2
        allowed = float(min(program.layout.processes.gather(allowed)))
        if needed > allowed:
            factor, thin = math.ceil(needed / allowed), getattr(self, "thin", None)
            sparser = f"thin={thin * factor}" if thin else f"{factor} times the `thin`"
            raise ModelError(
                f"{self.chains} × {draws} draws of {program.size:,} weights take {needed / 1e9:.1f} GB, but there is "
                f"room for {allowed / 1e9:.1f} GB. That run fits with draws={max(draws // factor, 1)} and {sparser}."
            )
