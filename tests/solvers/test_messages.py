"""The library's messages serve callers who have no HTTP."""

import ast
import re
from pathlib import Path

import solvers

ROUTE = re.compile(r"/v1\b|\b(GET|POST|DELETE) /|\b(mdp|options|control)/[a-z]+\b")


def texts(node):
    """Yield the strings of the code, apart from docstrings and the descriptions of the service's schema."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(child, ast.keyword) and child.arg == "description"):
                yield from texts(child)


def test_no_message_names_a_route():
    files = sorted(Path(solvers.__file__).parent.rglob("*.py"))
    found = [(file, text) for file in files for text in texts(ast.parse(file.read_text(encoding="utf-8")))]
    assert any("Unknown field" in text.value for _, text in found)
    assert [f"{file}:{text.lineno}" for file, text in found if ROUTE.search(text.value)] == []
