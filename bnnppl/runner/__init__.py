"""What methods share: compiled blocks of steps, minibatches, chains on cores, thinning and progress."""

from bnnppl.runner.kernel import Kernel, Tick, keep_if_finite
from bnnppl.runner.runner import Runner

__all__ = ["Kernel", "Runner", "Tick", "keep_if_finite"]
