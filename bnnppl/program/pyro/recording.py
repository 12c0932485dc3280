"""A Pyro program on one number of rows, as statements that NumPyro can make."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpyro
import torch

from bnnppl.errors import ModelError
from bnnppl.program.blame import users_line
from bnnppl.program.execution import Message
from bnnppl.program.pyro.distributions import (
    Untranslatable,
    flat_over_support,
    masked,
    translate,
    translate_constraint,
)
from bnnppl.program.pyro.expression import Node, call, conform, constant, evaluate, needed
from bnnppl.program.pyro.recorder import Recorder
from bnnppl.program.pyro.running import Run


@dataclass(frozen=True, eq=False)
class Statement:
    kind: Literal["param", "latent", "observed", "deterministic"]
    name: str
    value: Node  # an input, for a `param` or a latent
    distribution: Node | None = None
    scale: Node | float = 1.0
    density: Node | None = None  # the log density at `value`, where `distribution` only gives the support
    initial: Node | None = None
    constraint: Node | None = None
    plates: tuple[tuple[str, int], ...] = ()  # names and sizes, leftmost first

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.value, self.distribution, self.scale, self.density, self.constraint


@dataclass(frozen=True, eq=False)
class Recording:
    data: tuple[Any, Any]  # the inputs that stand for x and y
    statements: list[Statement]

    @property
    def nodes(self) -> list[Node]:
        return needed([statement.parts for statement in self.statements])

    @property
    def structure(self) -> tuple[str, ...]:
        """What recordings of one program on different numbers of rows have in common."""
        operations = [node.operation for node in self.nodes if node.operation not in ("", "constant", "expand")]
        return (*(statement.name for statement in self.statements), *operations)

    def bind(self, x: Any, y: Any) -> dict[Node, Any]:
        pairs = zip(jax.tree.leaves(self.data), jax.tree.leaves((x, y)), strict=True)
        return {node: conform(node, value) for node, value in pairs}

    def replay(self, x: Any, y: Any) -> None:
        """Make the program's statements in NumPyro."""
        known = self.bind(x, y)
        for site in self.statements:
            if site.kind == "param":
                initial, constraint = evaluate((site.initial, site.constraint), known)
                known[site.value] = numpyro.param(site.name, initial, constraint=constraint)
            elif site.kind == "deterministic":
                numpyro.deterministic(site.name, evaluate(site.value, known))
            else:
                _sample(site, known)


def _sample(site: Statement, known: dict[Node, Any]) -> None:
    distribution, scale = evaluate(site.distribution, known), evaluate(site.scale, known)
    with nullcontext() if isinstance(scale, float) and scale == 1 else numpyro.handlers.scale(scale=scale):
        if site.kind == "observed":
            numpyro.sample(site.name, distribution, obs=evaluate(site.value, known))
        else:
            known[site.value] = numpyro.sample(site.name, distribution)
        if site.density is not None:
            numpyro.factor(f"{site.name} (density)", evaluate(site.density, known))


class RecordedRun(Run):
    def record(self, function: Callable[..., Any], x: Any, y: Any) -> Recording:
        self.recorder, self.statements = Recorder(), list[Statement]()

        def recorded(x: Any, y: Any) -> None:
            with self.recorder.recording():
                function(x, y)

        data = jax.tree.map(self.recorder.bind, (x, y))
        self.run(recorded, x, y)
        recording = Recording(data, self.statements)
        for node in recording.nodes:
            if node.refusal:
                raise ModelError(node.refusal)
        return recording

    def on_param(self, name: str, value: torch.Tensor, constraint: Any) -> None:
        with self.recorder.paused():
            initial = constant(value.numpy(force=True))
        try:
            support = translate_constraint(constraint, self.recorder)
        except Untranslatable as error:
            raise ModelError(f"The constraint {error} of {name!r}{users_line()} has no counterpart in JAX.") from None
        self.statements.append(Statement("param", name, self.recorder.bind(value), initial=initial, constraint=support))

    def on_sample(self, site: Message) -> None:
        name, recorder = site["name"], self.recorder
        if site["infer"].get("_deterministic"):
            self.statements.append(Statement("deterministic", name, recorder.node(site["value"])))
            return
        is_latent = site["value"] is None
        if is_latent:
            with recorder.paused():
                site["value"] = self.placeholder(site["fn"])
        value = recorder.bind(site["value"]) if is_latent else recorder.node(site["value"])
        try:
            distribution, density = self._translated(site, is_latent)
        except Untranslatable as error:
            raise ModelError(f"Site {name!r}{users_line()} uses {error}, which has no counterpart in JAX.") from None
        scale = recorder.node(site["scale"]) if torch.is_tensor(site["scale"]) else float(site["scale"])
        frames = sorted((frame.dim, frame.name, frame.size) for frame in site["cond_indep_stack"] if frame.vectorized)
        plates = tuple(frame[1:] for frame in frames)
        kind: Any = "latent" if is_latent else "observed"
        self.statements.append(Statement(kind, name, value, distribution, scale, density, plates=plates))

    def _translated(self, site: Message, is_latent: bool) -> tuple[Node, Node | None]:
        """A prior needs only a density, so one that NumPyro lacks has its `log_prob` recorded."""
        fn, mask = site["fn"], site["mask"]
        try:
            distribution = translate(fn, self.recorder)
        except Untranslatable:
            if not is_latent or fn.support.is_discrete:
                raise
            density = self.recorder.node(fn.log_prob(site["value"]))
            if mask is not None:
                density = call(jax.numpy.where, self.recorder.node(torch.as_tensor(mask)), density, 0.0)
            return flat_over_support(fn, self.recorder), density
        return distribution if mask is None else masked(distribution, mask, self.recorder), None
