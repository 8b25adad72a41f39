import re
import stat

import pytest

from app.api.access import generated_key
from tests.requests import SOLVE, annuity
from tests.servers import Server


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("locked"), api_keys="first-key, second-key") as server:
        yield server


def test_every_route_but_health_and_the_description_needs_a_key(locked):
    paths = locked.client.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"\{\w+\}", "x", path)) for path in paths for method in paths[path]]
    routes += [("get", "/"), ("get", "/unknown"), ("get", "/docs/assets/%2e%2e/%2e%2e/metrics")]
    assert len(routes) > 25
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic ?"}):
            expected = 200 if path == "/health" else 404 if "assets" in path else 401
            assert locked.client.request(method, path, headers=headers).status_code == expected, path


def test_any_listed_key_works_as_bearer_or_password(locked):
    assert locked.client.get("/v1/jobs", headers={"Authorization": "Bearer second-key"}).status_code == 200
    assert locked.client.get("/v1/jobs", auth=("anyone", "first-key")).status_code == 200
    assert "Basic" in locked.client.get("/v1/jobs").headers["WWW-Authenticate"]
    assert "first-key" not in locked.log.read_text()


def test_swagger_ui_is_open_and_self_contained(locked):
    links = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', locked.client.get("/docs").text)
    assert links
    for link in links:
        assert link.startswith("docs/assets/")
        assert locked.client.get(link).status_code == 200


def test_a_foreign_origin_is_refused_even_with_a_key(server, locked):
    for service in (server, locked):
        for origin, status in [("https://example.org", 403), ("null", 403), (service.url, 202)]:
            headers = {"Origin": origin, "Authorization": "Bearer first-key"}
            assert service.client.post(SOLVE, json=annuity(1), headers=headers).status_code == status


@pytest.mark.parametrize(
    ("host", "origin", "site", "status"),
    [
        ("example.org", "https://example.org:8443", "same-origin", 200),
        ("example.org", "http://example.org:8080", None, 200),
        ("example.org", "https://example.org:8443", "same-site", 403),
        ("example.org", "https://example.org.example.net", None, 403),
        ("example.org:8443", "https://example.org:9000", None, 403),
    ],
)
def test_a_host_may_have_lost_its_port(locked, host, origin, site, status):
    headers = {"Host": host, "Origin": origin} | ({"Sec-Fetch-Site": site} if site else {})
    assert locked.client.get("/v1/jobs", headers=headers, auth=("", "first-key")).status_code == status


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:8000", 200),
        ("example.org", 403),
        ("127.0.0.1.example.org", 403),
        ("[", 403),
    ],
)
def test_without_keys_a_foreign_host_is_refused(server, host, status):
    assert server.client.get("/v1/jobs", headers={"Host": host}).status_code == status


def test_off_loopback_a_key_is_made_kept_and_shown(tmp_path):
    with Server(tmp_path, host="0.0.0.0") as server:
        key = generated_key(tmp_path / "data")
        assert f"Bearer {key}" in server.log.read_text()
        assert stat.S_IMODE((tmp_path / "data" / "api-key").stat().st_mode) == 0o600
        assert server.client.get("/v1/jobs").status_code == 401
        assert server.client.get("/v1/jobs", auth=("", key)).status_code == 200
