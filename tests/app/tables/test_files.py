import datetime
from base64 import b64decode, b64encode
from decimal import Decimal
from io import BytesIO

import numpy as np
import openpyxl
import polars as pl
import pytest

from app.tables.export import csv_parts
from app.tables.files import TableFile
from solvers.core.errors import InputError
from solvers.core.limits import limited

CLEAN = "state,next_state,probability,cost\n007,usé,0.7,1200.5\nNA,007,0.125,-3\nusé,NA,1,2000\n"
EXPECTED = {
    "state": ["007", "NA", "usé"],
    "next_state": ["usé", "007", "NA"],
    "probability": [0.7, 0.125, 1],
    "cost": [1200.5, -3, 2000],
}


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    file = BytesIO()
    book.save(file)
    return file.getvalue()


def read(content, format="csv", **more):
    table = TableFile(content.encode() if isinstance(content, str) else content, format, **more).read()
    labels = {name: table.labels(name) for name in ("state", "next_state")}
    columns = {name: coded.labels[coded.codes].tolist() for name, coded in labels.items()}
    return columns | {name: table.numbers(name).tolist() for name in ("probability", "cost")}


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2.000"),
    "quoted decimal commas": CLEAN.replace("0.7", '"0,7"').replace("0.125", '"0,125"'),
    "thousands": CLEAN.replace("1200.5", '"$1,200.50"').replace("2000", '"2,000"').replace("-3", "(3)"),
    "percentages": CLEAN.replace("0.7", "70%").replace("0.125", "12.5 %"),
    "header spelling": CLEAN.replace("state,next_state", " State , Next State"),
    "titles": 'sep=,\n"Machines,\nall of them"\nExported,today\n\n' + CLEAN,
    "title with commas": "Plant 3, line 2, March, draft, old, new\n" + CLEAN.replace(",", ";"),
    "full title": "Plant 3,line 2,March,cost\n" + CLEAN,
    "notes at the side": CLEAN.replace("cost", "cost,,") + ",,,,,a note\n",
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,\n  \nNA") + "\n\n",
    "footnotes": CLEAN + "\nSource: plant records\n,,,\n* In March,,,\n",
    "cost for a step": CLEAN.replace("cost", "Cost (€ per month)"),
    "spaces": CLEAN.replace(",", " , "),
    "index column": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    "split accent": CLEAN.replace("é", "e\u0301", 1),
    "units": CLEAN.replace("probability,cost", "Probability (%),Cost ($)")
    .replace("0.7", "70")
    .replace("0.125", "12.5%")
    .replace(",1,", ",100,"),
    "units, with decimal commas": CLEAN.replace("probability,cost", "Probability in %,Cost [EUR]")
    .replace(",", ";")
    .replace("0.7", "70")
    .replace("0.125", "12.5")
    .replace(";1;", ";100;")
    .replace(".", ","),
    "kept as text": CLEAN.replace("007", '="007"'),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_csv_as_people_save_it_reads_as_the_clean_one(form):
    assert read(SAVED_AS[form]) == EXPECTED


@pytest.mark.parametrize("label", ["≥5", "€5", "№1", '12" pipe'])
def test_a_label_stays_as_typed(label):
    content = f"state,action,cost\n{label},run,1\nnew,run,2\n".encode()
    assert TableFile(content, "csv").read().cells("state").tolist() == [label, "new"]


