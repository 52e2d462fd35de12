import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report.runs import make_run
from tests.tools import nightbridge


@pytest.fixture(scope="session")
def _made_up(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("made-up") / "run", 60, notes=["The clips were joined."])


@pytest.fixture
def run(_made_up, tmp_path):
    """Sixty made-up trials, which the test may change."""
    return shutil.copytree(_made_up, tmp_path / "run")


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("put chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Write a run's page and open it offline. Any request, console message or dialog fails the test."""
    context, problems = browser.new_context(offline=True, viewport={"width": 1280, "height": 720}), []

    def open_report(run):
        page, path = context.new_page(), run.parent / f"page-{len(context.pages)}.html"
        nightbridge("report", run, "-o", path)
        page.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or problems.append(sent.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.goto(path.as_uri())
        page.set_default_timeout(10_000)
        return page

    yield open_report
    context.close()
    assert not problems
