"""Fixtures that open the review page in headless Chromium, from a file URL."""

import shutil

import pytest

from noisyprompt.review.report import write_report
from tests.support.audits import make_audit_with_messages
from tests.support.review_page import ReviewTab


@pytest.fixture(scope="module")
def playwright():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    return playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    write_report(make_audit_with_messages(), directory)
    return directory


@pytest.fixture
def open_tab(browser, report_directory):
    """Open a report in a new browser profile, or in that of the tab `same_profile_as`.

    The test fails on a script error, an unexpected dialog or a network request.
    """
    contexts, errors = [], []

    def open_report(directory=report_directory, same_profile_as=None, init_script="", **context_options):
        if not same_profile_as:
            contexts.append(browser.new_context(**context_options))
        page = (same_profile_as.page.context if same_profile_as else contexts[-1]).new_page()
        page.set_default_timeout(30_000)
        page.add_init_script(init_script)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else errors.append(dialog))
        page.on("request", lambda request: request.url.startswith("http") and errors.append(request))
        page.goto((directory / "report.html").as_uri())
        return ReviewTab(page).wait_until_ready()

    yield open_report
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def tab(open_tab):
    return open_tab()