def test_a_table_may_have_one_column():
    for content, format in [
        (b"Quotes\nstrike\n40\n42,5\n", "csv"),
        (workbook(Data=[["Quotes"], ["Strike"], [40], [42.5]]), "xlsx"),
    ]:
        assert TableFile(content, format).read().numbers("strike").tolist() == [40, 42.5]


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pl.Series(["b", "a"], dtype=pl.Categorical), ["b", "a"]),
        (pl.Series([Decimal(7), Decimal(3)]), [7, 3]),
        (pl.Series([7, 3], dtype=pl.Int128), [7, 3]),
        (pl.Series([2**64 - 1, 3], dtype=pl.UInt64), [str(2**64 - 1), 3]),
        (pl.Series([b"b", b"a"]), ["b", "a"]),
        (pl.Series([datetime.date(2027, 1, 15)]), ["2027-01-15"]),
        (pl.Series([datetime.timedelta(hours=2)]), ["2:00:00"]),
        (pl.Series(["1٣"]), ["1٣"]),
    ],
)
def test_parquet_labels_may_be_of_any_plain_type(column, labels):
    file = BytesIO()
    pl.DataFrame({"state": column, "unused (%)": column}).write_parquet(file)
    assert TableFile(file.getvalue(), "parquet").read().labels("state").labels.tolist() == labels


def test_a_declared_charset_is_used():
    assert read(CLEAN.replace("usé", "износ").encode("cp1251"), charset="windows-1251")["state"][2] == "износ"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "Title\n\n" + CLEAN.replace("\nNA", "\n\nNA").replace("-3", "n/a"),
            "row 6 of the file, 'cost' is 'n/a'",
        ),
        (CLEAN.replace("0.125", "0,125"), "Row 3 of the file has more cells"),
        (CLEAN.replace("0.125", ""), "row 3 of the file, 'probability' is empty"),
        (CLEAN.replace("\nNA", "\n"), "row 3 of the file, 'state' is empty"),
        ("state;next_state;probability;cost\na;a;1;1.234\n", "decimals or thousands"),
        ('state,next_state,probability,cost\na,a,1,"1,234"\n', "decimals or thousands"),
        (CLEAN.replace("cost", "Probability"), "Two columns"),
        (CLEAN.replace("\nNA", '\n"NA'), "Row 3 of the file has a stray quotation mark"),
        (CLEAN.replace("2000", "20 30"), "row 4 of the file, 'cost' is '20 30'"),
        (CLEAN.encode("utf-16-le"), "known encoding"),
        ("\n \n", "no table"),
        (CLEAN.replace("probability", "Probability (%)"), "percentages or fractions"),
        (CLEAN.replace("cost", "Cost ($000)"), "needs the column 'cost'"),
        (CLEAN.replace("cost", "Cost ($ per unit)"), "needs the column 'cost'"),
        (CLEAN + "very worn\n\nSource: Ann\n", "row 5 of the file, 'next_state' is empty"),
        (CLEAN + "\nvery worn,NA\n", "row 6 of the file, 'probability' is empty"),
        (CLEAN + "\nlevel 7\n", "row 6 of the file, 'next_state' is empty"),
    ],
)
def test_a_fault_is_named_by_the_files_own_row(content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_a_workbook_reads_as_the_csv():
    rows = [["Machines"], [], list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]
    rows.insert(4, [])
    rows += [[], ["Source: plant records"]]
    cover = [["Report"], ["Author", "Ann"], ["Month", "March"]]
    assert read(workbook(Cover=cover, Data=rows), "xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Vol (%),Rate (% p.a.),Expiry (years)\n25,0.5,2", {"vol": 0.25, "rate": 0.005, "expiry": 2}),
        ("Strike (USD),Expiry (days),Yield (%)\n40,30,0", {"strike": 40, "expiry_(days)": 30, "yield": 0}),
        ("Spot (GBP),Strike (GBp)\n1,90", {"spot_(gbp)": 1, "strike_(gbp)": 90}),
        ("Price,Price (%)\n3,7", {"price": 3, "price_(%)": 7}),
        ("Reward [USD/week],Dividend ($/month)\n5,7", {"reward": 5, "dividend_($/month)": 7}),
        ("State (%),Cost €\n50,7", {"state": 50, "cost": 7}),
    ],
)
def test_only_a_unit_that_leaves_no_doubt_is_applied(content, columns):
    rows = content.splitlines()
    header, cells = rows[0].split(","), list(map(float, rows[1].split(",")))
    parquet = BytesIO()
    pl.DataFrame([cells], schema=header, orient="row").write_parquet(parquet)
    files = {"csv": content.encode(), "xlsx": workbook(Data=[header, cells]), "parquet": parquet.getvalue()}
    for format, file in files.items():
        table = TableFile(file, format).read()
        assert {name: table.numbers(name)[0] for name in table.columns} == columns


