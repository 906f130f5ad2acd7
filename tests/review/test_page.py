"""The review page in headless Chromium, opened from a file URL."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, norm

from noisyprompt.auditing import review_sample
from noisyprompt.review import page_selection
from noisyprompt.review.decisions import apply_decisions
from noisyprompt.review.report import write_report
from tests.support.audits import (
    CLASSES,
    FINDINGS,
    IMAGE_ROOT,
    MARKUP,
    PROMPT_NAMES,
    make_audit,
    make_dataset,
    make_finding,
)
from tests.support.review_page import get_labels_by_file_name

playwright_api = pytest.importorskip("playwright.sync_api")
expect = playwright_api.expect
pytestmark = pytest.mark.slow


def test_page_displays_summary_and_escapes_markup(tab):
    page = tab.page
    assert "20.0% to 30.0%" in page.inner_text("#error-rate")
    assert "25.0% is about 7 of 28 labels" in page.inner_text("#explanation")
    assert page.inner_text("#warnings") == f"cat/dog cannot be told apart; see names.json. {MARKUP}"
    assert "in labels.csv" in page.inner_text("#notes")
    assert "a1\t12\t75.0%" in page.inner_text("#annotators")
    assert "else/bad.png" in page.text_content("#unreadable")
    # s5 is flagged, but its given label is still the most probable.
    suggestions = page.locator("[data-action=accept]:visible b")
    assert suggestions.all_inner_texts() == ["dog", f"{PROMPT_NAMES[2]} (7)", MARKUP, "dog", "cat", "cat"]
    assert page.locator("#cards article").last.locator(".tags").inner_text() == "worth a look"
    assert suggestions.nth(1).evaluate("name => name.scrollWidth <= name.clientWidth && name.clientWidth < 250")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [8] * 7


def test_page_fits_first_image_in_phone_viewport(open_tab):
    page = open_tab(viewport={"width": 360, "height": 640}, is_mobile=True, has_touch=True).page
    thumbnail_box = page.locator("#cards img").first.bounding_box()
    assert thumbnail_box["y"] + thumbnail_box["height"] < page.locator("footer").bounding_box()["y"] < 640
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_page_actions_all_reach_reviewed_dataset(tab, tmp_path):
    tab.press_keys("a", "k", "c", *"cat", "Enter", "a", "x")
    tab.click_action("twin_wrong", "accept")
    assert tab.get_current_file() == "s5"
    assert tab.page.locator("#cards [aria-pressed=true]").count() == 6
    tab.select_list("outliers")
    tab.press_keys("a", "x", "k")
    tab.select_list("leaks")
    assert tab.get_current_file() == "leak_test"
    tab.press_keys("x")
    tab.select_list("duplicates")
    tab.click_action("twin_right", "keepOnly")
    tab.click_action("near0", "choose")
    tab.page.click("#class-list button:has-text('dog')")
    tab.select_list("unlabelled")
    tab.press_keys("k", "a")
    tab.select_list("all")
    tab.page.fill("#search", "FINE12")
    tab.press_keys("Enter", "x")
    assert "That changes 1 validation or test label." in tab.page.inner_text("#changes")

    reviewed = apply_decisions(make_dataset(), tab.save_decisions(tmp_path / "decisions.json"))
    expected = get_labels_by_file_name(make_dataset()) | {
        "s0": "dog",
        "s2": "cat",
        "s3": "dog",
        "near0": "dog",
        "new": "dog",
    }
    removed = {"s4", "junk0", "leak_test", "twin_wrong", "fine12"}
    assert get_labels_by_file_name(reviewed) == {name: label for name, label in expected.items() if name not in removed}
    confirmed = {Path(path).name for path, annotations in reviewed.annotations.items() if annotations[-1].confirmed}
    assert confirmed == {"s0", "s1", "s2", "s3", "twin_right", "junk1", "near0", "new"}


def test_page_keyboard_shortcuts_act_on_current_card(tab):
    tab.press_keys("a", "u", "r")
    assert tab.get_decisions() == {"s0": "Kept"}
    for _ in range(3):
        tab.page.keyboard.down("a")
    tab.page.keyboard.up("a")
    assert (list(tab.get_decisions()), tab.get_current_file()) == (["s0", "s1"], "s2")

    tab.press_keys("k", "ArrowDown")
    assert tab.get_current_file() == "s5"
    tab.press_keys("k", "x")
    assert (tab.get_decisions()["s5"], tab.get_current_file()) == ("Kept", None)
    tab.page.click("#to-skipped")
    assert tab.get_current_file() == "s3"

    tab.press_keys("ArrowLeft", "x", "ArrowLeft", "Backspace")
    for state in ("undecided", "Removed", "Kept"):
        assert tab.get_card_states()["s2"] == state
        tab.press_keys("u")
    tab.page.dblclick("#cards [aria-label^='s4:'] [data-action=keep]")
    assert list(tab.get_decisions()) == ["s0", "s1", "s2", "s4"]


def test_page_viewer_displays_exemplars_and_accepts_shortcuts(tab):
    tab.press_keys(" ")
    assert tab.page.locator("#examples h3").all_inner_texts() == ["Typical of cat", "Typical of dog"]
    exemplar_names = tab.page.eval_on_selector_all("#examples img", "images => images.map(image => image.alt)")
    assert [CLASSES[int(name.removeprefix("fine")) % 4] for name in exemplar_names] == ["cat"] * 4 + ["dog"] * 4
    assert tab.page.locator("#viewer-card img").bounding_box()["height"] > 400
    tab.press_keys("a", "c", "7", "Enter")
    assert tab.page.inner_text("#viewer-title") == "Suspects: 3 of 7"
    tab.press_keys("Escape")
    assert (list(tab.get_decisions()), tab.get_current_file()) == (["s0", "s1"], "s2")
    tab.select_list("all")
    tab.page.locator("#cards article").last.scroll_into_view_if_needed()
    tab.select_list("sample")
    expect(tab.page.locator("#cards [aria-current=true]")).to_be_in_viewport(ratio=0.9)


def test_page_view_survives_download_reload_and_back_navigation(tab, tmp_path):
    tab.page.get_by_role("button", name="cat → dog").click()
    tab.press_keys("a")
    tab.save_decisions(tmp_path / "decisions.json")
    assert tab.get_current_file() == "s3"
    tab.reload_page()
    (tmp_path / "other.html").write_text("elsewhere")
    tab.page.goto((tmp_path / "other.html").as_uri())
    tab.page.go_back()
    tab.wait_until_ready()
    assert (tab.get_card_states(), tab.get_current_file()) == ({"s0": "Now dog", "s3": "undecided"}, "s3")
    assert [tab.page.input_value(name) for name in ("#given", "#suggested")] == ["cat", "dog"]
    tab.press_keys("u")
    tab.apply_bulk_action()
    tab.page.click("#clear-filters")
    assert tab.get_decisions() == {"s0": "Now dog (in bulk)"}


def test_page_bulk_actions_preview_changes_and_undo_in_later_tab(tab, open_tab, tmp_path):
    page = tab.page
    tab.press_keys("k")
    page.click("#open-bulk")
    assert re.match("Relabel 2 images: 2 training.* skips 1 validation or test", page.inner_text("#bulk-plan"))
    page.fill("#bulk-probability", "70")
    page.check("#bulk-held-out")
    assert "Relabel 4 images: 3 training, 1 test." in page.inner_text("#bulk-plan")
    page.click("#bulk-apply")
    tab.select_list("outliers")
    page.click("#open-bulk")
    page.fill("#bulk-score", "0.1")
    page.click("#bulk-apply")
    for name in ("leaks", "duplicates"):
        tab.select_list(name)
        tab.apply_bulk_action()

    reviewed = apply_decisions(make_dataset(), tab.save_decisions(tmp_path / "decisions.json"))
    assert get_labels_by_file_name(make_dataset()).keys() - get_labels_by_file_name(reviewed).keys() == {
        "junk0",
        "leak_test",
        "near0",
    }
    assert (list(reviewed.annotations), reviewed.review.relabeled_paths) == ([f"{IMAGE_ROOT}/s0"], {f"{IMAGE_ROOT}/s3"})
    later_tab = open_tab(same_profile_as=tab)
    assert list(later_tab.get_decisions()) == ["s0", "s1", "s2", "s3", "s4"]
    later_tab.page.get_by_role("button", name="Undo: Take the suggestions").click()
    assert later_tab.get_decisions() == {"s0": "Kept"}


def test_page_embeds_decisions_of_earlier_review(tab, open_tab, tmp_path):
    tab.press_keys("a", "x")
    tab.apply_bulk_action()
    reviewed = apply_decisions(make_dataset(), tab.save_decisions(tmp_path / "decisions.json"))
    # The new audit flags the label that a bulk action gave s2.
    confirmed = make_finding("s0", "dog", "dog", 1.0, is_confirmed=True)
    new_findings = [make_finding("s2", MARKUP, "cat", 0.1, is_issue=True), *FINDINGS[3:], confirmed]
    write_report(make_audit(new_findings, reviewed), tmp_path)
    other_tab = open_tab(tmp_path)
    assert other_tab.get_current_file() == "s2"
    other_tab.press_keys("a")
    other_tab.select_list("all")
    assert other_tab.get_decisions() == {"s2": "Now cat", "s0": "Now dog", "s1": "Removed"}
    other_tab.click_action("s1", "clear")
    final = apply_decisions(make_dataset(), other_tab.save_decisions(tmp_path / "final.json"))
    assert get_labels_by_file_name(final) == get_labels_by_file_name(make_dataset()) | {"s0": "dog", "s2": "cat"}


def test_page_without_storage_warns_and_still_saves(open_tab, tmp_path):
    tab = open_tab(init_script="indexedDB.open = Storage.prototype.setItem = () => { throw new Error('forbidden'); }")
    tab.press_keys("x")
    assert tab.page.is_visible("#no-storage")
    assert "s0" not in get_labels_by_file_name(
        apply_decisions(make_dataset(), tab.save_decisions(tmp_path / "decisions.json"))
    )


def test_page_reports_recent_precision_and_pages_cards(open_tab, tmp_path):
    findings = [make_finding(f"s{index}", "cat", "dog", 0.1, is_issue=True) for index in range(130)]
    write_report(make_audit(findings), tmp_path)
    tab = open_tab(tmp_path, viewport={"width": 640, "height": 700})
    tab.press_keys(*"aaakkkkkkkkk")
    assert tab.page.inner_text("#recent") == "3 of your last 12 suspects were wrong (25%)."
    tab.page.click("#next")
    assert (len(tab.get_card_states()), tab.page.inner_text("#page")) == (60, "Page 2 of 3")
    tab.press_keys(*"k" * 40)
    assert tab.page.inner_text("#recent").startswith("1 of your last 50 suspects were wrong (2%). Continuing will find")


def test_page_at_limits_has_thumbnails_for_sample_and_every_list(open_tab, tmp_path, monkeypatch):
    limits = {
        "MAX_ROWS": 28,
        "MAX_FLAGGED_THUMBNAILS": 4,
        "MAX_OTHER_THUMBNAILS": 0,
        "MAX_TOTAL_EXEMPLARS": 1,
    }
    for name, value in limits.items():
        monkeypatch.setattr(page_selection, name, value)
    monkeypatch.setattr(review_sample, "SAMPLE_SIZE", 5)
    dataset = make_dataset()
    del dataset.storage.embedded[f"{IMAGE_ROOT}/s4"]  # Simulates a file deleted during the audit.
    write_report(make_audit(FINDINGS, dataset), tmp_path)
    tab = open_tab(tmp_path)
    for name in ("suspects", "outliers", "leaks", "unlabelled"):
        tab.select_list(name)
        assert tab.page.locator("#cards article").first.locator("img").count() == 1
    tab.select_list("sample")
    tab.press_keys("c")
    assert [tab.page.locator(f"{selector} img").count() for selector in ("#cards", "#class-list")] == [5, 4]
    tab.press_keys("Escape")
    tab.select_list("all")
    assert "lists 27 of the 31 images" in tab.page.inner_text("#hint")
    assert tab.page.locator(".no-thumbnail").count() > 10


def test_page_ignores_shortcuts_in_drop_down_and_for_card_out_of_sight(open_tab):
    tab = open_tab(viewport={"width": 1100, "height": 600})
    tab.page.focus("#given")
    tab.page.keyboard.type("airplanes")
    assert tab.page.inner_text("#changes") == "0 kept, 0 relabelled, 0 removed."

    tab.select_list("all")
    # The second offset leaves the image in the viewport, behind the sticky header.
    for scroll_offset in (2000, "scrollY + document.querySelector('#cards img').getBoundingClientRect().top + 40"):
        tab.page.evaluate(f"scrollTo(0, {scroll_offset})")
        tab.press_keys("x")
        assert not tab.get_decisions()
    tab.press_keys("x")
    assert tab.get_decisions() == {"s0": "Removed"}


def test_page_keep_confirms_bulk_label_of_earlier_review(tab, open_tab, tmp_path):
    tab.apply_bulk_action()
    reviewed = apply_decisions(make_dataset(), tab.save_decisions(tmp_path))
    # The new audit suggests the label that s0 had before the bulk action.
    write_report(make_audit([make_finding("s0", "dog", "cat", 0.1, is_issue=True)], reviewed), tmp_path / "second")
    second_tab = open_tab(tmp_path / "second")
    assert second_tab.page.locator("#cards .choice b").all_inner_texts() == ["dog", "cat"]
    second_tab.press_keys("k")
    final = apply_decisions(make_dataset(), second_tab.save_decisions(tmp_path / "final.json"))
    assert {
        Path(path).name: final.class_names[annotations[-1].label]
        for path, annotations in final.annotations.items()
        if annotations[-1].confirmed
    } == {"s0": "dog"}


def test_page_keep_both_settles_duplicates_without_changing_data(tab, tmp_path):
    tab.select_list("leaks")
    tab.click_button("Keep both")
    assert tab.page.inner_text("[data-list=leaks]") == "Leaks ✓"
    tab.select_list("duplicates")
    tab.press_keys("b")
    tab.apply_bulk_action()
    reviewed = apply_decisions(make_dataset(), tab.save_decisions(tmp_path))
    kept_names = {Path(path).name for _, path in reviewed.kept_duplicates}
    assert kept_names == {"leak_train", "leak_test", "twin_wrong", "twin_right"}
    assert get_labels_by_file_name(make_dataset()).keys() - get_labels_by_file_name(reviewed).keys() == {"near0"}
    assert not reviewed.annotations


def test_page_counts_filtered_images_and_lists_contradicted_labels(open_tab, tmp_path):
    contradicted = np.array([Path(finding.filepath).name in {"s0", "junk0", "near1"} for finding in FINDINGS])
    write_report(make_audit(contradicted=contradicted), tmp_path)
    tab = open_tab(tmp_path)
    tab.page.select_option("#given", "dog")
    assert tab.page.inner_text("#count") == "3 of 7 images"
    tab.page.fill("#search", "Twin wrong")
    assert tab.page.inner_text("#count") == "1 of 7 images"
    tab.select_list("contradicted")
    assert list(tab.get_card_states()) == ["near1"]


def test_page_lists_low_quality_images(open_tab, tmp_path):
    findings = [
        make_finding("night", "cat", "cat", 0.8, is_dark_issue=True),
        make_finding("white", "cat", "cat", 0.9, is_blank_issue=True),
        make_finding("fine", "cat", "cat", 0.9),
    ]
    write_report(make_audit(findings), tmp_path)
    tab = open_tab(tmp_path)
    tab.press_keys("x", "k")
    assert tab.get_card_states() == {"white": "Removed", "night": "Kept"}
    assert tab.page.locator("#cards .tags").all_inner_texts() == ["blank", "dark"]


def test_page_bulk_dialog_predicts_errors_only_from_spot_check(open_tab, tmp_path):
    findings = [make_finding(f"s{index}", "cat", "dog", 0.001, is_issue=True) for index in range(63)]
    write_report(make_audit(findings), tmp_path)
    tab = open_tab(tmp_path)
    # The worst suspects are no random sample.
    tab.press_keys(*"aaa")
    tab.page.click("#open-bulk")
    assert "Some of the new labels may be wrong" in tab.page.inner_text("#bulk-plan")
    tab.page.click("#spot-check")
    tab.press_keys(*"akaaaaaaa")
    states = list(tab.get_card_states().values())
    checked_count = states.index("undecided")
    tab.page.click("#open-bulk")
    # A prediction interval for 51 images is Wilson's for the harmonic combination of both sizes.
    scale = 1 + checked_count / 51
    interval = binomtest(1, checked_count).proportion_ci(2 * norm.cdf(1.96 * scale**0.5) - 1, "wilson")
    assert (
        f"Relabel 51 images: 51 training. You rejected 1 of {checked_count} random suggestions, so expect "
        f"{math.floor(51 * interval.low)} to {math.ceil(51 * interval.high)} wrong"
    ) in tab.page.inner_text("#bulk-plan")


def test_page_estimates_error_rate_and_scores_as_python_does(open_tab, tmp_path):
    generator = np.random.default_rng(0)
    scores = np.sort(expit(generator.normal(3, 5, 250))).tolist()
    findings = [make_finding(f"i{index}", "cat", "dog", score) for index, score in enumerate(scores)]
    write_report(make_audit(findings), tmp_path)
    sample = review_sample.draw_review_sample(findings, [f"i{index}" for index in range(250)])
    is_wrong = generator.random(200) < expit(0.4 * sample.logits)
    tab = open_tab(tmp_path)
    for count in (1, 77, 200):
        estimate = tab.page.evaluate("estimateErrorRate", is_wrong[:count].astype(int).tolist())
        assert estimate == pytest.approx(sample.estimate_error_rate(is_wrong[:count])._asdict() | {"count": count})

    # Only the decided prefix counts, since later decisions are not a random subset.
    tab.select_list("sample")
    tab.click_action(f"i{sample.indices[40]}", "remove")
    tab.select_list("sample")
    tab.press_keys(*("ax"[index % 2] if is_wrong[index] else "k" for index in range(30)))
    expected = sample.estimate_error_rate(is_wrong[:30])
    expected_scores = expected.recalibrate_scores(scores)
    assert tab.page.evaluate("rows.map(getLabelScore)") == pytest.approx(expected_scores)
    undecided_scores = np.delete(expected_scores, [*sample.indices[:30], sample.indices[40]])
    assert tab.page.inner_text("#measured") == (
        f"Measured on 30 images: {expected.rate:.1%} of the audited labels are wrong (95% interval {expected.low:.1%} "
        f"to {expected.high:.1%}). About {(1 - undecided_scores).sum():.0f} of the undecided ones here."
    )
    displayed = tab.page.inner_text("#cards [aria-current=true] [data-action=keep] .probability")
    assert displayed == f"{math.floor(100 * expected_scores[sample.indices[30]])}%"
