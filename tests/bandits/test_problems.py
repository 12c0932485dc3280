"""The problems, against their definitions, and their files."""

import numpy as np
import pandas as pd
import pytest

import bnnppl as bp
from bnnppl import bandits

RNG = np.random.default_rng(0)


def mushrooms(rows=200, edible=120):
    return pd.DataFrame({"odor": np.resize(list("alnf"), rows), "class": np.where(np.arange(rows) < edible, "e", "p")})


def assert_uniform_regret(problem, exact, steps=20_000):
    run = bandits.uniform(problem, steps)
    error = np.diff(run.regret).std() / steps**0.5
    assert run.regret.shape == (steps,)
    assert run.regret[-1] / steps == pytest.approx(exact, abs=4 * error)
    assert run.uniform_regret[-1] / steps == pytest.approx(exact, abs=4 * error)
    assert error < 0.03 * exact


@pytest.mark.parametrize("radius", [0.7, 0.95])
def test_uniform_play_on_the_wheel_has_the_closed_form_regret(radius):
    assert_uniform_regret(bandits.wheel(radius), 0.16 * radius**2 + 39.16 * (1 - radius**2))


def test_uniform_play_on_mushrooms_has_the_closed_form_regret(tmp_path):
    mushrooms().to_csv(tmp_path / "mushroom.csv", index=False)
    problem = bandits.mushroom(tmp_path)
    assert_uniform_regret(problem, 2.5 * 0.6 + 7.5 * 0.4)
    _, rewards, means = problem.rounds(4000, np.random.default_rng(0))
    poisonous = rewards[means[:, 1] < 0, 1]
    assert (set(rewards[:, 0]), set(rewards[means[:, 1] > 0, 1]), set(poisonous)) == ({0}, {5}, {5, -35})
    assert poisonous.mean() == pytest.approx(-15, abs=2)


def test_each_outer_quadrant_of_the_wheel_belongs_to_one_arm():
    contexts, rewards, means = bandits.wheel(0.7).rounds(2000, np.random.default_rng(0))
    is_outer, best = np.hypot(*contexts.T) >= 0.7, means.argmax(1)
    assert (best[~is_outer] == 0).all()
    owners = {(arm, *np.sign(context)) for arm, context in zip(best[is_outer], contexts[is_outer], strict=True)}
    assert owners == {(1, 1, 1), (2, -1, 1), (3, -1, -1), (4, 1, -1)}
    errors = rewards - means
    assert (errors[means == 50].std(), errors[means < 50].std()) == pytest.approx((0.01, 0.05), rel=0.1)


def test_a_table_deals_each_row_once_and_pays_for_its_label():
    labels = np.resize(["pear", "apple", "fig"], 30)
    problem = bandits.classification(np.arange(30), labels)
    contexts, rewards, _ = problem.rounds(45, np.random.default_rng(0))
    assert sorted(contexts[:30]) == list(range(30))
    assert (np.array(["apple", "fig", "pear"])[rewards.argmax(1)] == labels[contexts]).all()
    assert_uniform_regret(problem, 2 / 3, steps=2000)


def test_a_frame_is_encoded():
    frame = pd.DataFrame({"size": RNG.normal(1000, 50, 30), "colour": np.resize(["red", "green", "blue"], 30)})
    contexts = bandits.classification(frame, np.arange(30) % 2).contexts
    np.testing.assert_allclose(contexts[:, 0], (frame["size"] - frame["size"].mean()) / frame["size"].std(ddof=0))
    np.testing.assert_array_equal(contexts[:, 1:], pd.get_dummies(frame["colour"]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros(5), "one label for each of the 30 rows"),
        (np.zeros(30), "same value"),
        (np.arange(30) / 7, "too many for classes"),
        (np.resize([0, 1, np.nan], 30), "no label at row 2"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(bp.DataError, match=message):
        bandits.classification(np.arange(30.0), labels)


@pytest.mark.parametrize(
    ("name", "file", "target"),
    [
        ("shuttle", "shuttle.csv.gz", "class"),
        ("covertype", "bandits/covertype_subset.csv.gz", "Cover_Type"),
        ("adult", "bandits/adult.csv", "occupation"),
    ],
)
def test_a_published_table_is_found_and_its_target_is_hidden(tmp_path, name, file, target):
    (tmp_path / "bandits").mkdir()
    labels = np.arange(40) % 4
    frame = pd.DataFrame({target: labels + 1, "a": RNG.normal(size=40), "b": RNG.normal(size=40)})
    frame.to_csv(tmp_path / file, index=False)
    for data in (tmp_path, str(tmp_path / file)):
        problem = getattr(bandits, name)(data)
        assert (problem.name, problem.arms, problem.contexts.shape) == (name, 4, (40, 2))
        np.testing.assert_array_equal(problem.rewards.argmax(1), labels)


def test_jester_offers_the_last_eight_jokes(tmp_path):
    ratings = pd.DataFrame(RNG.uniform(-10, 10, (20, 40)).round(2)).add_prefix("joke")
    ratings.to_csv(tmp_path / "jester.csv", index=False)
    problem = bandits.jester(tmp_path)
    assert problem.contexts.shape == (20, 32)
    np.testing.assert_allclose(problem.rewards, ratings.iloc[:, 32:])
    ratings.iloc[:, :39].to_csv(tmp_path / "jester.csv", index=False)
    with pytest.raises(bp.DataError, match="39 columns"):
        bandits.jester(tmp_path)


@pytest.mark.parametrize("name", ["mushroom", "shuttle", "adult", "covertype", "jester"])
def test_a_missing_file_says_where_it_is_published(tmp_path, name):
    for data in (tmp_path, tmp_path / f"{name}.csv"):
        with pytest.raises(bp.DataError, match=rf"{name}\.csv is missing\. It is published as .*(uci|berkeley)\.edu"):
            getattr(bandits, name)(data)


def test_unknown_classes_and_ambiguous_folders_are_refused(tmp_path):
    mushrooms().replace({"class": {"p": "x"}}).to_csv(tmp_path / "mushroom.csv", index=False)
    with pytest.raises(bp.DataError, match="must be e or p"):
        bandits.mushroom(tmp_path)
    mushrooms().to_csv(tmp_path / "mushrooms.csv", index=False)
    with pytest.raises(bp.DataError, match="several mushroom files"):
        bandits.mushroom(tmp_path)
