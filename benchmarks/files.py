"""Large files: workbooks of 300,000 rows, and a chain of 2 million from upload to CSV.

`python -m benchmarks.files [workbook] [chain]` runs the named parts.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import xlsxwriter

from app.settings import MEGABYTE
from app.tables.files import TableFile
from benchmarks.harness import Output, show, timed
from benchmarks.service import megabytes, sampling, serving


def options(count: int) -> pl.DataFrame:
    generator = np.random.default_rng(1)
    days = np.datetime64("2027-01-15") + 7 * generator.integers(0, 100, count)
    return pl.DataFrame(
        {
            "id": np.char.add("T", np.arange(count).astype(str)),
            "underlying": generator.choice([f"U{number}" for number in range(500)], count),
            "type": generator.choice(["put", "call"], count),
            "spot": generator.uniform(80, 120, count).round(2),
            "strike": 5 * generator.integers(14, 27, count),
            "expiry": days,
            "rate": generator.uniform(0.01, 0.06, count).round(4),
            "volatility": generator.uniform(0.1, 0.6, count).round(6),
        }
    )


def transitions(count: int) -> pl.DataFrame:
    generator, states = np.random.default_rng(1), count // 10
    return pl.DataFrame(
        {
            "state": np.char.add("s", (np.arange(count) // 10).astype(str)),
            "action": np.tile(np.repeat(["run", "repair"], 5), states),
            "next_state": np.char.add("s", generator.integers(0, states, count).astype(str)),
            "probability": generator.dirichlet(np.ones(5), 2 * states).ravel(),
            "cost": generator.uniform(0, 100, count).round(2),
        }
    )


def workbook() -> None:
    for make in (transitions, options):
        read_workbook(make.__name__, make(300_000))


def read_workbook(name: str, rows: pl.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            sheet = book.add_worksheet()
            for index, row in enumerate([rows.columns, *rows.iter_rows()]):
                sheet.write_row(index, 0, row)
        started = time.process_time()
        seconds, count = timed(lambda: len(TableFile(path, "xlsx").read()), 3, warm_up=False)
        assert count == len(rows)
        figure = f"{seconds:.2f} s; {(time.process_time() - started) / 3:.2f} s of CPU"
        show(f"read a workbook of 300,000 {name}", figure, "≤ 2.9 s", seconds <= 2.9)


def chain() -> None:
    with serving() as server:
        path = server.folder / "chain.csv"
        options(2_000_000).write_csv(path)
        service = psutil.Process(server.process.pid)

        def cpu_seconds() -> float:
            return sum(sum(process.cpu_times()[:4]) for process in [service, *service.children()])

        def download(address: str) -> int:
            with server.client.stream("GET", address) as response:
                return sum(map(len, response.raise_for_status().iter_bytes()))

        def price() -> str:
            with path.open("rb") as content:
                request = {"valuation_date": "2027-01-04", "rows": server.upload(content)}
            job = server.job(server.submit("/v1/options/chain", request), wait=300, result=False)
            assert job["status"] == "succeeded", job
            return f"/v1/jobs/{job['id']}"

        def measured(name: str, step: Callable[[], Output]) -> Output:
            started = cpu_seconds()
            with sampling(lambda: megabytes(server)) as memory:
                seconds, output = timed(step, 1, warm_up=False)
            figure = f"{seconds:.1f} s; {cpu_seconds() - started:.1f} s of CPU; {max(memory):,.0f} MB in all"
            show(name, figure, "< 1,500 MB", max(memory) < 1500)
            return output

        address = measured("2 million American options, upload to result", price)
        size = measured("  the result as JSON", lambda: download(address))
        measured("  the result as CSV", lambda: download(f"{address}/result.csv"))
        show("  the JSON's size", f"{size / MEGABYTE:,.0f} MB")


if __name__ == "__main__":
    for benchmark in (workbook, chain):
        if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
            benchmark()
