from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bnnppl as bp
from bnnppl.evaluate import corrupt
from bnnppl.evaluate.uncertainty.corruptions import OF_IMAGES
from bnnppl.tables.encoding import Encoding
from bnnppl.tables.schema import Schema
from bnnppl.tables.target import Target


@pytest.fixture(scope="module")
def images():
    """Smooth colour images, wider than high, that reach from black to white."""
    rng = np.random.default_rng(0)
    waves = rng.uniform(0.05, 0.25, (2, 30, 1, 1, 3))
    down, across = np.arange(24)[:, None, None], np.arange(32)[:, None]
    return np.round(127.5 + 127.5 * np.sin(waves[0] * down + waves[1] * across)).astype(np.uint8)


@pytest.mark.parametrize("kind", OF_IMAGES)
def test_a_corruption_grows_with_its_intensity_and_is_the_same_in_any_type_or_layout(kind, images):
    before = images.copy()
    steps = [corrupt(images, kind, intensity) for intensity in range(6)]
    distances = [np.abs(step.astype(int) - images).mean() for step in steps]
    assert distances[0] == 0
    assert (np.diff(distances) > 0).all()
    assert steps[3].dtype == np.uint8
    np.testing.assert_array_equal(images, before)
    floats = corrupt(np.float32(images / 127.5 - 1), kind, 3)
    assert floats.dtype == np.float32
    np.testing.assert_allclose((floats + 1) * 127.5, steps[3], atol=0.501)
    np.testing.assert_array_equal(corrupt(np.moveaxis(images, -1, 1), kind, 3), np.moveaxis(steps[3], -1, 1))
    if kind != "noise":
        np.testing.assert_allclose(corrupt(images[..., 1], kind, 3).astype(int), steps[3][..., 1], atol=1)


def test_corruptions_have_their_stated_sizes():
    rng = np.random.default_rng(0)
    square, point = rng.uniform(0.2, 0.6, (50, 16, 16)), np.zeros((50, 41, 41))
    point[:, 20, 20], offsets = 1, np.arange(41) - 20

    def changed(x, kind, intensity):
        return corrupt(x, kind, intensity, value_range=(0, 1))

    assert (changed(square, "noise", 1) - square).std() == pytest.approx(0.05, rel=0.03)
    assert changed(point, "blur", 4)[0].sum(0) @ offsets**2 == pytest.approx((41 / 16) ** 2, rel=0.01)
    np.testing.assert_allclose(changed(square, "contrast", 2).std((1, 2)), 0.49 * square.std((1, 2)))
    np.testing.assert_allclose(changed(square, "brightness", 5), np.minimum(square + 0.5, 1))
    blocks = square.reshape(50, 4, 4, 4, 4).mean((2, 4)).repeat(4, 1).repeat(4, 2)
    np.testing.assert_allclose(changed(square, "pixelation", 5), blocks)
    np.testing.assert_allclose(changed(square, "rotation", 6), np.rot90(square, axes=(1, 2)))
    moves = np.argwhere(changed(point, "translation", 5))[:, 1:] - 20
    np.testing.assert_allclose(np.hypot(*moves.T), np.full(50, 41 / 4), atol=0.71)
    assert np.abs(moves.mean(0)).max() < 3


def test_a_raw_table_keeps_its_categories_text_gaps_and_signs():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(0, 50, 2000), "mass": rng.exponential(size=2000)}, index=range(5, 2005))
    frame = frame.assign(code=rng.integers(4, size=2000), flag=rng.choice([-0.3, 1.7], 2000), name="a", level=2.5)
    frame.loc[7, "size"] = np.nan
    noisy, moved = corrupt(frame, "noise", 5), corrupt(frame, "offset", 2)
    pd.testing.assert_frame_equal(noisy.iloc[:, 2:], frame.iloc[:, 2:])
    pd.testing.assert_frame_equal(noisy.isna(), frame.isna())
    assert (noisy["size"] - frame["size"]).std() == pytest.approx(50, rel=0.05)
    np.testing.assert_allclose((moved["size"] - frame["size"]).dropna().abs(), 0.4 * frame["size"].std(), rtol=0.01)
    assert noisy.mass.min() > 0


def test_of_a_dict_only_the_arrays_that_suit_are_corrupted(images, x):
    parts = {"image": images, "table": x[:30], "index": np.arange(30)}
    for kind, expected in {"noise": ["image", "table"], "blur": ["image"], "offset": ["table"]}.items():
        assert [name for name, part in corrupt(parts, kind, 3).items() if (part != parts[name]).any()] == expected


def test_bad_corruptions_are_named(images, x):
    for arguments, message in [
        ((images, "fog", 1), "no corruption called 'fog'"),
        ((images, "blur", -1), "0 or more"),
        ((x, "blur", 1), "For this x there is: noise, offset"),
        ((x > 0, "noise", 1), "needs a column of measurements"),
        ((0 * images, "noise", 1), "value_range"),
    ]:
        with pytest.raises(ValueError, match=message):
            corrupt(*arguments)


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_each_row_of_the_shift_table_scores_the_shifted_rows(classifier, x, labels):
    fits = {"z": classifier, "a": bp.evaluate.temperature_scaling(classifier, x, labels)}
    shifts = {"tails": "tails", "noise": "noise", "own": lambda x, intensity: x / (1 + intensity)}
    table = bp.evaluate.shift(fits, x, labels, shifts=shifts, intensities=[2], resamples=20)
    far = np.sort(np.argsort(-np.square((x - x.mean(0)) / x.std(0)).sum(1))[:196])
    for name, fitted in fits.items():
        for key, rows in {
            ("own", 0): (x, labels),
            ("own", 2): (x / 3, labels),
            ("noise", 2): (corrupt(x, "noise", 2), labels),
            ("tails", 2): (x[far], labels[far]),
        }.items():
            expected = bp.evaluate.scores(fitted, *rows, resamples=20).iloc[0]
            np.testing.assert_array_equal(table.loc[name, key[0]].loc[key[1]], expected)
    by_default = bp.evaluate.shift(classifier, x, labels, intensities=[], resamples=0)
    assert list(by_default.index.unique("shift")) == ["noise", "offset", "tails"]


def test_a_posterior_of_a_raw_table_takes_that_tables_text_and_labels(classifier, x, labels):
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2]})
    encoding = Encoding.fit(frame)
    raw = replace(classifier, table=Schema.of(encoding, Target("kind", ("ant", "bee", "cat")), encoding.apply(frame)))
    names = pd.Series(np.array(["ant", "bee", "cat"])[labels]).where(np.arange(len(x)) > 0)
    options = {"shifts": ["noise", "tails"], "intensities": [2], "resamples": 0}
    found = bp.evaluate.shift(raw, frame.assign(note="unused"), names, **options)
    expected = bp.evaluate.shift(classifier, x, np.where(names.isna(), np.nan, labels), **options)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
