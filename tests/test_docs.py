"""The README and the manual: their code runs as it stands, and their links lead somewhere.

A page's `python` blocks are one program and its `sh` blocks one script, run in a folder of their own.
`console` blocks install, serve or test, so here their commands are only checked to exist.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from typer.main import get_command

from app.cli import LOCAL_URL, cli

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable]}


def blocks(page, language):
    return [textwrap.dedent(code) for _, tag, code in FENCE.findall(page.read_text()) if tag == language]


def pages_with(*languages):
    chosen = [page for page in PAGES if not languages or any(blocks(page, tag) for tag in languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


@pages_with(*INTERPRETERS)
def test_code_runs(server, page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    # `curl` exits with 0 on a refusal unless told otherwise.
    (tmp_path / ".curlrc").write_text("fail-with-body\nnoproxy = 127.0.0.1\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SNELL_URL": server.url, "CURL_HOME": str(tmp_path)}
    for language, interpreter in INTERPRETERS.items():
        script = tmp_path / f"snippets.{language}"
        script.write_text("\n".join(blocks(page, language)).replace(LOCAL_URL, server.url))
        run = subprocess.run(
            [*interpreter, script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout[-2000:] + run.stderr
        assert not re.search(r'"status": ?"failed"', run.stdout), run.stdout[-2000:]


@pages_with("console")
def test_console_commands_exist(page):
    text = "\n".join(blocks(page, "console"))
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"\bmake ([a-z][\w-]*)", text)) <= set(targets)
    for module in re.findall(r"-m (benchmarks\.\w+)", text):
        assert (ROOT / f"{module.replace('.', '/')}.py").exists()
    for name, arguments in re.findall(r"(?:^|[$/] ?|run )snell ([a-z]+)(.*)", text, re.MULTILINE):
        known = {option for parameter in get_command(cli).commands[name].params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", arguments.partition("#")[0])) <= known


@pages_with()
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", FENCE.sub("", target.read_text()), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings
            }, link
