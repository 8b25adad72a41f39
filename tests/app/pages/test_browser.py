"""Reports and Swagger UI in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from app.catalog import examples
from tests.app.pages.real_size import CASES, city, report_path
from tests.requests import PRICE, SOLVE, annuity, machine

WIDTHS = {"desktop": 1280, "phone": 390}
# The height on the screen of the smallest text in any plot that is shown.
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("svg text")]
    .filter((text) => text.getBoundingClientRect().width)
    .map((text) => [parseFloat(getComputedStyle(text).fontSize), text.getScreenCTM()])
    .map(([size, scale]) => size * Math.hypot(scale.a, scale.b)))"""


@pytest.mark.parametrize("name", CASES)
def test_a_report_of_real_size_holds_the_answer_at_any_width(server, visit, name):
    path = report_path(server, name)
    for width in WIDTHS.values():
        page = visit(server, path, viewport={"width": width, "height": 800})
        text = page.locator("main").text_content()
        assert [words for words in CASES[name][-1] if words not in text] == []
        assert 9 <= page.evaluate(SMALLEST_TEXT) < 16
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_swagger_ui_shortens_a_long_answer(server, visit):
    page = visit(server, "/docs")
    route = page.locator("#operations-mdp-mdp_solve")
    route.get_by_text("Solve an MDP, with").click()
    route.locator("textarea").fill(json.dumps(city(142)))
    route.get_by_role("button", name="Execute").click()
    answer = route.locator(".live-responses-table")
    expect(answer).to_contain_text("and 20,144 more")
    expect(answer).to_contain_text('"error_bound"')
    assert answer.locator("span").count() < 5000


def test_swagger_uis_examples_of_files_events_and_sweeps_work(server):
    paths = server.client.get("/openapi.json").json()["paths"]

    def offered(path, name):
        return paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"][name]["value"]

    from_file = offered(SOLVE, "uploaded_file")
    file = paths["/v1/datasets"]["post"]["requestBody"]["content"]["text/csv"]["example"]
    from_file["model"]["transitions"] = server.upload(file)
    solved = server.run(SOLVE, from_file)
    assert solved["result"]["policy"] == ["run", "repair"]
    town = server.run(examples()["city_repair"].route, examples()["city_repair"].request)
    after = server.run(f"/v1/jobs/{town['id']}/derive", offered("/v1/jobs/{id}/derive", "event"))
    assert after["result"]["repaired"] and "7,7" not in after["result"]["states"]
    option = server.run(PRICE, examples()["american_put"].request)
    for name, parent in {"ladder": option, "trades": option, "discounts": solved}.items():
        swept = server.run(f"/v1/jobs/{parent['id']}/sweep", offered("/v1/jobs/{id}/sweep", name))
        assert swept["result"]["error_count"] == 0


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