@pytest.mark.parametrize(
    ("header", "cells", "name", "words"),
    [("Yield [%]", "0.02", "yield", "percentages or fractions"), ("Note,Note", "1,2", "note", "Two columns")],
)
def test_a_doubtful_column_spoils_only_a_task_that_reads_it(header, cells, name, words):
    table = TableFile(f"Strike,{header}\n40,{cells}".encode(), "csv").read()
    assert table.numbers("strike") == 40
    with pytest.raises(InputError, match=words):
        table.numbers(name)


def formatted(rows, merged=(), **formats):
    book, file = openpyxl.Workbook(), BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    for cell, number_format in formats.items():
        book.active[cell].number_format = number_format
    book.save(file)
    return TableFile(file.getvalue(), "xlsx").read()


def test_a_cell_shown_as_a_percentage_is_not_scaled_twice():
    rows = [["Volatility (%)"], [0.12345], [1.2], [25], [30]]
    table = formatted(rows, A2="0.0%", A3="0%", A4='0"%"')
    assert table.numbers("volatility").tolist() == [0.12345, 1.2, 0.25, 0.3]
    assert formatted(rows[:2], A2="0%").numbers("volatility").tolist() == [0.12345]


@pytest.mark.parametrize(
    ("header", "merged"),
    [
        ([["Machines"], ["State", "Probability", "Cost"]], ["A1:C1"]),
        ([["State", "Outcome"], [None, "Probability", "Cost"]], ["A1:A2", "B1:C1"]),
        ([["State", "Probability", "Cost"], []], ["A1:A2", "B1:B2", "C1:C2"]),
    ],
)
def test_a_merged_cell_stands_in_each_of_its_rows(header, merged):
    rows = [["good", 0.7, 1], [None, 0.3], ["worn", 0.4, 5], [None, 0.6, 6], [None, 1]]
    assert formatted(header + rows, [*merged, "A3:A4", "C3:C4", "A5:A6"]).plain() == {
        "state": ["good", "good", "worn", "worn", None],
        "probability": [0.7, 0.3, 0.4, 0.6, 1],
        "cost": [1, 1, 5, 6, None],
    }


def test_a_workbook_with_no_usual_name_gives_its_first_table():
    content = workbook(Empty=[], Paths=[["t0", "t1"], [1, 2]], Other=[["a", "b"], [3, 4]])
    assert TableFile(content, "xlsx").read().plain() == {"t0": [1], "t1": [2]}


def test_workbook_cells_keep_their_meaning():
    rows = [
        ["when", "size", "label"],
        [datetime.datetime(2027, 1, 15), 1.234, 2.5],
        [None, "0,5", 3],
        [1, "#N/A", 4],
    ]
    table = TableFile(workbook(Data=rows), "xlsx").read()
    numbers, faults = table.read_numbers("size")
    assert table.cells("when")[0] == "2027-01-15"
    assert numbers[:2].tolist() == [1.234, 0.5]
    assert "#N/A" in faults[2]
    assert table.labels("label").labels.tolist() == ["2.5", 3, 4]


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (TableFile(workbook(Data=[["a", "b"], [1, 2]]), "xlsx", sheet="Other"), "sheets are 'Data'"),
        (TableFile(b"PK\x03\x04", "xlsx"), "cannot be read"),
        (TableFile(b"PAR1 cut short", "parquet"), "damaged"),
    ],
)
def test_an_unreadable_file_is_explained(file, words):
    with pytest.raises(InputError, match=words):
        file.read()


