import csv

import openpyxl
import pandas as pd
import pytest

from loanwood.data.writing import check_output, write_table
from loanwood.errors import InputError

TEXTS = ["=1+1", "@SUM(A1)", "-2+3", "{=A1}", "-300,75", "Coruña, A", '<b>"x"</b>', "000123", "http://a.b"]
FRAME = pd.DataFrame({"=name": TEXTS, "id": 9007199254740993, "share": -0.1})


def test_csv_guards_formulas_but_not_numbers(tmp_path):
    write_table([FRAME[:4], FRAME[4:]], tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "id", "share"]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-2+3", *TEXTS[3:]]
    assert rows[0][1:] == ["9007199254740993", "-0.1"]


def test_a_workbook_holds_text_as_text(tmp_path):
    write_table(FRAME, tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(text, "s") for text in ["=name", *TEXTS]]
    assert [cell.value for cell in sheet[2][1:]] == ["9007199254740993", -0.1]


def test_parquet_is_exact(tmp_path):
    write_table([FRAME[:4], FRAME[4:]], tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), FRAME)


def test_months_bands_dates_and_blanks_are_written_as_people_read_them(tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2026-01", None], freq="M"),
            "band": pd.cut([1, 5], [0, 2]),
            "day": pd.to_datetime(["2026-01-31", None]),
            "mixed": [1.234, "all"],
        }
    )
    write_table(frame, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open() as file:
        assert list(csv.reader(file))[1:] == [["2026-01", "(0, 2]", "2026-01-31", "1.2340"], ["", "", "", "all"]]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_a_failure_midway_leaves_the_old_file(tmp_path, name):
    def parts():
        yield FRAME
        raise InputError("a bad cell")

    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="a bad cell"):
        write_table(parts(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_output_must_have_a_known_format_and_spare_the_input(tmp_path):
    (tape := tmp_path / "tape.csv").touch()
    with pytest.raises(InputError, match="also an input"):
        check_output(tmp_path / "." / "tape.csv", tape)
    with pytest.raises(InputError, match=r"ends in \.csv"):
        check_output(tmp_path / "a.json", tape)
