"""Workbooks and Parquet files."""

import datetime
import io
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bnnppl import DataError
from bnnppl.tables import ReadOptions, limits, read_table, workbook

FLATS = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-10", periods=12),
        "city": ["Zürich", "New York"] * 6,
        "size": np.arange(12) + 20.5,
        "price": 1000 + 7 * np.arange(12),
    }
)
ROWS = [list(FLATS), *FLATS.to_numpy().tolist()]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def xlsx(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def parquet(columns, **options):
    pq.write_table(pa.table(columns), "table.parquet", **options)
    return "table.parquet"


SAVED_AS = {
    "xls": lambda: Path(__file__).with_name("flats.xls"),
    "xlsx": lambda: xlsx(Flats=ROWS),
    "offset, with a title and a footnote": lambda: xlsx(
        Flats=[[None, None, *row] for row in [[], ["Prices"], [], *ROWS, [], ["Source: a survey"]]]
    ),
    "after a list of the columns": lambda: xlsx(Empty=[], Key=[[name, "meaning"] for name in FLATS], Flats=ROWS),
    "numbers stored as text": lambda: xlsx(Flats=[list(map(str, row)) for row in ROWS]),
    "parquet": lambda: parquet(FLATS),
    "parquet with an index": lambda: parquet(FLATS.set_axis(np.arange(12) ** 2).astype({"city": "category"})),
    "parquet in groups": lambda: parquet(FLATS, row_group_size=5),
    "parquet with deltas": lambda: parquet(FLATS, use_dictionary=False, column_encoding={"city": "DELTA_BYTE_ARRAY"}),
    "parquet of text": lambda: parquet(FLATS.astype(str)),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_format_gives_the_same_table(form):
    assert read_table(SAVED_AS[form]()).frame.to_dict("list") == FLATS.to_dict("list")


def test_sheets_are_named_and_can_be_chosen():
    path = xlsx(Flats=ROWS, Others=ROWS[:4])
    assert "Read the sheet 'Flats', and not 'Others'" in read_table(path).notes[0]
    assert len(read_table(path, ReadOptions(sheet="others")).frame) == 3
    with pytest.raises(DataError, match=r"no sheet 'Houses'\. The sheets are 'Flats', 'Others'"):
        read_table(path, ReadOptions(sheet="Houses"))


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_sheets_own_numbers_ignore_the_decimal_mark_of_its_text(decimal):
    rows = [["a", "b", "at"], [1.234, "0,5", datetime.time(6, 30)], [5.678, "#DIV/0!", datetime.time(18)]]
    frame = read_table(xlsx(Flats=rows), ReadOptions(decimal=decimal)).frame
    np.testing.assert_array_equal(frame, [[1.234, 0.5, 6.5], [5.678, np.nan, 18]])


def test_the_row_above_tells_repeated_names_apart():
    rows = [[None, "before", None, "after"], ["day", "price", "size", "price"], *([1, 2, 3, 4],) * 3]
    assert list(read_table(xlsx(Flats=rows)).frame) == ["day", "price (before)", "size", "price (after)"]


def test_parquets_own_types():
    table = read_table(
        parquet(
            {
                "cost": [Decimal("1.25"), None],
                "sold": [True, None],
                "day": [datetime.date(2024, 1, 2), None],
                "zoned": pd.to_datetime(["2024-01-02 01:00", None]).tz_localize("Europe/Oslo"),
                "at": [datetime.time(6, 30), None],
                "took": [datetime.timedelta(minutes=2), None],
                "city": ["Oslo", None],
                "tags": [["a"], []],
            }
        )
    )
    day = pd.Timestamp("2024-01-02")
    assert table.frame.iloc[0].tolist() == [1.25, "True", day, day, 6.5, 120, "Oslo"]
    assert table.frame.iloc[1].isna().all()
    assert table.notes == ("Left out 'tags': lists, records or bytes.",)


@pytest.mark.parametrize("form", ["xls", "xlsx", "parquet"])
def test_a_file_that_is_cut_short_is_refused(form):
    whole = Path(SAVED_AS[form]()).read_bytes()
    Path("cut").write_bytes(whole[: len(whole) // 3])
    with pytest.raises(DataError, match="damaged"):
        read_table("cut")


@pytest.mark.parametrize("part", ["xl/worksheets/sheet1.xml", "xl/styles.xml"])
def test_a_workbook_that_unpacks_too_far_is_refused_unread(monkeypatch, part):
    with zipfile.ZipFile(io.BytesIO(Path(xlsx(Flats=ROWS)).read_bytes())) as source:
        parts = {name: source.read(name) for name in source.namelist()}
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in parts.items():
            packed.writestr(name, content + b" " * 2_000_000 * (name == part))
    assert len(read_table("book.xlsx").frame) == 12
    monkeypatch.setattr(workbook, "SMALL", 1_000_000)
    monkeypatch.setattr(openpyxl, "load_workbook", None)
    with pytest.raises(DataError, match="limit of 100 times its size"):
        read_table("book.xlsx")


@pytest.mark.parametrize(
    ("limit", "columns"),
    [
        ("rows", {"a": np.zeros(100_001)}),
        ("cells", {"a": np.zeros(60_000), "b": np.zeros(60_000)}),
        ("bytes", {"a": ["x" * 200_000]}),
        ("bytes", {"a": ["x" * 200] * 1000}),
    ],
)
def test_limits_apply_to_what_a_parquet_file_unpacks_to(monkeypatch, limit, columns):
    path = parquet(columns, compression="zstd")
    assert Path(path).stat().st_size < 10_000
    monkeypatch.setitem(limits.LIMITS, limit, 100_000)
    with pytest.raises(DataError, match=f"limit of 100,000 {limit}"):
        read_table(path)
