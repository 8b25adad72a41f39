"""The job list in real browsers."""

import re

import pytest
from playwright.sync_api import expect

from app.catalog import examples
from tests.browsers import FIREFOX, firefox_page_text
from tests.requests import PRICE, SOLVE, annuity, endless
from tests.servers import Server

KEY = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("list"), max_queue=3) as server:
        yield server


@pytest.fixture
def running(server):
    yield server.await_status(server.submit(PRICE, endless(), name="Overnight"), "running")
    for job in server.client.get("/v1/jobs?kind=options.price").json()["jobs"]:
        server.client.post(f"/v1/jobs/{job['id']}/cancel")


def row_of(page, job):
    return page.locator(f"#job-{job['id']}")


def run_button(page, example):
    page.locator("details").evaluate("examples => examples.open = true")
    return page.get_by_role("button", name=examples()[example].summary)


def test_under_a_key_the_empty_list_offers_an_example_that_runs_and_has_a_report(tmp_path, visit):
    with Server(tmp_path, api_keys="secret") as server:
        assert server.client.get("/").status_code == 401
        page = visit(server, "/", http_credentials={"username": "anyone", "password": "secret"})
        page.get_by_role("button", name=examples()["machine_replacement"].summary).click()
        expect(page.locator("#jobs")).to_contain_text("succeeded")
        page.get_by_role("link", name="Report").click()
        expect(page.locator(".certificate")).to_contain_text("proven to be within")
        expect(page.locator("figure svg").first).to_be_visible()
        assert page.pdf().startswith(b"%PDF")


def test_a_job_is_watched_and_canceled(server, visit):
    job = server.submit(PRICE, endless())
    try:
        page = visit(server, "/")
        row = page.locator(f"#job-{job['id']}")
        expect(row).to_contain_text("running")
        seen = row.locator("progress").get_attribute("value")
        expect(row.locator("progress")).not_to_have_attribute("value", seen)
        report = visit(server, f"/v1/jobs/{job['id']}/report")
        expect(report.locator("h1")).to_have_text("The job is running.")
        row.get_by_role("button", name="Cancel").click()
        expect(row).to_contain_text("canceled")
        assert server.job(job)["status"] == "canceled"
        expect(report.locator("h1")).to_contain_text("was canceled")
    finally:
        server.client.post(f"/v1/jobs/{job['id']}/cancel")


def test_rows_stay_under_the_pointer_and_focus_stays_on_its_button(server, visit, running):
    waiting = server.submit(PRICE, endless())
    page = visit(server, "/")
    cancel = row_of(page, waiting).get_by_role("button", name="Cancel")
    cancel.focus()
    cancel.hover()
    place, newer = cancel.bounding_box(), server.submit(PRICE, endless())
    for _ in range(2):
        seen = row_of(page, running).locator("progress").get_attribute("value")
        expect(row_of(page, running).locator("progress")).not_to_have_attribute("value", seen)
    assert cancel.bounding_box() == place and row_of(page, newer).count() == 0
    page.mouse.move(0, 0)
    expect(row_of(page, newer)).to_be_visible()
    expect(cancel).to_be_focused()
    page.keyboard.press("Enter")
    expect(row_of(page, waiting)).to_contain_text("canceled")
    expect(row_of(page, waiting).get_by_role("link")).to_be_focused()
    assert server.job(newer)["status"] == "queued"


def test_a_double_click_runs_one_example_as_it_is_written(server, visit):
    page = visit(server, "/")
    run_button(page, "inventory_lead_time").dblclick()
    expect(page.get_by_role("alert")).to_contain_text("Started inventory_lead_time.")
    [job] = server.client.get("/v1/jobs?name=LEAD_time").json()["jobs"]
    direct = server.run(SOLVE, examples()["inventory_lead_time"].request)
    assert server.job(job, wait=300)["result"]["states"] == direct["result"]["states"]


def test_a_failed_run_and_a_failed_cancel_say_so_in_view(server, visit, running):
    queued = [server.submit(PRICE, endless()) for _ in range(3)]
    page = visit(server, "/", viewport={"width": 390, "height": 700})
    run_button(page, "portfolio").click()
    expect(page.get_by_role("alert")).to_contain_text("could not be started. The queue is full")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    page.route("**/cancel", lambda route: route.abort())
    row_of(page, queued[0]).get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("could not be canceled. The service does not answer.")
    page.route("**/cancel", lambda route: route.fulfill(status=401))
    row_of(page, queued[0]).get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("refused your key")


@pytest.mark.parametrize("width", [390, 1280])
def test_the_list_names_filters_and_pages_both_ways(server, visit, running, width):
    for reward in range(65):
        server.submit(SOLVE, annuity(reward), wait=300, name=f"100% <b>{width}</b> #{reward}")
    page = visit(server, "/", viewport={"width": width, "height": 800})
    first = page.locator("tbody tr").first
    expect(first).to_contain_text("Overnight")
    for part in (first.locator(".status"), first.get_by_role("button", name="Cancel")):
        expect(part).to_be_in_viewport(ratio=1)
    page.get_by_label("Name").fill(f"% <B>{width}")
    page.get_by_label("Status").select_option("succeeded")
    page.get_by_role("button", name="Filter").click()
    expect(first).to_contain_text(f"<b>{width}</b> #64")
    expect(first).to_contain_text("start value 128")
    for link, top, count in [("Older", 34, 30), ("Older", 4, 5), ("Newer", 34, 30), ("Newer", 64, 30)]:
        page.get_by_role("link", name=f"{link} jobs").click()
        expect(first.get_by_role("link").first).to_have_text(re.compile(f"#{top}$"))
        expect(page.locator("tbody tr")).to_have_count(count)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_browser_gets_an_error_as_a_page_with_a_way_back(server, visit):
    page = visit(server, "/v1/jobs/gone/report")
    expect(page.get_by_role("alert")).to_contain_text("There is no job 'gone'")
    page.get_by_role("link", name="Back to the jobs").click()
    expect(page.locator("h1")).to_have_text("Jobs")


@pytest.mark.skipif(FIREFOX is None, reason="Firefox is not installed")
def test_firefox_signs_in_and_is_told_of_a_wrong_key(tmp_path):
    with Server(tmp_path, api_keys="secret") as server:
        server.client.post(f"{SOLVE}?name=Annuity", json=annuity(1), headers=KEY)
        assert "That key was refused" in firefox_page_text(server.url, ["wrong"], tmp_path / "first")
        assert "Annuity" in firefox_page_text(server.url, ["wrong", "secret"], tmp_path / "second")
