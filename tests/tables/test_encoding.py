import dataclasses
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from bnnppl import DataError
from bnnppl.tables import Encoding, Table, Target, encoding, prepare

FLATS = pd.DataFrame(
    {
        "size": [10.0, np.nan, 30.0, 80.0],
        "city": ["Paris", "PARIS", "Rome", None],
        "garden": ["no", "yes", "No", "no"],
        "sold": pd.to_datetime(["2024-01-03", "2024-01-01", "2024-01-02", "2024-02-01"]),
    }
)


def test_each_kind_of_column():
    fitted = Encoding.fit(FLATS)
    assert dict(zip(fitted.names, fitted.apply(FLATS).T.tolist(), strict=True)) == {
        "size": [10, 30, 30, 80],
        "size is missing": [0, 1, 0, 0],
        "city = (missing)": [0, 0, 0, 1],
        "city = PARIS": [1, 1, 0, 0],
        "city = Rome": [0, 0, 1, 0],
        "garden = yes": [0, 1, 0, 0],
        "sold (days)": [2, 0, 1, 31],
    }
    assert json.loads(json.dumps(dataclasses.asdict(fitted)))["features"][0]["median"] == 30


def test_another_table_is_matched_by_name_and_may_hold_unseen_values():
    other = pd.DataFrame({"extra": [1], "SOLD": [None], "Garden ": ["shared"], "city": ["Oslo"], "size": [np.nan]})
    assert Encoding.fit(FLATS).apply(other).tolist() == [[30, 1, 0, 0, 0, 0.5, 1.5]]


def test_codes_match_whether_they_were_read_as_text_or_as_numbers():
    fitted = Encoding.fit(pd.DataFrame({"doors": ["2", "4", "5+"] * 2}))
    assert fitted.apply(pd.DataFrame({"doors": [4.0]})).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (FLATS.rename(columns={"size": "sizes"}), "no column 'size'. Did you mean 'sizes'"),
        (FLATS.assign(size=["1", "big", "3", "4"]), "Row 1, column 'size': 'big' is not a number"),
        (FLATS.assign(sold="soon"), "'soon' is not a date"),
    ],
)
def test_a_table_that_does_not_match_is_refused(other, cause):
    with pytest.raises(DataError, match=cause):
        Encoding.fit(FLATS).apply(other)


def test_columns_that_cannot_help_are_left_out():
    count = np.arange(20)
    useless = {
        "customerID": 97 * count,
        "Unnamed: 0": count,
        "same": 1.0,
        "blank": np.nan,
        "note": count.astype(str) + "th visit",
    }
    useful = {"year": 2000 + count, "acid": count, "price index": count**2, "store_id": count % 3}
    fitted = Encoding.fit(pd.DataFrame(useless | useful))
    assert fitted.names == list(useful)
    assert list(fitted.left_out.values()) == [*["an identifier"] * 2, "constant", "empty", "free text or identifiers"]
    with pytest.raises(DataError, match=r"No column is left.*'same': constant"):
        Encoding.fit(pd.DataFrame(useless))


def test_only_the_commonest_categories_get_inputs():
    frame = pd.DataFrame({"shop": [f"shop {n}" for n in [*range(60)] * 2 + [*range(10, 60)]]})
    np.testing.assert_array_equal(Encoding.fit(frame).apply(frame).sum(1)[:60], np.arange(60) >= 10)


