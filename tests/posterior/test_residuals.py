"""A fit that takes signal for noise is told from one that leaves only noise."""

import numpy as np
import pytest

import bnnppl as bp
from bnnppl.posterior.residuals import missed_signal


def wave(seed=0, rows=100):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 2.5, rows) * rng.choice([-1, 1], rows)
    return x, np.sin(2 * x) + 0.3 * x, rng.normal(0, 0.2, rows)


def test_a_missed_wave_is_found_in_any_units_and_beside_masked_targets():
    x, f, noise = wave()
    y = np.where(np.arange(100) % 7, 1e6 + 50 * (f + 2 * x + noise), np.nan)
    (sentence,) = missed_signal({"a": 1e9 + x, "constant": np.ones(100)}, y, 1e6 + 100 * x)
    assert "Neighbouring rows" in sentence
    assert missed_signal(x, y, 1e6 + 50 * (f + 2 * x)) == ()


@pytest.mark.parametrize("rows", [20, 40, 100])
def test_noise_raises_no_alarm_even_on_repeated_rows(rows):
    for seed in range(100):
        x, f, noise = (np.tile(part, 4) for part in wave(seed, rows))
        assert missed_signal(x, f + noise, f) == ()


def test_flat_predictions_are_pointed_out_where_neighbours_tell_nothing():
    x = np.random.default_rng(0).normal(size=(100, 30))
    (sentence,) = missed_signal(x, x[:, 0] * x[:, 1], 0.01 * x[:, 0])
    assert "nearly the same" in sentence


def test_classes():
    x, f, _ = wave()
    labels = np.digitize(f, [-0.2, 0.2]).astype(float)
    assert "Neighbouring rows" in missed_signal(x, labels, np.full((100, 3), 1 / 3))[0]
    assert missed_signal(x, labels, np.eye(3)[labels.astype(int)]) == ()


def test_diagnose_says_when_dead_relu_units_leave_the_wave_as_noise():
    x, f, noise = wave()
    model = bp.nn.mlp(activation="relu")
    flat = bp.fit(model, x, f + noise, "mean-field")
    assert np.std(flat.predict(x).mean - f) > 0.9 * f.std()
    assert "takes signal for noise" in flat.diagnose().problems[0]
    mended = bp.fit(model, x, f + noise, bp.MeanField(likelihood_temperature=0.1))
    assert np.std(mended.predict(x).mean - f) < 0.2 * f.std()
    assert not any("for noise" in problem for problem in mended.diagnose().problems)
