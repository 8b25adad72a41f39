"""Workbooks as programs other than Excel write them, in and out."""

import datetime
import re
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import openpyxl
import pytest
import xlsxwriter

from app.tables import export
from app.tables.files import TableFile
from solvers.core.errors import InputError
from solvers.options import chain
from tests.app.tables.test_files import formatted, workbook

ROWS = [["state", "cost", "twice"], ["good", 1, "=2*B2"], ["worn", "=B2+4", 10]]


def by_xlsxwriter(rows, **values):
    file = BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet("Data")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        for cell, value in values.items():
            sheet.write_formula(cell, "=B2+4", None, value)
    return file.getvalue()


def edited(content, *changes):
    file = BytesIO()
    with ZipFile(BytesIO(content)) as old, ZipFile(file, "w") as new:
        for name in old.namelist():
            part = old.read(name)
            for pattern, replacement in changes:
                part = re.sub(pattern, replacement, part)
            new.writestr(name, part)
    return file.getvalue()


def read(content):
    return TableFile(content, "xlsx").read()


@pytest.mark.parametrize("content", [by_xlsxwriter(ROWS), workbook(Data=ROWS)], ids=["0", "nothing"])
def test_a_formula_that_was_never_calculated_is_refused_by_cell(content):
    table = read(content)
    assert table.cells("state").tolist() == ["good", "worn"]
    with pytest.raises(InputError, match="cell B3 of the sheet 'Data' was never calculated"):
        table.numbers("cost", blank=0)


@pytest.mark.parametrize(
    ("rows", "cell"),
    [([["state", "cost"], ["=A9", "=B9"]], "A2"), ([["state", "cost", "=A9"], ["a", 1, 2]], "C1")],
)
def test_so_is_one_that_leaves_a_header_or_all_rows_empty(rows, cell):
    with pytest.raises(InputError, match=f"cell {cell} "):
        read(workbook(Data=rows))


def test_a_calculated_formula_gives_its_value_even_if_that_is_0():
    assert read(by_xlsxwriter(ROWS, B3=5)).numbers("cost").tolist() == [1, 5]
    assert read(edited(by_xlsxwriter(ROWS), (rb' fullCalcOnLoad="1"', b""))).numbers("cost").tolist() == [
        1,
        0,
    ]


def test_a_table_may_start_anywhere_on_its_sheet():
    content = workbook(Data=[[], [], *([None, None, *row] for row in ROWS)])
    assert read(content).cells("state").tolist() == ["good", "worn"]
    with pytest.raises(InputError, match="cell D5 "):
        read(content).numbers("cost")


def test_strict_open_xml_opens():
    content = edited(
        by_xlsxwriter([["state", "cost", "time"], ["good", 1.5, 777], ["worn", "=B2+4", None]]),
        (rb"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml"),
        (rb"schemas.openxmlformats.org/officeDocument/2006", b"purl.oclc.org/ooxml/officeDocument"),
        (rb"><v>777<", b' t="d"><v>2027-01-15<'),
    )
    table = read(content)
    assert table.cells("time").tolist() == ["2027-01-15", None]
    with pytest.raises(InputError, match="cell B3"):
        table.numbers("cost")


def test_a_stray_cell_far_away_is_named_rather_than_filling_the_memory():
    book, file = openpyxl.Workbook(), BytesIO()
    book.active.append(["state", "cost"])
    book.active["XFD1048576"] = "x"
    book.save(file)
    with pytest.raises(InputError, match="as far as XFD1048576"):
        read(file.getvalue())


def test_a_map_finds_its_sheet_and_header():
    content = workbook(
        Notes=[["Type", "Draft"], ["By", "Ann"]], Data=[["Plant", "North"], ["Level", "Spend"], [1, 2]]
    )
    table = TableFile(content, "xlsx").read({"state": "Level", "cost": "Spend"})
    assert table.numbers("cost").tolist() == [2]


def test_a_rate_shown_as_a_percentage_is_taken_at_its_word():
    curve = formatted([["Years", "Rate"], [1, 0.45]], B2="0%")
    rows = [{"type": "call", "spot": 100, "strike": 50, "expiry": 1, "volatility": 0}]
    assert chain(rows=rows, defaults={"rate": curve}).rows.price == pytest.approx([100 - 50 * np.exp(-0.45)])


def test_a_time_of_day_is_kept():
    table = read(workbook(Data=[["expiry"], [datetime.datetime(2027, 1, 4, 16)]]))
    assert table.cells("expiry").tolist() == ["2027-01-04 16:00:00"]


def written(columns, folder):
    file = BytesIO()
    export.write_workbook(file, export.sheets_of("Result", columns), str(folder))
    return openpyxl.load_workbook(file)


def test_text_is_written_as_text_and_numbers_as_numbers(tmp_path):
    labels = ["=1+1", "{=A1}", "007", "http://example.com", "<r><t>x</t></r>", "#N/A", 7, 2**60]
    values = np.array([1.5, np.nan, np.inf, 0, -2, 1e-300, 3, 4])
    header, *rows = written({"=name": labels, "value": values}, tmp_path)["Result"].iter_rows()
    assert [(cell.value, cell.data_type) for cell in header] == [("=name", "s"), ("value", "s")]
    assert [row[0].value for row in rows] == [*labels[:-1], str(2**60)]
    assert "".join(row[0].data_type for row in rows) == "ssssssns"
    assert [row[1].value for row in rows] == [1.5, None, None, 0, -2, 1e-300, 3, 4]


def test_a_table_past_excels_limits_goes_on_in_further_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "SHEET_ROWS", 3)
    monkeypatch.setattr(export, "SHEET_COLUMNS", 2)
    book = written({name: np.arange(4) for name in "abc"}, tmp_path)
    assert {sheet.title: list(sheet.values) for sheet in book} == {
        "Result": [("a", "b"), (0, 0), (1, 1)],
        "Result (2)": [("a", "b"), (2, 2), (3, 3)],
        "Result (3)": [("c",), (0,), (1,)],
        "Result (4)": [("c",), (2,), (3,)],
    }