def test_too_many_values_are_refused(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_ENCODED_VALUES", 20)
    with pytest.raises(DataError, match="limit of 20 values"):
        Encoding.fit(FLATS).apply(FLATS)


@pytest.mark.parametrize(
    ("name", "values", "task", "classes", "y"),
    [
        ("quality", [3.0, 5.0, 8.0], None, None, [3, 5, 8]),
        ("quality", [10.0, 2.0, 8.0], "classification", ("2", "8", "10"), [2, 0, 1]),
        ("glass type", [1.0, 7.0, 2.0], None, ("1", "2", "7"), [0, 2, 1]),
        ("sick", [1.0, -1.0, 1.0], None, ("-1", "1"), [1, 0, 1]),
        ("sick", [1.0, -1.0, 1.0], "regression", None, [1, -1, 1]),
        ("sick", [True, False, True], None, ("False", "True"), [1, 0, 1]),
        ("gene", ["aa", "Aa", "AA"], None, ("AA", "Aa", "aa"), [2, 1, 0]),
    ],
)
def test_task_and_labels(name, values, task, classes, y):
    column = pd.Series(values * 5, name=name)
    target = Target.fit(column, task)
    assert (target.classes, target.apply(column)[:3].tolist()) == (classes, y)


@pytest.mark.parametrize(
    ("values", "task", "cause"),
    [
        ([1.0] * 12, None, "same value in every row"),
        (list("abcdefghijkl"), None, "12 different values in 12 rows"),
        (["low", "high"] * 6, "regression", "'low' is not a finite number"),
        (pd.date_range("2024-01-01", periods=12), None, "holds dates"),
        ([1.0, 2.0, 3.0, np.nan] * 3, None, "At least 10 rows"),
    ],
)
def test_unusable_targets_are_refused(values, task, cause):
    with pytest.raises(DataError, match=cause):
        prepare(Table(pd.DataFrame({"x": np.arange(12.0), "y": values})), "y", task)


def test_rows_with_no_target_are_left_out_and_inputs_owe_nothing_to_the_targets():
    frame = pd.concat([FLATS] * 4, ignore_index=True).assign(Price=[np.nan, *range(15)])
    dataset = prepare(Table(frame), " price")
    assert dataset.y.tolist() == list(range(15))
    assert "Left out line 0: no target." in dataset.describe()
    reversed_targets = frame.assign(Price=[np.nan, *range(15, 0, -1)])
    np.testing.assert_array_equal(prepare(Table(reversed_targets), "price").x, dataset.x)


DAYS = ["2024-02-13", "2024-02-01", None]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([5, 1, None], "Int64"), [5, 1, 3]),
        (pd.array([True, False, None], "boolean"), [1, 0, 0.5]),
        (np.array([True, False, None]), [1, 0, 0.5]),
        (np.array([Decimal(5), Decimal(1), None]), [5, 1, 3]),
        (np.array([5, 1.0, pd.NA]), [5, 1, 3]),
        (["5.5", "1.5", "?"], [5.5, 1.5, 3.5]),
        (pd.to_timedelta(["5s", "1s", None]), [5, 1, 3]),
        (DAYS, [12, 0, 6]),
        (["13/02/2024", "01/02/2024", None], [12, 0, 6]),
        (pd.to_datetime(DAYS).date, [12, 0, 6]),
        (pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"), [12, 0, 6]),
        (pd.to_datetime(DAYS).to_period("D"), [12, 0, 6]),
    ],
)
def test_dataframes_from_python_whole_and_a_row_at_a_time(values, expected):
    frame = pd.DataFrame({0: values})
    fitted = Encoding.fit(frame)
    assert fitted.apply(frame).T.tolist() == [expected, [0, 0, 1]]
    assert [fitted.apply(frame[row : row + 1])[0, 0] for row in range(3)] == expected


@pytest.mark.parametrize("values", [pd.Categorical([10, 20, 30] * 2), ["10", "20", "30"] * 2])
def test_codes_that_were_made_categories_or_text_stay_so(values):
    assert Encoding.fit(pd.DataFrame({"shop": values})).names == ["shop = 10", "shop = 20", "shop = 30"]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame([[1, 2], [3, 4]], columns=[1, "1"]), "More than one column is called '1'"),
        (pd.DataFrame({"day": ["01/02/2024", "03/02/2024"]}), "may be 2024-02-01 or 2024-01-02. Convert the column"),
        (pd.DataFrame({"size": [1, np.inf]}), "Row 1, column 'size': 'inf' is not a finite number"),
    ],
)
def test_doubtful_dataframes_are_refused(frame, cause):
    with pytest.raises(DataError, match=cause):
        Encoding.fit(frame)
