import json
import os
import signal
import subprocess
import sys

import pytest
from openpyxl import Workbook, load_workbook
from typer.testing import CliRunner

from app.catalog import examples
from app.cli import cli
from tests.requests import MACHINE_CSV, MACHINE_VALUES, PRICE, SOLVE, annuity, discounted, endless, machine
from tests.servers import Server, eventually

COMMAND = [sys.executable, "-m", "app"]


@pytest.fixture
def snell(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def snell(*arguments, request=None, **environment):
        environment = {"SNELL_URL": server.url, "SNELL_API_KEY": None, "COLUMNS": "200"} | environment
        return CliRunner().invoke(
            cli, arguments, input=json.dumps(request), env=environment, catch_exceptions=False
        )

    return snell


def solving(request):
    return {"route": SOLVE, "request": request}


def test_run_prints_the_answer_and_saves_the_table_and_the_report(snell, tmp_path):
    run = snell("run", "-", "--csv", "out.csv", "--report", "out.html", request=solving(machine()))
    assert run.exit_code == 0
    assert "optimal expected cost is 23.1707 to 28.0488" in run.stdout and "proven to be within" in run.stdout
    assert (tmp_path / "out.csv").read_text().startswith("state,action,value")
    assert "23.1707 to 28.0488" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize("table", ["machine.csv", "book.xlsx#Second"])
def test_a_table_is_uploaded_from_beside_the_request(snell, tmp_path, table):
    folder = tmp_path / "study"
    folder.mkdir()
    (folder / "machine.csv").write_text(MACHINE_CSV)
    book = Workbook()
    for row in (["state", "note"], ["good", "the first sheet is not the model"]):
        book.active.append(row)
    sheet = book.create_sheet("Second")
    for line in MACHINE_CSV.splitlines():
        sheet.append(line.split(","))
    book.save(folder / "book.xlsx")
    (folder / "request.json").write_text(json.dumps(discounted(table)))
    run = snell("run", "study/request.json", "--route", "mdp.solve", "--json")
    assert json.loads(run.stdout)["result"]["values"] == pytest.approx(MACHINE_VALUES, abs=1e-6)


def test_a_refusal_gives_the_map_by_which_a_file_is_read(snell, tmp_path):
    header = "Wear level,Decision,Next wear level,Chance,Cost ($),Crew"
    (tmp_path / "own.txt").write_text("\n".join([header, *(f"{row},a" for row in MACHINE_CSV.split()[1:])]))
    refusal = snell("run", "-", request=solving(discounted({"dataset": "own.txt"}))).stderr
    columns = json.loads(refusal.partition('"columns": ')[2])
    request = solving(discounted({"dataset": "own.txt", "columns": columns}))
    run = snell("run", "-", "--report", "out.html", request=request)
    for words in ("23.1707 to 28.0488", "'Next wear level' as next_state", "played no part: 'Crew'"):
        assert words in run.stdout
        assert words.replace("'", "&#39;") in (tmp_path / "out.html").read_text()


def test_a_what_if_patches_an_earlier_job(snell):
    parent = json.loads(snell("run", "-", "--json", request=solving(annuity(1))).stdout)["id"]
    run = snell("run", "-", "--derive", parent, "--json", request={"criterion": {"discount": 0.75}})
    job = json.loads(run.stdout)
    assert (job["parent"], job["result"]["values"]) == (parent, pytest.approx([4]))
    assert snell("run", "-", "--derive", "absent", request={}).exit_code == 1
    assert snell("run", "-", "--derive", parent, "--route", "mdp.solve", request={}).exit_code == 2


def test_csv_is_not_saved_under_a_workbooks_name(snell, tmp_path):
    (tmp_path / "book.xlsx").write_text("the input")
    run = snell("run", "-", "--csv", "book.xlsx", request=solving(machine()))
    assert run.exit_code == 2 and "book.csv" in run.stderr
    assert (tmp_path / "book.xlsx").read_text() == "the input"


def test_a_workbook_holds_the_result_its_certificate_and_the_request(snell, tmp_path):
    assert snell("run", "-", "--xlsx", "out.xlsx", request=solving(machine())).exit_code == 0
    result, certificate, request, transitions = (list(sheet.values) for sheet in load_workbook("out.xlsx"))
    assert [row[:2] for row in result] == [("state", "action"), ("good", "run"), ("worn", "repair")]
    assert [row[2] for row in result[1:]] == pytest.approx(MACHINE_VALUES)
    figures = dict(row[:2] for row in certificate)
    assert figures["converged"] is True and figures["error_bound"] < 1e-5
    assert dict(row[:2] for row in request)["criterion.discount"] == 0.9
    assert transitions[1] == ("good", "run", "good", 0.7, 1)
    # Its first sheet is a policy, but saving over a table of the request would lose that table.
    today = {"route": "/v1/mdp/evaluate", "request": machine() | {"policy": "out.xlsx"}}
    job = json.loads(snell("run", "-", "--json", request=today).stdout)
    assert job["result"]["values"] == pytest.approx(MACHINE_VALUES)
    assert snell("run", "-", "--xlsx", "out.xlsx", request=today).exit_code == 2


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_label_that_the_terminal_cannot_encode_is_spelled_out(server, tmp_path, encoding):
    command = [*COMMAND, "run", "-", "--url", server.url, "--csv", tmp_path / "out.csv"]
    request = json.dumps(solving(annuity(1, state="≥5 磨耗"))).encode()
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    run = subprocess.run(command, input=request, env=environment, capture_output=True, check=True)
    assert rb"\u22655 \u78e8\u8017" in run.stdout
    assert "≥5 磨耗" in (tmp_path / "out.csv").read_text(encoding="utf-8")


def test_bounds_say_what_their_error_bars_are(snell):
    assert "± is one standard error" in " ".join(snell("run", "maintenance_gap").stdout.split())


def test_a_wide_table_is_split_rather_than_its_numbers(snell):
    lines = snell("run", "-", request=solving(machine()), COLUMNS="32").stdout.splitlines()
    assert [line.split() for line in lines if line.startswith("good")] == [
        ["good", "run", "23.1707"],
        ["good", "maintain", "0.121951"],
    ]


def test_labels_are_neither_markup_nor_escapes_nor_paths(snell):
    run = snell("run", "-", request=solving(annuity(1, state="[red]x[/] :smile: \x1b[2J a.csv")))
    assert r"[red]x[/] :smile: \x1b[2J a.csv" in run.stdout and "\x1b" not in run.stdout


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        (["run", "absent.json"], None, "Cannot read absent.json"),
        (["run", "-"], machine(), "Name the task"),
        (["run", "-", "--route", "mdp.guess"], machine(), "refused /v1/mdp/guess"),
        (["run", "-"], solving(machine() | {"tolerance": -1}), "/tolerance: Input should be greater"),
        (["run", "-"], solving(discounted("absent.csv")), "Cannot read absent.csv"),
        (["run", "-"], solving(discounted("short.csv")), "failed.\n  /model/transitions"),
        (["run", "short.csv"], None, "short.csv is not JSON"),
        (["run", "-", "--csv", "absent/out.csv"], solving(machine()), "Cannot write absent/out.csv"),
        (["jobs", "--status", "asleep"], None, "/status: Input should be 'queued'"),
        (["examples", "absent"], None, "There is no example absent"),
    ],
)
def test_a_failure_says_why_and_exits_with_1(snell, tmp_path, arguments, given, message):
    (tmp_path / "short.csv").write_text(MACHINE_CSV.replace("0.7", "0.6"))
    run = snell(*arguments, request=given)
    assert run.exit_code == 1 and message in run.stderr


