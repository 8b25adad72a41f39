import pytest
from playwright.sync_api import expect

from tests.browsers import CHROMIUM, chromium

PATIENCE = 120_000  # Milliseconds. It only ends a hang.
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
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
