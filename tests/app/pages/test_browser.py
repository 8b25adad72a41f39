"""The pages in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from app.catalog import examples
from tests.browsers import CHROMIUM, chromium
from tests.requests import PRICE, SOLVE, annuity, endless, machine
from tests.servers import Server

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
PATIENCE = 120_000  # Milliseconds. It only ends a hang.
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Open a page. It must raise no error or dialog, break no policy, and ask for nothing from elsewhere."""
    faults, contexts = [], []

    def visit(server, path, **options):
        def check(request):
            if not request.url.startswith((server.url, "data:")):
                faults.append(request.url)

        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        page.on("request", check)
        page.on("dialog", faults.append)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.goto(server.url + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def test_swagger_ui_executes_an_example(server, visit):
    page = visit(server, "/docs")
    route = page.locator("#operations-options-options_price")
    route.get_by_text("Price one option").click()
    route.get_by_role("button", name="Execute").click()
    answer = route.locator(".live-responses-table")
    expect(answer.locator("tbody .response-col_status")).to_have_text("200")
    expect(answer).to_contain_text('"status": "succeeded"')


def test_swagger_ui_opens_the_index_of_methods(server, visit):
    page = visit(server, "/docs")
    page.get_by_text("The index of methods").click()
    expect(page.get_by_role("row", name="Tsitsiklis-Van Roy")).to_contain_text("put_tsitsiklis_van_roy")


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


def test_labels_stay_text_in_tables_plots_and_errors(server, visit):
    markup = "<script>alert(1)</script>"
    job = server.run(SOLVE, annuity(1, state=markup))
    page = visit(server, f"/v1/jobs/{job['id']}/report")
    expect(page.get_by_role("cell", name=markup).first).to_be_visible()
    expect(page.locator("svg").first).to_contain_text("<script>alert(1)")
    assert page.locator("script").count() == 0

    request = machine()
    request["model"]["transitions"] = server.upload(
        f"state,action,next_state,probability,cost\n{markup},a,{markup},0.5,1\n"
    )
    failed = server.submit(SOLVE, request, wait=300)
    expect(visit(server, "/").locator(f"#job-{failed['id']}")).to_contain_text(markup)
    report = visit(server, f"/v1/jobs/{failed['id']}/report")
    expect(report.locator(".warning")).to_contain_text(re.compile(f"/model/transitions.*{re.escape(markup)}"))
