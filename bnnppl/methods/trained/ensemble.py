"""Deep ensembles."""

from dataclasses import dataclass, replace

from bnnppl.methods.method import Result
from bnnppl.methods.trained.mode import PointDraws, Training
from bnnppl.program import Program
from bnnppl.runner import Runner


@dataclass(frozen=True, kw_only=True)
class DeepEnsemble(Training):
    """Networks trained as by `MAP`, each from its own start and on its own batches (Lakshminarayanan et al., 2017).

    Each member is one draw, so predictions are the equal mixture of the members'. They train on all cores.

    Args:
        members: How many networks. The other settings are those of `Training`.
    """

    name = "ensemble"
    mesh_axes = ("chains", "rows")

    members: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_count("members", 2)

    def run(self, program: Program, runner: Runner) -> Result:
        modes = self.find_modes(program, runner, self.members)
        findings = modes.findings
        if len(program.layers) == 1:
            warning = (
                "With no hidden layer the members are likely to find the same mode, and show no doubt. Try Laplace."
            )
            findings = replace(findings, warnings=(*findings.warnings, warning))
        return Result(PointDraws(modes.vectors[None]), modes.path, findings, objective=modes.trace)