def test_exported_text_is_never_a_formula_and_reads_back():
    labels = np.array(["=A1", "+1", "-x", "@y", -1, None], dtype=object)
    exported = b"".join(csv_parts({"=name": labels, "value": np.array([-1.5, np.nan, 1, 2, 3, 4])}))
    assert exported.decode().split() == [
        "'=name,value",
        "'=A1,-1.5",
        "'+1,",
        "'-x,1.0",
        "'@y,2.0",
        "-1,3.0",
        ",4.0",
    ]
    assert TableFile(exported, "csv").read().cells("'=name")[:4].tolist() == labels[:4].tolist()


def test_a_long_file_reads_as_its_parts_do():
    header, _, body = CLEAN.replace("usé", '12" pipe', 1).partition("\n")
    short = read(f"{header}\n{body}")
    assert read(f"{header}\n{body * 80_000}") == {name: cells * 80_000 for name, cells in short.items()}


def test_a_parquet_column_spoils_only_a_task_that_reads_it():
    moments = pl.Series([datetime.datetime(2027, 1, 4, 20)]).dt.replace_time_zone("UTC")
    file = BytesIO()
    pl.DataFrame(
        {"cost": [2.5], "seen": moments.dt.convert_time_zone("Brazil/Acre"), "tags": [[1]]}
    ).write_parquet(file)
    # Polars writes no zone that is a mere offset, as pandas and Arrow do.
    schema = pl.read_parquet_metadata(BytesIO(file.getvalue()))["ARROW:schema"].encode()
    offset = b64encode(b64decode(schema).replace(b"\x0b\0\0\0Brazil/Acre", b"\x06\0\0\0+05:30\0\0\0\0\0"))
    table = TableFile(file.getvalue().replace(schema, offset), "parquet").read()
    assert table.numbers("cost").tolist() == [2.5]
    assert table.labels("seen").labels.tolist() == ["2027-01-05 01:30:00+05:30"]
    with pytest.raises(InputError, match="more than plain values"):
        table.numbers("tags")


@pytest.mark.parametrize("format", ["csv", "xlsx", "parquet"])
def test_a_file_past_the_row_limit_is_refused_before_it_is_loaded(format):
    frame, parquet = pl.DataFrame({"strike": range(1000), "spot": 1}), BytesIO()
    frame.write_parquet(parquet)
    spaced = frame.write_csv() + ",\n" * 5000
    content = {
        "csv": spaced.encode(),
        "xlsx": workbook(Data=[frame.columns, *frame.rows()]),
        "parquet": parquet.getvalue(),
    }
    file = TableFile(content[format], format)
    with limited({"rows": 1000}):
        assert len(file.read(limit="rows")) == 1000
    with limited({"rows": 500}), pytest.raises(InputError, match="past the limit of 500"):
        file.read(limit="rows")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.partition("\n")[2], "has no header"),
        ("0,0,1,0.5,2\n0,0,0,0.5,2\n", "has no header"),
        ("2 2 3\n0 0 0 0.5 go\n0 0 1 0.5 go\n1 0 1 1\n", "PRISM"),
        ("# Transitions (MDP)\n2 2 2\n0 0 1 1\n1 0 1 1\n", "PRISM"),
    ],
)
def test_a_layout_that_is_not_read_is_named(content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_an_accounting_dash_is_zero():
    costs = TableFile("cost;n\n $-   ;1\n - € ;2\n $(3.50);3\n".encode(), "csv").read()
    assert costs.without("n").take(np.array([0, 2])).numbers("cost").tolist() == [0, -3.5]
    assert costs.take(np.array([1])).numbers("cost").tolist() == [0]


def test_costs_in_several_currencies_are_refused_and_strikes_are_not():
    table = TableFile("Cost,Strike (₹)\n$1,$1\n¥5,¥5\n".encode(), "csv").read()
    assert table.numbers("strike").tolist() == [1, 5]
    with pytest.raises(InputError, match="'cost' mixes the currencies '\\$', '¥'"):
        table.numbers("cost")


def test_a_file_separated_by_spaces_is_told_so():
    with pytest.raises(InputError, match="Separate the columns by commas"):
        TableFile(CLEAN.replace(",", " ").encode(), "csv").read().require("state", "next_state")
