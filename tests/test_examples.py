"""Every example runs, and every kind of job has a report."""

import csv
import re
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import pytest
from openpyxl import load_workbook

from app.catalog import examples

SCRIPTS = sorted(Path(__file__).parents[1].glob("examples/*.py"))


@pytest.mark.parametrize("name", examples())
def test_a_request_succeeds_with_its_table_and_report(server, name):
    example = examples()[name]
    address = "/v1/jobs/" + server.run(example.route, example.request)["id"]

    header, *rows = csv.reader(server.client.get(f"{address}/result.csv").raise_for_status().iter_lines())
    assert rows and {len(row) for row in rows} == {len(header)}

    book = load_workbook(BytesIO(server.client.get(f"{address}/result.xlsx").raise_for_status().content))
    assert book.sheetnames[:3] == ["Result", "Certificate", "Request"]
    assert list(next(book["Result"].values)) == header and book["Result"].max_row == 1 + len(rows)

    summary = server.client.get(f"{address}/summary").raise_for_status().json()
    assert summary["certificate"] and not re.search(r"\b(nan|None|inf)\b", str(summary))
    report = server.client.get(f"{address}/report").raise_for_status().text
    assert "<svg" in report and summary["answer"].replace("'", "&#39;") in report
    assert not re.search(r"""(src|href)=["']?(https?:)?//|@import|<script""", report)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_runs(script, tmp_path):
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0 and run.stdout, run.stderr
