"""The audit, from image files to findings."""

import random
import shutil

import pytest
from PIL import Image, ImageDraw, ImageEnhance

import noisyprompt
from noisyprompt._internal.files import write_csv
from tests.support.files import read_csv_rows, read_result
from tests.support.images import make_noisy_image

# A valid directory name that needs escaping in a spreadsheet, in HTML and in a Jinja template.
MARKUP = "=<img src=x onerror=alert(1)>\"'{{ 1 }}"


@pytest.fixture(scope="module")
def noisy_directory(color_dataset, tmp_path_factory):
    """Three wrong labels, one of them on a resized duplicate, an empty file, and a class named `MARKUP`."""
    directory = shutil.copytree(color_dataset / "train", tmp_path_factory.mktemp("noisy") / "images")
    (directory / "yellow").rename(directory / MARKUP)
    (directory / "red/0.png").rename(directory / "blue sky/wrong <!--<script>.png")
    (directory / MARKUP / "0.png").rename(directory / "blue sky/wrong.png")
    save_resized_jpeg(directory / "red/1.png", directory / "green_leaf/wrong copy.jpg", (96, 80))
    (directory / "red/broken.png").write_bytes(b"")
    return directory


def save_resized_jpeg(source_path, destination_path, size):
    Image.open(source_path).resize(size).save(destination_path, quality=95, subsampling=0)


def write_label_file(path, rows, header=("filepath", "label", "split")):
    write_csv(path, header, rows)
    return path


def list_label_rows(dataset_directory, split):
    return [(path, path.parent.name, split) for path in sorted((dataset_directory / split).glob("*/*.png"))]


def test_audit_finds_label_errors_duplicates_and_unreadable_files(noisy_directory, weight_files, tmp_path):
    audit = noisyprompt.audit(noisy_directory, backbone=weight_files["vit"], output_dir=tmp_path)
    rows = read_csv_rows(tmp_path / "issues.csv")
    assert list(rows[0])[:5] == ["filepath", "given_label", "predicted_label", "label_score", "is_label_issue"]
    assert [row["is_label_issue"] for row in rows] == ["True"] * 3 + ["False"] * 38
    assert all("/wrong" in row["filepath"] for row in rows[:3])
    assert sorted(row["predicted_label"] for row in rows[:3]) == [f"'{MARKUP}", "red", "red"]
    assert audit.estimated_error_rate == pytest.approx(3 / 41, abs=0.02)
    assert audit.worst_classes[0] == ("blue sky", 12, 2)
    (conflicting_set,) = audit.conflicting_duplicates
    assert {finding.given_label for finding in conflicting_set} == {"red", "green_leaf"}
    assert list(audit.unreadable) == [f"{noisy_directory}/red/broken.png"]
    argmax_labels = [audit.classes[index] for index in audit.probabilities.argmax(1)]
    assert argmax_labels == [finding.predicted_label for finding in audit.labels]
    low, high = audit.error_rate_range
    assert low <= 3 / 41 <= high


def test_audit_replaces_earlier_report_unless_edited(noisy_directory, weight_files, run_cli, tmp_path):
    arguments = "audit", noisy_directory, "--backbone", weight_files["vit"], "--output-dir", tmp_path
    for _ in range(2):
        assert "3 of 41 labels look wrong" in run_cli(*arguments)
    (tmp_path / "issues.csv").write_text("my corrections")
    assert "is edited" in run_cli(*arguments, fails=True)


def test_audit_ignores_report_inside_dataset(noisy_directory, weight_files, tmp_path):
    directory = shutil.copytree(noisy_directory, tmp_path / "images")
    for _ in range(2):
        audit = noisyprompt.audit(directory, backbone=weight_files["vit"], output_dir=directory / "out")
        assert not any("issues" in path for path in audit.unreadable)


