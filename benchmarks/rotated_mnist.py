"""MNIST under rotation, and against the letters of notMNIST (Ovadia et al., 2019). The same command resumes."""

import bnnppl as bp
from benchmarks.judging import Benchmark, Sizes, detection, main_scores, print_table

DEGREES = 15  # in one step of intensity


def judge(fitted, test, letters):
    rotation = bp.evaluate.shift(fitted, *test, shifts="rotation", intensities=(1, 2, 3, 4, 6, 8, 10, 12))
    rotation = rotation.rename(lambda intensity: DEGREES * intensity, level="intensity")
    return {"rotation": rotation, **detection(fitted, test.x, letters)}


def main(arguments=None):
    benchmark = Benchmark("rotated_mnist", __doc__, Sizes(rows=10_000, test_rows=2000, steps=1200), arguments)
    test, letters = (benchmark.images(name, "test", benchmark.sizes.test_rows) for name in ("mnist", "notmnist"))
    found = benchmark.run(*benchmark.split("mnist"), judge, test, letters.x)

    print(f"Scored on {len(test.y)} digits and {len(letters.y)} letters.")
    upright, turned = (found["rotation"].xs(("rotation", angle), level=["shift", "intensity"]) for angle in (0, 60))
    print_table("Upright", main_scores(upright) | {"AUROC against notMNIST": (found["detection"], "auroc")})
    print_table("Rotated by 60°", main_scores(turned))
    figure = bp.plot.shift(found["rotation"], ["accuracy", "log_likelihood", "calibration_error"])
    figure.set_size_inches(8.4, 3.3)
    for axes in figure.axes:
        axes.set(title="", xlabel="Rotation, degrees", xticks=range(0, 181, 45))
    benchmark.save(figure, "mnist-rotation")
    benchmark.save(bp.plot.uncertainty_cdf(found["entropy"]), "mnist-entropy")


if __name__ == "__main__":
    main()
