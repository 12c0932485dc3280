"""The outcome of `compare`."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
from rich.console import RenderableType

from bnnppl.evaluate import monte_carlo
from bnnppl.evaluate.priors import PriorCheck
from bnnppl.evaluate.results import FLOOR, Measurement, Result, Setting
from bnnppl.evaluate.verdict import Verdict, judge
from bnnppl.posterior import Posterior
from bnnppl.posterior.prior import OFF_SCALE_NOTE
from bnnppl.report import advice, terminal


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Methods set against a reference posterior. Print it, or see `table`, `verdict`, `posteriors` and `to_html`."""

    setting: Setting
    reference: Result
    names: list[str]  # of the methods, in the order given
    results: dict[str, Result]  # of those that ran
    errors: dict[str, str]  # of those that failed
    floor: dict[str, dict[str, float]]  # the distances between halves of the reference, "near" and "far"
    prior: PriorCheck | None  # None if the prior cannot be sampled

    @property
    def prior_flags(self) -> list[str]:
        """A sentence for each way in which the prior does not suit the data."""
        if self.prior is not None:
            return self.prior.flags
        return [note for note in self.reference.posterior.notes if note.startswith(OFF_SCALE_NOTE)]

    @property
    def posteriors(self) -> dict[str, Posterior]:
        """The reference's posterior and that of each method that ran (from its first seed), by name."""
        return {result.name: result.posterior for result in (self.reference, *self.results.values())}

    @property
    def converged(self) -> bool:
        """Whether the reference has converged. If not, nothing is ranked."""
        return self.reference.diagnosis.status == "converged"

    def ranks(self, region: str = "near") -> dict[str, int]:
        """The rank of each method that aims at the reference's posterior, nearest first. Ties share a rank.

        `region` is "near" for the test rows or "far" for the inputs between and beyond the data.
        """
        rivals = [result for result in self.results.values() if self.converged and not result.other_target]
        gaps = {result.name: result.measured.regions[region].gap for result in rivals}
        return monte_carlo.rank({name: gap for name, gap in gaps.items() if pd.notna(gap.high)})

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for the reference, each method and the floor; see docs/comparing.md for the columns."""
        ranks = self.ranks()
        table: dict[str, dict[str, Any]] = {}
        for name in (self.reference.name, *self.names):
            if name in self.errors:
                table[name] = {"status": "failed", "error": self.errors[name]}
                continue
            result = self.results.get(name, self.reference)
            table[name] = _numbers(result.measured) | {
                "rank": ranks.get(name, float("nan")),
                "status": result.diagnosis.status,
                "other_target": result.other_target,
                "error": None,
            }
        table[FLOOR] = _with_suffixes(self.floor)
        return pd.DataFrame(list(table.values()), index=pd.Index(list(table), name="method"))

    @cached_property
    def findings(self) -> Verdict:
        """The verdict in parts: a headline, and sentences about each method."""
        return judge(self)

    @property
    def verdict(self) -> str:
        """What the numbers say, in plain sentences."""
        return str(self.findings)

    def to_html(self, path: str | os.PathLike[str], extra: Any = ()) -> None:
        """Write the report as one self-contained page. An existing file is replaced only once the page is complete.

        `extra` holds results of `bnnppl.evaluate` and `compare_models`, or any DataFrames, to show in sections of their
        own: a list, or a dict by title.
        """
        from bnnppl.evaluate.sections import extra_sections, own_sections  # Matplotlib is slow to import
        from bnnppl.report import page

        colours = page.colours_of(self)
        page.write(self, path, [*own_sections(self, colours), *extra_sections(extra, colours)])

    def for_command_line(self) -> Comparison:
        """The same results, without the advice that only Python could follow."""

        def reworded(messages: Any) -> list[str]:
            return list(filter(None, map(advice.for_command_line, messages)))

        def of(result: Result) -> Result:
            diagnosis = replace(result.diagnosis, problems=reworded(result.diagnosis.problems))
            posterior = replace(result.posterior, notes=tuple(reworded(result.posterior.notes)))
            return replace(result, diagnosis=diagnosis, posterior=posterior)

        results = {name: of(result) for name, result in self.results.items()}
        errors = {name: advice.for_command_line(error) or error for name, error in self.errors.items()}
        prior = self.prior and replace(
            self.prior, flags=reworded(self.prior.flags), verdict=advice.for_command_line(self.prior.verdict)
        )
        return replace(self, reference=of(self.reference), results=results, errors=errors, prior=prior)

    def __rich__(self) -> RenderableType:
        return terminal.render(self)

    def __repr__(self) -> str:
        return terminal.as_text(self)


def _numbers(measured: Measurement) -> dict[str, float]:
    distances = _with_suffixes({name: region.distances for name, region in measured.regions.items()})
    return {"seconds": measured.seconds, **measured.scores, **distances}


def _with_suffixes(distances: dict[str, dict[str, float]]) -> dict[str, float]:
    return distances["near"] | {f"{name}_far": value for name, value in distances["far"].items()}
