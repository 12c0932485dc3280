"""Plots of what `bnnppl.evaluate` and `bnnppl.bandits` return."""

from bnnppl.plot.bandits import *  # noqa: F403
from bnnppl.plot.priors import *  # noqa: F403
from bnnppl.plot.uncertainty import *  # noqa: F403
