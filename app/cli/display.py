"""What the command line prints. All text goes through `_plain`, so none is read as markup or escapes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from app.catalog import Example
from app.text import printable

_STATUS_STYLES = {"succeeded": "green", "failed": "red", "running": "cyan"}


@contextmanager
def progress_bar() -> Iterator[Callable[[Any], None]]:
    """Yield a function that shows a job's `progress`, on standard error if that is a terminal."""
    console = Console(stderr=True)
    stage = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), stage
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield lambda now: bar.update(task, completed=now["fraction"], description=printable(now["stage"]))


def show_summary(summary: Any, report: str) -> None:
    console = Console()
    console.print(_plain(summary["answer"], "bold"))
    for warning in summary["warnings"]:
        console.print(_plain(warning, "yellow"))
    for sentences in filter(None, (summary["comparison"], summary["certificate"])):
        console.print(_plain(" ".join(sentences)))
    for sentence in summary["columns"]:
        console.print(_plain(sentence, "dim"))
    for table in summary["tables"]:
        for count, shown in enumerate(_column_groups(table, console.width)):
            console.print("", _plain(table["title"] + (", continued" if count else ""), "bold"), sep="\n")
            names, is_numeric = ([table[key][index] for index in shown] for key in ("columns", "is_numeric"))
            console.print(
                _table(names, ([_plain(row[i]) for i in shown] for row in table["rows"]), is_numeric)
            )
        if table["note"]:
            console.print(_plain(table["note"], "dim"))
    console.print(Text("\nReport: ") + _plain(report), soft_wrap=True)


def show_jobs(jobs: Sequence[Any]) -> None:
    def row(job: Any) -> list[Text]:
        done = f" {job['progress']['fraction']:.0%}" if job["status"] == "running" else ""
        status = _plain(job["status"] + done, _STATUS_STYLES.get(job["status"], ""))
        created = datetime.fromisoformat(job["created_at"]).astimezone()
        return [
            _plain(job["id"]),
            _plain(job["kind"]),
            status,
            _plain(f"{created:%Y-%m-%d %H:%M}"),
            _plain(job["name"] or ""),
        ]

    table = _table(["id", "task", "status", "created", "name"], map(row, jobs))
    for column in table.columns[:-1]:
        column.no_wrap = True
    Console().print(table if jobs else Text("No jobs. `snell examples` lists requests to run."))


def show_examples(examples: Mapping[str, Example]) -> None:
    by_task = sorted((example.route, name, example.summary) for name, example in examples.items())
    rows = ([name, route.removeprefix("/v1/").replace("/", "."), summary] for route, name, summary in by_task)
    table = _table(["name", "task", "summary"], (map(_plain, row) for row in rows))
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    Console().print(table, Text("\nRun one with `snell run NAME`, or print it with `snell examples NAME`."))


def _column_groups(table: Any, room: int) -> list[list[int]]:
    """Split the columns into groups that fit, each led by the first column, so that no number is folded."""
    widths = [max(map(len, column)) + 2 for column in zip(table["columns"], *table["rows"], strict=True)]
    groups = [[0]]
    for index in range(1, len(widths)):
        if len(groups[-1]) > 1 and sum(widths[i] for i in [*groups[-1], index]) > room:
            groups.append([0])
        groups[-1].append(index)
    return groups


def _table(names: Sequence[str], rows: Iterable[Iterable[Text]], is_numeric: Sequence[bool] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(names):
        is_right = bool(is_numeric) and is_numeric[index]
        table.add_column(_plain(name), justify="right" if is_right else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
