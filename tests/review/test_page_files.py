"""The review page's saving, loading and browser storage, and the commands that it shows."""

import json
import shlex
from dataclasses import replace

import pytest

from noisyprompt.cli import main
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.user_dataset import read_user_dataset
from noisyprompt.review.decisions import apply_decisions
from noisyprompt.review.path_redaction import PathRedactor
from noisyprompt.review.report import write_report
from tests.support.audits import FINDINGS, MARKUP, make_audit, make_audit_of_dataset, make_dataset, make_png
from tests.support.review_page import get_labels_by_file_name

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

ACCEPT_CONFIRMATIONS = "window.confirm = () => true"
# The keys under which 0.3.0's page of `FINDINGS` stores its decisions in a browser.
STORED_DATASET_KEY, STORED_CLASSES_KEY = "4e9bd13edc38d1ee3a033476dd91e405", "44ff36b246838c03eb7613ed5eb8a429"
APPEND_TO_LOG = """(entries) => new Promise((resolve) => {
  indexedDB.open("noisyprompt-review", 1).onsuccess = (opened) => {
    const transaction = opened.target.result.transaction("log", "readwrite");
    for (const entry of entries) transaction.objectStore("log").add(entry);
    transaction.oncomplete = () => resolve();
  };
})"""


def get_digest(file_name):
    return make_dataset().get_samples([f"{make_dataset().image_root}/{file_name}"]).get_digest(0).hex()


def wait_until_stored(tab):
    tab.page.wait_for_function("() => pendingWriteCount === 0")


def test_page_shares_decisions_across_tabs(tab, open_tab):
    second_tab = open_tab(same_profile_as=tab)
    tab.press_keys("a")
    second_tab.click_action("s1", "keep")
    for each_tab in (tab, second_tab):
        expect(each_tab.page.locator("#changes")).to_have_text("1 kept, 1 relabelled, 0 removed.")
    second_tab.click_action("s0", "remove")
    expect(tab.page.locator("#changes")).to_contain_text("1 removed")
    tab.press_keys("u")
    assert tab.get_decisions() == {"s0": "Removed", "s1": "Kept"}


def test_page_of_moved_dataset_inherits_decisions_and_corrected_copy_does_not(tab, open_tab, tmp_path):
    def open_copy(name, findings):
        write_report(make_audit(findings, replace(make_dataset(findings), name=f"/{name}")), tmp_path / name)
        return open_tab(tmp_path / name, same_profile_as=tab)

    tab.press_keys("a", "k")
    wait_until_stored(tab)
    corrected_tab = open_copy("corrected", [FINDINGS[0]._replace(given_label="dog"), *FINDINGS[1:]])
    assert not corrected_tab.get_decisions()
    corrected_tab.press_keys("x", "u")
    moved_tab = open_copy("moved", [finding._replace(filepath=f"{finding.filepath}_moved") for finding in FINDINGS])
    assert moved_tab.get_decisions() == {"s0_moved": "Now dog", "s1_moved": "Kept"}
    moved_tab.click_action("s0_moved", "clear")
    for each_tab in (corrected_tab, moved_tab):
        wait_until_stored(each_tab)
    tab.reload_page()
    moved_tab.reload_page()
    assert (tab.get_decisions(), moved_tab.get_decisions()) == ({"s0": "Now dog", "s1": "Kept"}, {"s1_moved": "Kept"})


