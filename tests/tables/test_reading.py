import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnnppl import DataError
from bnnppl.tables import ReadOptions, layout, limits, read_table

HEADER = "day,city,size,price"
ROWS = [f"2024-01-{10 + i},{('Zürich', 'New York')[i % 2]},{20 + i}.5,{1000 + 7 * i}" for i in range(12)]
CLEAN = "\n".join([HEADER, *ROWS, ""])
EXPECTED = {
    "day": list(pd.date_range("2024-01-10", periods=12)),
    "city": ["Zürich", "New York"] * 6,
    "size": list(np.arange(12) + 20.5),
    "price": list(1000.0 + 7 * np.arange(12)),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="table.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(folder / name, ReadOptions(**options))

    return read


@pytest.fixture(scope="module")
def column(read):
    def column(cells, **options):
        text = "key;value\n" + "".join(f"{index};{cell}\n" for index, cell in enumerate(cells))
        return read(text, **options).frame["value"].tolist()

    return column


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark, CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "stated separator": "sep=:\n" + CLEAN.replace(",", ":"),
    "spaces": CLEAN.replace("New York", '"New York"').replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing separators": CLEAN.replace("\n", ",,\n") + ",,,,,\n",
    "title": "Prices, by city\n\n" + CLEAN,
    "padded title": "Prices,,,\nExported,2024-05-01,,\n,,,\n" + CLEAN,
    "group names": "when,flat,flat,flat\n" + CLEAN,
    "units": "\n".join([HEADER, "date,name,m2,EUR", *ROWS]),
    "second section": "\n".join([HEADER, *ROWS[:6], "", "Second half", HEADER, *ROWS[6:], "Source: a survey"]),
    "average": CLEAN + "Average,,26,1038.5\n",
    "unlabelled totals": CLEAN + ",,312,12462\n",
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "colour codes": CLEAN.replace("city", "\x1b[31mcity\x1b[0m"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED_AS[form]).frame.to_dict("list") == EXPECTED


def test_gzip_and_a_named_encoding(read):
    assert read(gzip.compress(CLEAN.encode()), "table.CSV.GZ").frame.to_dict("list") == EXPECTED
    assert read(CLEAN.encode("utf-16"), encoding="utf-16").frame.to_dict("list") == EXPECTED


def test_lines_left_out_are_named(read):
    table = read("\n".join(["Title", HEADER, *ROWS * 9, "2024-02-01,Bern,20.5 1000", "Total,,1,2"]))
    assert table.frame.index.tolist() == list(range(3, 111))
    assert [note.split(":")[0] for note in table.notes] == [f"Left out line {line}" for line in (1, 111, 112)]


@pytest.mark.parametrize(
    ("text", "options", "names", "rows"),
    [
        ("\n".join(ROWS), {}, ["1", "2", "3", "4"], 12),
        ("1,5;2,5\n3,5;4,5\n", {}, ["1", "2"], 2),
        ("a,x\nb,y\na,y\nb,x\n", {}, ["1", "2"], 4),
        ("colour,shape\nb,y\na,y\nb,x\n", {}, ["colour", "shape"], 3),
        ("0,1,2\n5,6,7\n0,1,2\n", {}, ["0", "1", "2"], 2),
        ("400,402,fat\n5,6,7\n8,9,1\n", {}, ["400", "402", "fat"], 2),
        ("2019,2020\n5,6\n7,8\n", {"header": 1}, ["2019", "2020"], 2),
        ("0,1,2\n5,6,7\n8,9,1\n", {"header": 0}, ["1", "2", "3"], 3),
        (",a,a\n0,6,7\n1,9,1\n", {}, ["1", "a (column 2)", "a (column 3)"], 2),
        ("a,b,c\n1,,\n5,6,7\n8,9,1\n", {}, ["a", "b", "c"], 3),
        ("a,b,c\n1,2,3\n4,5,inf\n", {"ignore": ("C",)}, ["a", "b"], 2),
    ],
)
def test_names_and_rows(read, text, options, names, rows):
    frame = read(text, **options).frame
    assert (list(frame), len(frame)) == (names, rows)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234.5", "12", "1,23,456"], {}, [1234.5, 12, 123456]),
        (["1.234,5", "1\u00a0000", "1,5e3"], {}, [1234.5, 1000, 1500]),
        (["1.234", "0.567"], {}, [1.234, 0.567]),
        (["1.234", "5.678"], {"decimal": ","}, [1234, 5678]),
        (["(3.5)", "2-", "−1", "１２"], {}, [-3.5, -2, -1, 12]),
        (["$5", "-$1,200.50", "0"], {}, [5, -1200.5, 0]),
        (["12 kg", "7.5kg"], {}, [12, 7.5]),
        (["1", "?", "N/A", "#DIV/0!", "-", "", "2"], {}, [1, *[np.nan] * 5, 2]),
        (["1,5", "-200", "-200,0", "lost"], {"missing": ("-200", "LOST")}, [1.5, np.nan, np.nan, np.nan]),
        (["1", "2", "3", "-999"], {"missing": ("",)}, [1, 2, 3, -999]),
        (["18.30.00", "6:15 pm", "12:00 AM"], {}, [18.5, 18.25, 0]),
    ],
)
def test_numbers(column, cells, options, expected):
    np.testing.assert_array_equal(column(cells, **options), expected)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=2, max_size=4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_round_trip(column, cents, marks):
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert column(cells, missing=()) == [amount / 100 for amount in cents]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["01/02/2024", "13/02/2024 18:30"], {}),
        (["2/1/24", "2/13/24 6:30 PM"], {}),
        (["01.02.2024", "13.02.2024 18:30:00"], {}),
        (["1 Feb 2024", "February 13, 2024 18:30"], {}),
        (["2024/02/01", "2024-02-13T19:30:00+01:00"], {}),
        (["24-02-01", "24-02-13 18:30"], {"dates": "ymd"}),
    ],
)
def test_dates(column, cells, options):
    assert column(cells, **options) == [pd.Timestamp("2024-02-01"), pd.Timestamp("2024-02-13 18:30")]


