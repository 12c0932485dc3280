"""Stochastic-gradient Langevin dynamics."""

from dataclasses import dataclass

from bnnppl.methods.sgmcmc.sampler import StochasticGradient


@dataclass(frozen=True, kw_only=True)
class SGLD(StochasticGradient):
    """Gradient descent on minibatches, with just the noise that makes it sample (Welling and Teh 2011).

        θ ← θ - εM⁻¹∇Ũ(θ) + N(0, 2εTM⁻¹ - ε²M⁻²V̂)

    It is `SGHMC` without momentum, which mixes far more slowly on most networks, and takes the same other settings.

    Args:
        step_size: ε. Papers that write ε/2 and √ε mean twice this. A learning rate on the mean loss of N rows is εN.
        mass: "identity" gives plain SGLD. "diagonal" and "layerwise" precondition it (Li et al. 2016), with an M
            that is frozen after warm-up: one that went on adapting would change the density sampled.
    """

    name = "sgld"
    step_power = 2

    @property
    def friction(self) -> float:
        return 1.0
