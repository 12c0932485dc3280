"""Referral of diabetic retinopathy (Filos et al., 2019) on RetinaMNIST, clean and under a simulated change of camera.

The task is to tell moderate or worse disease, grades 2 to 4, from the rest. The same command resumes.
"""

import numpy as np

import bnnppl as bp
from benchmarks.judging import Benchmark, Images, Sizes, detection, print_table

CAMERAS = ("clean", "other-camera")


def through_another_camera(x):
    """A cooler white balance, a brighter tone curve, darker edges, a softer lens and a noisier sensor."""
    offsets = np.linspace(-1, 1, x.shape[1])
    vignette = 1 - 0.15 * (offsets[:, None] ** 2 + offsets**2)[..., None]
    x = np.round(255 * ((x / 255 * [0.85, 1.0, 1.15] * vignette) ** 0.8).clip(0, 1)).astype(np.uint8)
    x = bp.evaluate.corrupt(x, "blur", 1, value_range=(0, 255))
    return bp.evaluate.corrupt(x, "noise", 0.4, value_range=(0, 255))


def judge(fitted, test, other):
    found = detection(fitted, test.x, other)
    for camera, x in zip(CAMERAS, (test.x, other), strict=True):
        found[f"{camera}-referral"] = bp.evaluate.referral(fitted, x, test.y)
        found[f"{camera}-scores"] = bp.evaluate.scores(fitted, x, test.y)
    return found


def main(arguments=None):
    benchmark = Benchmark("retinopathy", __doc__, Sizes(rows=1080, test_rows=400, steps=800), arguments)
    most = {"train": benchmark.sizes.rows, "val": None, "test": benchmark.sizes.test_rows}
    graded = [benchmark.images("retinamnist", part, rows) for part, rows in most.items()]
    training, validation, test = (Images(x, (grade >= 2).astype(int)) for x, grade in graded)
    found = benchmark.run(training, validation, judge, test, through_another_camera(test.x))

    print(f"Scored on {len(test.y)} images, of which {test.y.mean():.0%} show disease.")
    for camera in CAMERAS:
        table = found[f"{camera}-referral"]
        everything, half = (table.xs(share, level="kept") for share in (1, 0.5))
        columns = {
            "Accuracy, %": (everything, "accuracy"),
            "On the surer half": (half, "accuracy"),
            "AUC": (everything, "auc"),
            "AUC on the surer half": (half, "auc"),
            "Log-likelihood": (found[f"{camera}-scores"], "log_likelihood"),
        }
        if camera != "clean":
            columns["AUROC of the change"] = (found["detection"], "auroc")
        print_table(camera, columns)
        benchmark.save(bp.plot.referral(table), f"retina-{camera}")


if __name__ == "__main__":
    main()