def test_one_column_settles_the_conventions_of_the_others(read):
    frame = read("a;b;c;d\n1.234;0,5;01/02/2024;13/02/2024\n5.678;1,5;02/02/2024;14/02/2024\n").frame
    assert (frame["a"].tolist(), frame["c"].dt.month.tolist()) == ([1234, 5678], [2, 2])
    assert read("a,b\n1.234,1\n5.678,2\n").frame["a"].tolist() == [1.234, 5.678]


@pytest.mark.parametrize(
    "cells", [["none", "mild", "-", "+"], ["0", "1", "2"] * 9 + ["3+"] * 2, ["1st", "2nd", "3rd"], ["1_2", "3_4"]]
)
def test_labels_stay_text(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1.234", "5"], r"Line 2, column 'value': '1.234' is ambiguous.*--decimal ',' to read it as 1234"),
        (["01/02/2024", "03/02/2024"], r"--dates 'dmy' to read it as 2024-02-01.*'mdy' to read it as 2024-01-02"),
        (["13/02/2024", "02/14/2024"], "Line 3.*is not a date written like '13/02/2024'"),
        (["1.5", "2.5", "3,5"], "Line 4.*'3,5' is not a number written like '1.5'"),
        ([*range(20), "about 5"], "Line 22.*'about 5' is not a number"),
        ([*(f"{n} kg" for n in range(20)), "300 g"], "'300 g' is not a number written like '0 kg'"),
        (["1", "-inf"], "Line 3.*is infinite"),
        (["1", "-3.4e38"], "Line 3.*too large"),
        (["1", "2", "3", "-999"], "Line 5.*--missing=-999"),
    ],
)
def test_doubtful_cells_are_named(column, cells, cause):
    with pytest.raises(DataError, match=cause):
        column(cells)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "is empty"),
        (HEADER, "a.csv", "no rows of data"),
        ("price\n1\n2\n", "a.csv", "two or more columns"),
        (CLEAN.encode("cp1252"), "a.csv", "Line 2 is not utf-8.*--encoding"),
        (CLEAN.replace(",1007", ",1,007"), "a.csv", "Line 3 has 5 cells where most lines have 4"),
        (CLEAN.replace("day,", ""), "a.csv", "Line 1 has 3 column names, but the rows have 4"),
        (CLEAN.replace(",1070", ',"1070'), "a.csv", "Line 12 has a stray or unclosed quote"),
        (gzip.compress(CLEAN.encode())[:-20], "a.csv.gz", "cannot be read"),
        (b"PK", "a.ods", "Save the table as CSV"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_malformed_files_are_refused_by_cause(read, content, name, cause):
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        read(content, name)


@pytest.mark.parametrize("limit", ["bytes", "cells", "rows", "columns"])
def test_limits_apply_to_what_is_inside_the_gzip(read, monkeypatch, limit):
    packed = gzip.compress(("1," * 1000 + "1\n").encode() * 2 + b"\n" * 1000)
    monkeypatch.setitem(limits.LIMITS, limit, 1000)
    assert len(packed) < 1000
    with pytest.raises(DataError, match=f"limit of 1,000 {limit}"):
        read(packed, "a.csv.gz")


def test_a_stand_in_that_several_columns_show_is_taken_as_missing(read):
    text = "a,b,c\n1,5,900\n2,6,300\n3,7,600\n-200,-200,-200\n"
    table = read(text)
    assert table.frame.iloc[-1].isna().all()
    assert "Took -200 to mark a missing value" in table.notes[0]
    with pytest.raises(DataError, match="--missing=-200"):
        read(text.replace("900", "-900"))


def test_a_long_file_is_stored_in_blocks_without_loss(read, monkeypatch):
    monkeypatch.setattr(layout, "_BLOCK", 1)
    frame = read("\n".join([HEADER, *ROWS * 200, "Total,,1,2"])).frame
    assert frame.to_dict("list") == {name: values * 200 for name, values in EXPECTED.items()}
