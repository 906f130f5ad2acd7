"""The review page's storage, saving and loading in the system's Firefox, which Playwright cannot drive."""

import shutil

import pytest

from noisyprompt.review.decisions import apply_decisions
from tests.support.audits import make_dataset
from tests.support.review_page import get_labels_by_file_name

marionette_driver = pytest.importorskip("marionette_driver")
pytestmark = pytest.mark.slow


@pytest.fixture
def firefox(tmp_path):
    """A headless Firefox with a new profile, which downloads to `tmp_path`."""
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable:
        pytest.skip("Firefox is not installed")
    preferences = {
        "browser.download.alwaysOpenPanel": False,
        "browser.download.dir": str(tmp_path),
        "browser.download.folderList": 2,
        "network.dns.disabled": True,
    }
    client = marionette_driver.marionette.Marionette(
        bin=executable, headless=True, port=0, prefs=preferences, gecko_log=str(tmp_path / "gecko.log")
    )
    client.start_session({"unhandledPromptBehavior": "ignore"})
    client.timeout.implicit = 30
    yield client
    profile = client.instance.profile
    client.cleanup()
    # Otherwise the profile's destructor cleans up again at exit, where it fails.
    profile.restore = False


def test_page_stores_saves_and_loads_in_firefox(firefox, report_directory, tmp_path):
    keys = marionette_driver.keys.Keys

    def find_element(selector):
        return firefox.find_element("css selector", selector)

    def wait_until(condition):
        marionette_driver.Wait(firefox, timeout=30).until(lambda _: condition())

    def press_keys(text):
        firefox.actions.sequence("key", "keyboard").send_keys(text).perform()

    def wait_for_decisions(*expected):
        script = "return [...document.querySelectorAll('#cards .state:not([hidden]) span')].map(span => span.innerText)"
        wait_until(lambda: firefox.execute_script(script) == list(expected))

    def save_decisions():
        """Return the file that the dialog's command names."""
        find_element("#save").click()
        path = tmp_path / find_element("#saved code").text.split()[4]
        wait_until(lambda: path.exists() and path.read_text().endswith("}\n"))
        find_element("#saved [data-close]").click()
        return path

    firefox.navigate((report_directory / "report.html").as_uri())
    find_element("body[aria-busy=false]")
    press_keys(f"axcfish{keys.ENTER}{keys.ENTER}")
    first_path = save_decisions()
    labels = get_labels_by_file_name(apply_decisions(make_dataset(), first_path))
    assert [labels.get(file_name) for file_name in ("s0", "s1", "s2")] == ["dog", None, "fish"]
    firefox.refresh()
    wait_for_decisions("Now dog", "Removed", "Now fish")

    firefox.execute_script("scrollTo(0, document.body.scrollHeight)")
    find_element("#start-over").click()
    firefox.switch_to_alert().accept()
    wait_for_decisions()
    firefox.execute_script("scrollTo(0, 0)")
    press_keys("k")
    assert len(apply_decisions(make_dataset(), save_decisions()).decisions) == 1
    find_element("#file").send_keys(str(first_path))
    find_element("#conflicts[open] #select-loaded").click()
    find_element("#conflicts-apply").click()
    wait_for_decisions("Now dog", "Removed", "Now fish")
    find_element("#undo").click()
    wait_for_decisions("Kept")