def test_audit_scores_training_labels_independently_of_test_split(color_dataset, weight_files, tmp_path):
    train_rows, test_rows = list_label_rows(color_dataset, "train"), list_label_rows(color_dataset, "test")
    noisy_test_rows = [
        (path, test_rows[index - 5][1] if index % 2 else label, split)
        for index, (path, label, split) in enumerate(test_rows)
    ]
    train_audit, full_audit = (
        noisyprompt.audit(write_label_file(tmp_path / "labels.csv", rows), backbone=weight_files["vit"])
        for rows in (train_rows, train_rows + noisy_test_rows)
    )
    expected, actual = (
        {finding.filepath: finding.label_score for finding in audit.labels if finding.split == "train"}
        for audit in (train_audit, full_audit)
    )
    assert actual == expected
    assert sum(finding.split == "test" for finding in full_audit.issues) == 10


@pytest.mark.slow
def test_audit_and_training_find_same_leaks(color_dataset, weight_files, run_cli, tmp_path):
    directory = shutil.copytree(color_dataset, tmp_path / "data")
    resized_path, identical_path = directory / "test/red/resized.jpg", directory / "test/yellow/same.png"
    save_resized_jpeg(directory / "train/red/3.png", resized_path, (72, 60))
    shutil.copy(directory / "train/yellow/1.png", identical_path)
    leaks = noisyprompt.audit(directory, backbone=weight_files["vit"]).leaks
    assert sorted(finding.filepath for finding in leaks) == [str(resized_path), str(identical_path)]
    for trainer in ("KernelEM", "CoOp"):
        options = "--trainer", trainer, "--backbone", weight_files["vit"], "--output-dir", tmp_path / trainer
        output = run_cli("train", directory, *options, "OPTIM.MAX_EPOCH", 1)
        assert "not a plain accuracy: 2 of 22 test images are near-duplicates" in output
        assert read_result(tmp_path / trainer)["test_images"] == 20


def test_audit_does_not_group_images_that_differ_in_defect(weight_files, tmp_path):
    base_image, generator = make_noisy_image((120, 120, 140), random.Random(0), (240, 200)), random.Random(0)
    for index in range(32):
        image = ImageEnhance.Brightness(base_image).enhance(generator.uniform(0.98, 1.02))
        is_scratched = index >= 20
        if is_scratched:
            x, y = generator.uniform(80, 120), generator.uniform(70, 100)
            ImageDraw.Draw(image).line((x, y, x + 40, y + 30), "red", 3)
        class_directory = tmp_path / ("scratched" if is_scratched else "good")
        class_directory.mkdir(exist_ok=True)
        image.save(class_directory / f"{index}.png")
    audit = noisyprompt.audit(tmp_path, backbone=weight_files["vit"])
    assert (audit.conflicting_duplicates, audit.issues, audit.outliers) == ([], [], [])


def test_audit_uses_annotators_unlabeled_images_and_confirmed_labels(color_dataset, weight_files, tmp_path):
    (unlabeled_path, *_), (confirmed_path, *_), *labeled_rows = list_label_rows(color_dataset, "train")
    rows = [(path, label, "careful", "") for path, label, _ in labeled_rows]
    rows += [(path, "red", "hasty", "") for path, _, _ in labeled_rows]
    rows += [(path, label, "third", "") for path, label, _ in labeled_rows]
    rows += [(unlabeled_path, "", "", ""), (confirmed_path, "yellow", "", "yes")]
    label_file = write_label_file(tmp_path / "labels.csv", rows, ("filepath", "label", "annotator", "confirmed"))
    audit = noisyprompt.audit(label_file, backbone=weight_files["vit"])
    findings_by_path = {finding.filepath: finding for finding in audit.labels}
    unlabeled, confirmed = findings_by_path[str(unlabeled_path)], findings_by_path[str(confirmed_path)]
    assert (unlabeled.suggested_label, unlabeled.label_score, audit.labels[-1]) == ("blue sky", None, unlabeled)
    assert (confirmed.predicted_label, confirmed.label_score, confirmed.is_confirmed) == ("yellow", 1, True)
    assert audit.issues == []
    assert (audit.annotators[0].name, round(audit.annotators[0].reliability, 1)) == ("hasty", 0.3)
