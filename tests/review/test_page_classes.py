"""The review page's class operations, selection, clusters and findings about classes."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from noisyprompt.auditing.findings import ClassIssue
from noisyprompt.review.decisions import apply_decisions
from noisyprompt.review.report import write_report
from tests.support.audits import IMAGE_ROOT, MARKUP, make_audit_of_dataset, make_dataset, make_finding
from tests.support.review_page import get_labels_by_file_name

pytestmark = pytest.mark.slow

CLASS_NAMES = ("crayfish", "elephant", "motor_cycle", "motorbike")
# Each class has four images, the first two in cluster 0.
LABELS = {f"{name[-2:]}{name[0]}{index}": name for name in CLASS_NAMES for index in range(4)}
DATASET = make_dataset([make_finding(name, label, label, 0.9) for name, label in LABELS.items()], CLASS_NAMES)


def get_paths(*labels):
    return tuple(f"{IMAGE_ROOT}/{name}" for name, label in LABELS.items() if label in labels)


def rename_labels(new_names):
    return {name: new_names.get(label, label) for name, label in LABELS.items()}


def save_labels(tab, directory):
    return get_labels_by_file_name(apply_decisions(DATASET, tab.save_decisions(directory)))


@pytest.fixture
def open_classes(open_tab, tmp_path):
    def open_report(dataset=DATASET, **fields):
        cluster_ids = np.arange(len(dataset.train)) % 4 // 2
        write_report(make_audit_of_dataset(dataset, cluster_ids=cluster_ids, **fields), tmp_path / "audit")
        return open_tab(tmp_path / "audit")

    return open_report


def test_chooser_creates_class_and_ignores_separators(open_classes, tmp_path):
    tab = open_classes()
    tab.select_list("all")
    tab.press_keys("c", *"fish", "Enter")
    assert (tab.page.locator("#class-list b").all_inner_texts(), tab.get_decisions()) == (
        ["New class: fish", "crayfish"],
        {},
    )
    tab.press_keys("Enter", "c", *"motor cycle", "Enter", "c", *"FISH", "Enter", "c")
    tab.choose_class(MARKUP)
    tab.press_keys("Enter")
    assert save_labels(tab, tmp_path) == LABELS | {
        "shc0": "fish",
        "shc1": "motor_cycle",
        "shc2": "fish",
        "shc3": MARKUP,
    }


def test_class_view_renames_merges_and_moves_cluster(open_classes, tmp_path):
    tab = open_classes()
    tab.select_list("classes")
    tab.click_button("motor_cycle")
    tab.page.click("#rename-class")
    tab.choose_class("motorbike")
    assert tab.page.locator("#cards h3").all_inner_texts() == [f"Cluster {number}: 2 images" for number in range(1, 5)]
    tab.page.click("#rename-class")
    tab.choose_class("Motorbike")
    assert tab.page.inner_text("#class-title") == "Motorbike"
    tab.page.click("#class-back")
    tab.click_button("elephant")
    tab.click_button("Open", within="#cards")
    tab.click_action("nte0", "keep")
    tab.click_button("Select all", within="#cards")
    tab.page.click("#selection-choose")
    tab.choose_class("laptop")
    renamed = rename_labels({"motor_cycle": "Motorbike", "motorbike": "Motorbike"})
    reviewed = apply_decisions(DATASET, tab.save_decisions(tmp_path))
    assert get_labels_by_file_name(reviewed) == renamed | {"nte1": "laptop"}
    assert [Path(path).name for path in reviewed.annotations] == ["nte0"]

    # The page of the next audit has the operations, and can undo them.
    tab = open_classes(reviewed)
    tab.click_button("Undo: motor_cycle → motorbike")
    assert save_labels(tab, tmp_path) == rename_labels({"motorbike": "Motorbike"}) | {"nte1": "laptop"}


def test_selection_decides_range_in_one_step(open_classes, tmp_path):
    tab = open_classes()
    tab.select_list("all")
    tab.click_action("shc1", "select")
    tab.page.click("[aria-label^='nte0:'] [data-action=select]", modifiers=["Shift"])
    tab.click_action("shc2", "select")
    tab.press_keys("x")
    assert (tab.page.inner_text("#selection-count"), tab.get_decisions()) == ("3 selected", {})
    tab.press_keys("c")
    tab.choose_class("motorbike")
    assert tab.get_decisions() == dict.fromkeys(["shc1", "shc3", "nte0"], "Now motorbike")
    tab.press_keys("u", "m")
    assert (tab.page.inner_text("#selection-count"), tab.get_decisions()) == ("1 selected", {})
    tab.page.fill("#search", "nte")
    assert not tab.page.is_visible("#selection")


CYCLE = dict(zip(CLASS_NAMES, [*CLASS_NAMES[1:], CLASS_NAMES[0]], strict=True))
SYNONYMS = ("motor_cycle", "motorbike")


@pytest.mark.parametrize(
    ("issue", "expected_labels"),
    [
        (
            ClassIssue("mixed_class", ("elephant",), get_paths("elephant")[:2], "laptop"),
            LABELS | {"nte0": "laptop", "nte1": "laptop"},
        ),
        (ClassIssue("name_mismatch", CLASS_NAMES, get_paths(*CLASS_NAMES), assignment=CYCLE), rename_labels(CYCLE)),
        (
            ClassIssue("overlapping_classes", SYNONYMS, get_paths("motor_cycle"), "motorbike"),
            rename_labels({"motor_cycle": "motorbike"}),
        ),
        (
            ClassIssue("overlapping_classes", ("crayfish", *SYNONYMS), get_paths("crayfish")),
            rename_labels({"crayfish": "motor_cycle"}),
        ),
    ],
    ids=["foreign_cluster", "class_index_off_by_one", "synonym_classes", "parent_class"],
)
def test_finding_leads_page_and_is_settled_and_undone_in_one_step(open_classes, tmp_path, issue, expected_labels):
    tab = open_classes(class_issues=[issue])
    assert "%" not in tab.page.inner_text("#error-rate") + tab.page.inner_text("#explanation")
    assert tab.page.locator("#findings").bounding_box()["y"] < tab.page.locator("nav").bounding_box()["y"]
    tab.page.dblclick("#findings .primary")
    assert tab.page.inner_text("#findings").startswith("Settled.")
    assert save_labels(tab, tmp_path) == expected_labels
    tab.click_button("Undo", within="#findings")
    assert save_labels(tab, tmp_path) == LABELS


def test_page_resolves_random_class_operations_as_python_does(open_classes, tmp_path):
    generator, names = random.Random(0), [*CLASS_NAMES, "Elephant", "motor cycle", "fish", "constructor"]
    digests = dict(zip(LABELS, map(bytes.hex, DATASET.get_samples(DATASET.train.paths).get_digests()), strict=True))

    def make_operation(index):
        operation = {"id": str(index), "time": generator.randrange(6)}
        if generator.random() < 0.2:
            return operation | {"action": "create", "label": generator.choice(names)}
        new_names = {name: generator.choice(names) for name in generator.sample(names, generator.randint(1, 3))}
        examples = {
            old_name: [digests[name] for name, label in LABELS.items() if label in (old_name, generator.choice(names))]
            + [digests["shc0"]]
            for old_name in new_names
        }
        return operation | {"action": "rename", "names": new_names, "examples": examples}

    def make_decision(file_name):
        fields = {"label": generator.choice(names), "time": generator.randrange(6), "bulk": generator.choice(["", "b"])}
        return {"image": digests[file_name], "action": "label"} | fields

    tab, path = open_classes(), tmp_path / "decisions.json"
    for _ in range(100):
        operations = [make_operation(index) for index in range(generator.randint(1, 4))]
        decisions = [make_decision(file_name) for file_name in LABELS if generator.random() < 0.3]
        path.write_text(json.dumps({"format_version": 2, "class_operations": operations, "decisions": decisions}))
        script = """(records) => {
          replaceAllRecords(records);
          return Object.fromEntries(rows.map((row) => [row.fileName, getCurrentLabel(row)]));
        }"""
        expected = get_labels_by_file_name(apply_decisions(DATASET, path))
        assert tab.page.evaluate(script, operations + decisions) == expected, path.read_text()
