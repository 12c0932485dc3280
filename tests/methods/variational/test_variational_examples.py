"""The examples show what they say."""

import pytest

from examples import gap_uncertainty, misspecified_model, sequential_learning

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _write_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_batches_in_turn_come_near_the_whole():
    errors = sequential_learning.main()
    assert errors["After batch 3"] < min(0.8 * errors["After batch 1"], 2 * errors["All at once"])


def test_point_estimates_have_no_doubt_in_the_gap():
    ratios = gap_uncertainty.main(["map", "laplace"])
    assert ratios["map"] == 0
    assert 0.4 < ratios["laplace"] < 2.5


def test_a_poor_approximation_scores_best():
    comparison = misspecified_model.main()
    table = comparison.table
    assert table.at["mean-field", "log_likelihood"] > table.at["nuts", "log_likelihood"] + 1
    assert table.at["mean-field", "w2"] > 10 * table.at["floor", "w2"]
    assert "only by being a poor approximation" in comparison.verdict
