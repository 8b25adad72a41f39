"""The service behind nginx, set up as the manual says."""

import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from app.catalog import examples
from tests.browsers import CHROMIUM, chromium
from tests.requests import SOLVE, annuity
from tests.servers import NGINX, Server, nginx

pytestmark = pytest.mark.skipif(NGINX is None, reason="nginx is not installed")


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    manual = (Path(__file__).parents[3] / "docs" / "deployment.md").read_text()
    stripping = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    passing = stripping.replace("/snell", "/tools/mdp").replace(":8000/", ":8000")
    with Server(tmp_path_factory.mktemp("service"), api_keys="secret") as server:
        locations = (stripping + passing).replace(":8000", f":{server.port}")
        with nginx(tmp_path_factory.mktemp("nginx"), locations) as url:
            yield url


@pytest.mark.parametrize("prefix", ["/snell", "/tools/mdp"])
def test_locations_stay_under_the_prefix(proxy, prefix):
    with httpx.Client(base_url=proxy, auth=("", "secret"), trust_env=False, timeout=300) as client:
        posted = client.post(f"{prefix}{SOLVE}?wait=200", json=annuity(1), headers={"Origin": proxy})
        assert posted.headers["Location"] == f"{prefix}/v1/jobs/{posted.json()['id']}"
        assert client.get(posted.headers["Location"]).json() == posted.json()
        assert client.get(f"{prefix}/v1/jobs/?limit=1").headers["Location"] == f"{prefix}/v1/jobs?limit=1"
        assert client.get(f"{prefix}/health", auth=("", "")).status_code == 200


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_the_pages_and_swagger_ui_work_under_the_prefix(proxy):
    with chromium() as browser:
        page = browser.new_context(http_credentials={"username": "", "password": "secret"}).new_page()
        page.set_default_timeout(120_000)
        addresses = []
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(f"{proxy}/snell/")
        page.locator("details").evaluate("examples => examples.open = true")
        page.get_by_role("button", name=examples()["machine_replacement"].summary).click()
        page.get_by_role("link", name="Report").first.click()
        page.get_by_role("link", name="Jobs").click()
        page.get_by_role("link", name="API").first.click()
        route = page.locator("#operations-options-options_price")
        route.get_by_text("Price one option").click()
        route.get_by_role("button", name="Execute").click()
        expect(route.locator(".live-responses-table")).to_contain_text('"succeeded"', timeout=120_000)
    assert all(address.startswith((f"{proxy}/snell/", "data:")) for address in addresses)
