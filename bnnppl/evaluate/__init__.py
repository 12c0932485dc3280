"""Judging priors, and judging posteriors: against held-out outcomes, and against a reference in function space."""

from bnnppl.evaluate.comparing import compare  # noqa: F401
from bnnppl.evaluate.comparison import Comparison  # noqa: F401
from bnnppl.evaluate.priors import *  # noqa: F403
from bnnppl.evaluate.uncertainty import *  # noqa: F403
