"""The networks that the fused kernel covers."""

import math
from dataclasses import dataclass
from itertools import pairwise

ACTIVATIONS = ("identity", "relu", "leaky_relu", "tanh", "sigmoid", "silu", "gelu", "gelu_exact", "erf")


@dataclass(frozen=True)
class Activation:
    """An elementwise function. "gelu" is the tanh form, and `slope` is that of "leaky_relu" below zero."""

    name: str
    slope: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in ACTIVATIONS:
            raise ValueError(f"Unknown activation {self.name!r}: choose from {', '.join(ACTIVATIONS)}.")
        if not math.isfinite(self.slope) or (self.slope and self.name != "leaky_relu"):
            raise ValueError(f"Only leaky_relu takes a slope, and a finite one, but {self.name} got {self.slope}.")


@dataclass(frozen=True)
class DenseChain:
    """Dense layers of `widths` = (inputs, hidden..., outputs), with an activation after each hidden layer."""

    widths: tuple[int, ...]
    activations: tuple[Activation, ...]

    def __post_init__(self) -> None:
        if len(self.widths) < 2 or min(self.widths) < 1:
            raise ValueError(f"A chain needs positive widths (inputs, hidden..., outputs), but got {self.widths}.")
        if len(self.activations) != len(self.widths) - 2:
            raise ValueError(
                f"Widths {self.widths} need {len(self.widths) - 2} activations, but got {len(self.activations)}."
            )

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (inputs, outputs)."""
        return list(pairwise(self.widths))