def test_page_reads_browser_storage_of_earlier_version(open_tab, tmp_path):
    def make_entry(dataset_key, classes_key, file_name, **fields):
        record = {"image": get_digest(file_name), "action": "remove", "time": 1} | fields
        return {"datasetKey": dataset_key, "classesKey": classes_key, "records": [record]}

    tab = open_tab(init_script=ACCEPT_CONFIRMATIONS)
    entries = [
        make_entry(STORED_DATASET_KEY, "other classes", "s0", action="label", label="dog"),
        make_entry("other path", STORED_CLASSES_KEY, "s1", bulk="Remove outliers, 2026-01-01T00:00:00.000Z"),
        make_entry("other path", "other classes", "s2"),
        make_entry(STORED_DATASET_KEY, STORED_CLASSES_KEY, "s3"),
        make_entry(STORED_DATASET_KEY, STORED_CLASSES_KEY, "s3", action="undo", time=2),
    ]
    tab.page.evaluate(APPEND_TO_LOG, entries)
    tab.reload_page()
    assert tab.get_decisions() == {"s0": "Now dog", "s1": "Removed (in bulk)"}
    assert len(apply_decisions(make_dataset(), tab.save_decisions(tmp_path)).outcomes) == 2
    tab.page.click("#start-over")
    assert not tab.get_decisions()


def test_page_start_over_is_local_and_can_be_undone(open_tab, tmp_path):
    tab, colleague_tab = open_tab(init_script=ACCEPT_CONFIRMATIONS), open_tab()
    tab.press_keys("k")
    tab.apply_bulk_action()
    before, first_path = tab.get_decisions(), tab.save_decisions(tmp_path)
    colleague_tab.load_decisions(first_path)
    tab.page.click("#start-over")
    assert (len(before), tab.get_decisions()) == (3, {})
    tab.press_keys("u")
    assert tab.get_decisions() == before

    tab.page.click("#start-over")
    tab.click_action("s4", "remove")
    colleague_tab.load_decisions(tab.save_decisions(tmp_path))
    assert "3 new decisions" in tab.load_decisions(first_path)
    wait_until_stored(tab)
    tab.reload_page()
    assert tab.get_decisions() == colleague_tab.get_decisions() == before | {"s4": "Removed"}


def test_page_load_lists_conflicts_and_can_be_undone(tab, open_tab, tmp_path):
    colleague_tab = open_tab()
    colleague_tab.press_keys("k", "k", "k")
    # The undo of s2 does not contradict a decision that this reviewer never saw.
    tab.press_keys("a", "x", "x", "u")
    tab.click_action("s4", "keep")
    colleague_tab.click_action("s4", "remove")
    colleague_tab.click_action("s4", "clear")
    before, path = tab.get_decisions(), colleague_tab.save_decisions(tmp_path)

    tab.start_loading(path)
    conflicts = tab.page.locator("#conflict-list li")
    expect(conflicts).to_have_count(2)
    assert [text.split("\n")[:4:3] for text in conflicts.all_inner_texts()] == [["s0", "cat"], ["s1", "cat"]]
    tab.press_keys("Escape")
    assert "was not loaded" in tab.wait_for_message(path.name)
    assert tab.get_decisions() == before

    tab.start_loading(path)
    conflicts.last.get_by_label("File").check()
    tab.page.click("#conflicts-apply")
    assert "1 new decision, 1 of 2 conflicts" in tab.wait_for_message(path.name)
    assert tab.get_decisions() == {"s0": "Now dog", "s1": "Kept", "s2": "Kept", "s4": "Kept"}
    merged = apply_decisions(make_dataset(), tab.save_decisions(tmp_path / "merged.json"))
    assert (get_labels_by_file_name(merged)["s0"], get_labels_by_file_name(merged)["s1"]) == ("dog", "cat")
    wait_until_stored(tab)
    later_tab = open_tab(same_profile_as=tab)
    later_tab.click_button(f"Undo: Load {path.name}")
    assert later_tab.get_decisions() == before


def test_page_load_does_not_remove_both_copies_that_two_reviewers_kept(tab, open_tab, tmp_path):
    colleague_tab = open_tab()
    for each_tab, file_name in ((tab, "near0"), (colleague_tab, "near1")):
        each_tab.select_list("duplicates")
        each_tab.click_action(file_name, "keepOnly")
    tab.start_loading(path := colleague_tab.save_decisions(tmp_path))
    tab.page.click("#select-loaded")
    tab.page.click("#conflicts-apply")
    tab.wait_for_message(path.name)
    assert tab.get_decisions() == {"near0": "Removed", "near1": "Copy kept"}


