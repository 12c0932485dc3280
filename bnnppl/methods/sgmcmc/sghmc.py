"""Stochastic-gradient Hamiltonian Monte Carlo."""

from dataclasses import dataclass

from bnnppl.methods.sgmcmc.sampler import StochasticGradient


@dataclass(frozen=True, kw_only=True)
class SGHMC(StochasticGradient):
    """Hamiltonian dynamics on minibatches, with friction in place of a Metropolis test (Chen et al. 2014).

        r ← βr - h∇Ũ(θ) + N(0, 2(1 - β)MT - h²V̂),    θ ← θ + hM⁻¹r

    Ũ is a batch's estimate of minus the log posterior. The draws are biased by an amount that shrinks with the step;
    `diagnose` reports each site's kinetic and configurational temperatures, which should be near `temperature`.

    Args:
        warmup: Steps that find the posterior and tune the rest, which is then frozen. None: a third of a default run.
            A large or convolutional network first takes up to 1,500 steps of Adam, which a given number includes.
        thin: Steps between draws. None: 10 or more, by the number of rows and the cost of a step.
        batch_size: None: a fifth of the rows, but from 32 to 512, or to 128 with convolutions. Never more than all.
        step_size: h, in units of the mass. None finds it from the curvature and the gradient's noise. Under the
            identity mass, a learning rate on the mean loss of N rows is h²N. A function, such as an Optax schedule,
            is given the number of steps since warm-up.
        schedule: "constant", or "decaying": h² falls as (1 + steps/delay)^-0.55, where the delay is 100 draws.
        momentum: β, the share of the momentum that a step keeps. The friction is 1 - β. None: from 0.9 to 0.99,
            the more the slower the slowest weight moves.
        mass: M, estimated from the curvature: "diagonal", "layerwise" (one number for each site) or "identity".
        gradient_noise: V̂, the gradient's variance that is taken off the injected noise: "zero", or a "diagonal"
            estimate from warm-up.
    """

    name = "sghmc"

    momentum: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("momentum", self.momentum is None or 0 <= self.momentum < 1, "at least 0 and below 1")

    @property
    def friction(self) -> float | None:
        return None if self.momentum is None else 1 - self.momentum
