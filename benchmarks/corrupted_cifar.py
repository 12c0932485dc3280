"""CIFAR-10 under seven corruptions, and against CIFAR-100 (Ovadia et al., 2019). The same command resumes."""

import bnnppl as bp
from benchmarks.judging import Benchmark, Sizes, detection, main_scores, print_table


def judge(fitted, test, others):
    return {"corruptions": bp.evaluate.shift(fitted, *test), **detection(fitted, test.x, others)}


def main(arguments=None):
    sizes = Sizes(rows=50_000, test_rows=1000, steps=1000, draws=10)
    benchmark = Benchmark("corrupted_cifar", __doc__, sizes, arguments)
    test, others = (benchmark.images(f"cifar{n}_subset", "test", benchmark.sizes.test_rows) for n in (10, 100))
    found = benchmark.run(*benchmark.split("cifar10_subset"), judge, test, others.x)

    print(f"Scored on {len(test.y)} images of CIFAR-10 and {len(others.y)} of CIFAR-100.")
    # The corruptions share their images. The mean of their standard errors is an upper bound on that of their mean.
    means = found["corruptions"].groupby(["intensity", "method"], sort=False).mean()
    clean, severe = (means.xs(intensity) for intensity in (0, 5))
    print_table("Clean", main_scores(clean) | {"AUROC against CIFAR-100": (found["detection"], "auroc")})
    print_table("The mean over the corruptions at intensity 5", main_scores(severe))
    benchmark.save(bp.plot.shift(found["corruptions"], "log_likelihood"), "cifar-corruptions")
    benchmark.save(bp.plot.uncertainty_cdf(found["entropy"]), "cifar-entropy")


if __name__ == "__main__":
    main()
