"""The most probable weights."""

from dataclasses import dataclass

from bnnppl.methods.method import Result
from bnnppl.methods.trained.mode import PointDraws, Training
from bnnppl.program import Program
from bnnppl.runner import Runner


@dataclass(frozen=True, kw_only=True)
class MAP(Training):
    """One network, at a mode of the density over the unconstrained weights. It has no epistemic doubt.

    The noise level and the scales of a hierarchical prior would collapse at the joint mode, so they maximise the
    Laplace evidence instead (MacKay, 1992). The settings are those of `Training`.
    """

    name = "map"
    mesh_axes = ("rows",)

    def run(self, program: Program, runner: Runner) -> Result:
        modes = self.find_modes(program, runner)
        return Result(PointDraws(modes.vectors[None]), modes.path, modes.findings, objective=modes.trace)
