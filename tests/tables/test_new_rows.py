"""Reading the rows to predict like the fitted ones, and marking those that are far."""

import numpy as np
import pandas as pd
import pytest

from bnnppl import DataError
from bnnppl.tables import Encoding, Extent, ReadOptions, Schema, Target, prepare, read_table

FITTED = "city;day;weight;price\n" + "".join(
    f"{('Oslo', 'average', '007')[i % 3]};{10 + i}/01/2024;1.00{i % 10},5 kg;{i}\n" for i in range(12)
)
LONE = "size,price\n" + "".join(f"{i}.5,{i}\n" for i in range(11))
NAMELESS = "".join(f"{i};{i},5;{2 * i + 1}\n" for i in range(11))
GAP, DAY = "?", pd.Timestamp("2024-02-01")


@pytest.fixture
def read(tmp_path):
    def read(text, fitted=FITTED, target="price", first=None, **options):
        (path := tmp_path / "table.csv").write_text(fitted)
        schema = prepare(read_table(path, first), target).schema
        path.write_text(text)
        frame = read_table(path, ReadOptions(**options), schema).frame
        assert len(schema.encoding.apply(frame)) == len(frame)
        return frame.astype(object).where(frame.notna(), GAP).to_numpy().tolist()

    return read


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("city;day;weight\n007;01/02/2024;1.002\n", [["007", DAY, 1002]]),
        ("WEIGHT;note;Day;city;price\n1.002 kg;x;01/02/2024;Oslo;lost\n", [["Oslo", DAY, 1002]]),
        ("city,day,weight\nOslo,01/02/2024,1.002\n", [["Oslo", DAY, 1.002]]),
        (
            "city;day;weight\nOslo;02/13/2024;1,5\nOslo;02/01/2024;\n",
            [["Oslo", DAY.replace(day=13), 1.5], ["Oslo", DAY, GAP]],
        ),
        ("city;day;weight\nRome;;\n;;\n\naverage;;\n", [["Rome", GAP, GAP], [GAP] * 3, ["average", GAP, GAP]]),
        ("city;day;weight\n;;5\n;;\n", [[GAP, GAP, 5], [GAP] * 3]),
        ("city;day;weight;price\n;;-;$\n;;5;\n", [[GAP, GAP, 5]]),
        ("New flats\ncity;day;weight;price\n;;kg;EUR\n;;5;\nTotal;;5;\n;;;\n;;;\n", [[GAP, GAP, 5]]),
    ],
)
def test_rows_are_read_like_the_fitted_ones_and_none_is_lost(read, text, rows):
    assert read(text) == rows


@pytest.mark.parametrize(
    ("text", "rows"),
    [("size\n1.5\n\n2\n\n", [1.5, GAP, 2]), ('Size\n1,5\n""\n', [1.5, GAP]), ("price,size\n,3\n", [3])],
)
def test_a_lone_input(read, text, rows):
    assert read(text, LONE) == [[value] for value in rows]


@pytest.mark.parametrize("text", ["7;2,5;3\n", "2,5;3\n", "2;3\n2,5;3\n"])
def test_a_file_without_names_may_lack_the_target(read, text):
    assert read(text, NAMELESS, "1") == [[2.5, 3]]


def test_marks_of_missing_values_are_remembered(read):
    assert read("size\n-1\n", LONE, first=ReadOptions(missing=("-1",))) == [[GAP]]


@pytest.mark.parametrize(
    ("text", "fitted", "cause"),
    [
        ("city;day;weigth\nOslo;;5\n", FITTED, "no column 'weight'. Did you mean 'weigth'"),
        ("city;day;weight\nOslo;;heavy\n", FITTED, "Line 2, column 'weight': 'heavy' is not a number"),
        ("city;day;weight\nOslo;;5 g\n", FITTED, "is in 'g', but the fitted values were in 'kg'"),
        ("Oslo;;5;1\n", FITTED, "No line holds the names.*--header 0"),
        ("city;day;weight\n", FITTED, "no rows of data"),
        ("size\n7%\n", LONE, "is in '%', but the fitted values were bare numbers"),
        ("size;price\n1,234;\n", LONE, "'1,234' is ambiguous"),
    ],
)
def test_rows_that_are_unlike_the_fitted_ones_are_refused(read, text, fitted, cause):
    with pytest.raises(DataError, match=cause):
        read(text, fitted)


def test_far_rows_are_marked_with_their_reason():
    rng = np.random.default_rng(0)
    height = rng.normal(170, 10, 500)
    dose = rng.uniform(0, 1, 500) + 5 * rng.integers(2, size=500)
    frame = pd.DataFrame(
        {"arm": ["a", "b"] * 250, "height": height, "span": height + rng.normal(size=500), "dose": dose}
    )
    encoding = Encoding.fit(frame)
    schema = Schema.of(encoding, Target("y"), encoding.apply(frame))
    assert not schema.remarks(frame, encoding.apply(frame))[0].any()
    cases = {
        ("a", 170, 171, 0.5): (False, "ok"),
        ("c", 170, 171, 0.5): (True, "unseen label in arm"),
        (None, 170, None, 0.5): (False, "gap in arm"),
        (None, 250, 251, 0.5): (True, "unusual value in height"),
        ("a", 170, 171, 3.0): (True, "unusual value in dose"),
        ("a", 160, 180, 0.5): (True, "unusual combination"),
    }
    new = pd.DataFrame(list(cases), columns=frame.columns)
    assert list(zip(*schema.remarks(new, encoding.apply(new)), strict=True)) == list(cases.values())


@pytest.mark.parametrize(("rows", "inputs"), [(100, 3), (1000, 20), (200, 300), (100, 0)])
def test_few_rows_like_the_fitted_ones_are_jointly_far(rows, inputs):
    x, new = np.random.default_rng(0).normal(size=(2, rows, inputs))
    assert Extent.of(x, np.arange(inputs)).jointly_outside(new).mean() <= 0.02