def test_page_load_reports_unmatched_decisions_and_rejects_invalid_files(tab, tmp_path):
    decision = {"image": get_digest("s0"), "action": "label", "label": "bird", "time": 1}
    valid_content = {"format_version": 1, "decisions": [decision, decision | {"image": "0", "file": MARKUP}]}
    for message, content in {
        "not a decisions file": [],
        "another version": valid_content | {"format_version": 3},
        "decision 2 is invalid": valid_content | {"decisions": [decision, None]},
        "operation 1 is invalid": valid_content | {"class_operations": [{"id": "a", "action": "rename", "time": 1}]},
        "another dataset": valid_content | {"decisions": [decision | {"image": "0"}]},
    }.items():
        (path := tmp_path / "invalid.json").write_text(json.dumps(content))
        assert message in tab.load_decisions(path)
    assert not tab.get_decisions()
    path.write_text(json.dumps(valid_content))
    assert f"No image on this page matches 1 decision: {MARKUP}." in tab.load_decisions(path)
    assert tab.get_decisions() == {"s0": "Now bird"}
    assert json.loads(tab.save_decisions(tmp_path).read_text())["decisions"] == valid_content["decisions"]


def test_page_command_corrects_audited_column_and_test_data_with_latest_save(open_tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abcd":
        (tmp_path / f"{name}.png").write_bytes(make_png(name))
    (tmp_path / "my labels.csv").write_text("filepath,label,expert\na.png,cat,cat\nb.png,cat,dog\n")
    (tmp_path / "test.csv").write_text("filepath,label,expert\nc.png,cat,cat\nd.png,cat,dog\n")
    source = DatasetSource(str(tmp_path / "my labels.csv"), label_column="expert", test_data=str(tmp_path / "test.csv"))
    write_report(make_audit_of_dataset(read_user_dataset(source)), tmp_path / "audit")
    tab = open_tab(tmp_path / "audit")
    tab.select_list("all")
    first_path = tab.save_decisions(tmp_path)
    for file_name in ("a.png", "c.png"):
        tab.click_action(file_name, "choose")
        tab.choose_class("dog")
    assert tab.save_decisions(tmp_path) != first_path

    main(shlex.split(tab.page.locator("#saved code").first.text_content())[1:])
    corrected_lines = [line for path in tmp_path.glob("corrected*.csv") for line in path.read_text().splitlines()]
    corrected_rows = {",".join(line.split(",")[:3]) for line in corrected_lines}
    expected_rows = {"filepath,label,expert", "a.png,cat,dog", "b.png,cat,dog", "c.png,cat,dog", "d.png,cat,dog"}
    assert corrected_rows == expected_rows

    tab.click_action("b.png", "enlarge")
    with tab.page.expect_popup() as popup:
        tab.page.click("#original")
    assert popup.value.url == (tmp_path / "b.png").as_uri()

    # As if this page were far from the images.
    monkeypatch.setattr(PathRedactor, "make_directory_url", lambda *_: None)
    write_report(make_audit_of_dataset(read_user_dataset(source._replace(label_column="label"))), tmp_path / "other")
    other_tab = open_tab(tmp_path / "other", same_profile_as=tab)
    assert other_tab.page.inner_text("#changes").startswith("0 kept, 0 relabelled")
    assert 'a review of the column "expert"' in other_tab.load_decisions(first_path)
    other_tab.click_action("b.png", "enlarge")
    assert not other_tab.page.is_visible("#original")
    other_tab.page.fill("#image-root", str(tmp_path))
    assert other_tab.page.get_attribute("#original", "href") == (tmp_path / "b.png").as_uri()
