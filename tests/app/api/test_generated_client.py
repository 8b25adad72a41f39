"""A client that openapi-python-client generates from the service's own description."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.requests import MACHINE_VALUES, machine


@pytest.fixture(scope="module")
def generated(server, tmp_path_factory):
    """Import a module of the generated package."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_bytes(server.client.get("/openapi.json").content)
    (folder / "config.json").write_text('{"post_hooks": []}')
    options = "--path openapi.json --config config.json --meta none --output-path snell_client"
    command = [Path(sys.executable).with_name("openapi-python-client"), "generate", *options.split()]
    run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    # Of an upload's media types it knows only octet-stream. Any other warning means a missing part.
    warnings = re.findall(r"^(?:WARNING|Unable).*", run.stdout, re.MULTILINE)
    assert run.returncode == 0 and all("POST /v1/datasets" in line for line in warnings), warnings
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda name: importlib.import_module(f"snell_client.{name}")


@pytest.fixture
def client(server, generated):
    with generated("client").Client(server.url, httpx_args={"trust_env": False}) as client:
        yield client


def test_it_solves_an_mdp(generated, client):
    models = generated("models")
    body = models.MdpSolveRequest.from_dict(machine())
    job = generated("api.mdp.mdp_solve").sync(client=client, body=body, wait=300)
    assert isinstance(job.result, models.Solution)
    assert job.result.policy == ["run", "repair"]
    assert job.result.values == pytest.approx(MACHINE_VALUES, abs=job.result.error_bound + 1e-12)
    assert generated("api.jobs.get_job").sync(job.id, client=client).result == job.result


def test_it_prices_an_option(generated, client):
    models = generated("models")
    body = models.PriceRequest(
        option=models.Option(payoff=models.Put(strike=40), expiry=1.0, exercise=models.European()),
        market=models.BlackScholes(spot=36, volatility=0.2, rate=0.06),
        greeks=True,
    )
    job = generated("api.options.options_price").sync(client=client, body=body, wait=300)
    assert isinstance(job.result, models.OptionPrice)
    # The Black-Scholes formulas.
    assert job.result.price == pytest.approx(3.844308, abs=1e-6)
    assert job.result.greeks.delta.value == pytest.approx(-0.550452, abs=1e-6)
