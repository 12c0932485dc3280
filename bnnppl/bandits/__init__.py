"""Contextual bandits: whether a method's uncertainty is good enough to explore with (Riquelme et al., 2018)."""

from bnnppl.bandits.baselines import EpsilonGreedyAgent, LinearAgent, NeuralLinearAgent, UniformAgent
from bnnppl.bandits.playing import Run, epsilon_greedy, linear, neural_linear, play, thompson, uniform
from bnnppl.bandits.problems import Problem, Rounds, classification, wheel
from bnnppl.bandits.published import adult, covertype, jester, mushroom, shuttle
from bnnppl.bandits.sampling import Agent

__all__ = [
    "Agent",
    "EpsilonGreedyAgent",
    "LinearAgent",
    "NeuralLinearAgent",
    "Problem",
    "Rounds",
    "Run",
    "UniformAgent",
    "adult",
    "classification",
    "covertype",
    "epsilon_greedy",
    "jester",
    "linear",
    "mushroom",
    "neural_linear",
    "play",
    "shuttle",
    "thompson",
    "uniform",
    "wheel",
]
