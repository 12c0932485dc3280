"""What methods share: compiled blocks of steps, minibatches, chains on cores, thinning, progress, checkpoints."""

from bnnppl.runner.checkpoint import Checkpoint
from bnnppl.runner.kernel import Kernel, Tick, keep_if_finite
from bnnppl.runner.runner import Earlier, Interrupted, Runner, one_blas_thread

__all__ = ["Checkpoint", "Earlier", "Interrupted", "Kernel", "Runner", "Tick", "keep_if_finite", "one_blas_thread"]