def test_a_key_is_sent_and_a_stopped_service_is_named(snell, tmp_path):
    with Server(tmp_path / "locked", api_keys="secret") as locked:
        assert "--key or SNELL_API_KEY" in snell("jobs", "--url", locked.url).stderr
        assert "No jobs" in snell("jobs", "--url", locked.url, SNELL_API_KEY="secret").stdout
    assert "Start it with `snell serve`" in snell("jobs", "--url", locked.url).stderr


def test_jobs_are_listed(snell, server):
    job = server.run(SOLVE, machine())
    assert snell("jobs", "--limit", "1").stdout.split()[-5:-2] == [job["id"], "mdp.solve", "succeeded"]
    assert json.loads(snell("jobs", "--json", "--kind", "mdp.solve").stdout)["jobs"][0]["id"] == job["id"]


def test_examples_are_listed_printed_and_run_by_name(snell):
    assert set(examples()) <= set(snell("examples").stdout.split())
    printed = json.loads(snell("examples", "machine_replacement").stdout)
    answers = [
        snell("run", source, request=printed).stdout.splitlines()[0]
        for source in ("-", "machine_replacement")
    ]
    assert answers[0] == answers[1] != ""


def test_ctrl_c_cancels_the_job(server, tmp_path):
    (tmp_path / "slow.json").write_text(json.dumps({"route": PRICE, "request": endless()}))
    with subprocess.Popen(
        [*COMMAND, "run", tmp_path / "slow.json", "--url", server.url],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    ) as run:
        [job] = eventually(lambda: server.client.get("/v1/jobs?status=running").json()["jobs"])
        run.send_signal(signal.SIGINT)
        assert f"{job['id']}: canceled" in run.communicate()[1]
    assert run.returncode == 130 and server.job(job)["status"] == "canceled"


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "pydantic", "httpx", "rich", "solvers"}
