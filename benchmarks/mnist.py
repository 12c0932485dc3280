"""LeNet on all of MNIST with each method's defaults. The goal is 98.5% test accuracy in ten minutes on two cores."""

import resource
import time
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.measuring import in_new_process

METHODS = ["sghmc", "cyclical-sgld", "vogn", "mean-field", "ensemble", "mc-dropout", "laplace", "swag"]


def run(path: Path, method: str, held_out: int) -> str:
    import bnnppl as bp

    with np.load(path) as data:
        x, y, x_test, y_test = (data[name] for name in ("x_train", "y_train", "x_test", "y_test"))
    if held_out:
        x, y, x_test, y_test = x[:-held_out], y[:-held_out], x[-held_out:], y[-held_out:]
    began, spent = time.perf_counter(), time.process_time()
    posterior = bp.fit(bp.nn.lenet(), x, y, method)
    fitted = time.perf_counter()
    probs = posterior.predict(x_test).probs
    predicted = time.perf_counter()
    log_likelihood = np.log(probs[np.arange(len(y_test)), y_test]).mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    both = time.process_time() - spent
    return (
        f"| {method} | {bp.metrics.accuracy(probs, y_test):.2%} | {log_likelihood:.4f} "
        f"| {bp.metrics.calibration_error(probs, y_test):.4f} | {fitted - began:.0f} | {predicted - fitted:.0f} "
        f"| {both:.0f} | {peak:.1f} | {posterior.diagnose().status} |"
    )


def main() -> None:
    parser = tables.command_line(__doc__)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--held-out", type=int, default=0, help="score on this many training rows, for tuning")
    options = parser.parse_args()
    path = tables.find(options.data, "images/mnist.npz")
    print("| Method | Accuracy | Log-likelihood | Calibration error | Fit, s | Predict, s | CPU, s | GB | Status |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|---|")
    for method in options.methods:
        print(in_new_process(run, path, method, options.held_out), flush=True)


if __name__ == "__main__":
    main()
