import subprocess
import sys
from pathlib import Path

from app.kinds import KINDS
from tests.servers import Server


def test_every_field_is_described_and_every_task_has_examples(server):
    document = server.client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    undescribed = [
        f"{name}.{field}"
        for name, schema in schemas.items()
        for field, described in schema.get("properties", {}).items()
        if "description" not in described and "const" not in described
    ]
    assert undescribed == []
    # Pydantic prefixes the module to a class name that is used twice.
    assert [name for name in schemas if "__" in name] == []
    for kind in KINDS.values():
        assert document["paths"][kind.route]["post"]["requestBody"]["content"]["application/json"]["examples"]


def test_generated_requests_find_no_server_error_and_no_schema_mismatch(tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # The fuzzer's jobs are cut short: the routes are on trial here, and it may ask for hours of work.
    with Server(tmp_path, max_seconds=0.5) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        options = f"--checks {checks} --seed 1 --max-examples 10 --phases fuzzing --suppress-health-check all"
        (tmp_path / "schemathesis.toml").write_text("[parameters]\nwait = 0\n")
        fuzzed = subprocess.run([*command, *options.split()], cwd=tmp_path, capture_output=True, text=True)
    assert fuzzed.returncode == 0, fuzzed.stdout[-5000:]
