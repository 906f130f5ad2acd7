"""The files in `tests/stored/format2` were written by 0.3.0, and must open in every later release."""

import json
import shutil

import numpy as np
import pytest

import noisyprompt
from tests.compatibility.inputs import SETTINGS, get_fit_arguments
from tests.support.files import CHECKOUT, read_csv_rows, read_directory_contents, read_result

STORED = CHECKOUT / "tests/stored/format2"
# The directory that held the inputs when the files were written.
STORED_INPUT_ROOT = "/data/example"
PREDICTIONS = json.loads((STORED / "predictions.json").read_text())
PINNED_CURVES = json.loads((STORED / "curves.json").read_text())


@pytest.fixture
def copy_run(input_root, tmp_path):
    """Return a function that copies a stored run and points its absolute paths at `input_root`."""

    def copy(name):
        run_directory = shutil.copytree(STORED / name, tmp_path / name)
        for path in run_directory.glob("*.json"):
            record = json.loads(path.read_text().replace(STORED_INPUT_ROOT, input_root.as_posix()))
            del record["checksum"]
            path.write_text(json.dumps(record))
        return run_directory

    return copy


@pytest.fixture
def image_paths(input_root):
    return sorted(input_root.glob("colors/test/*/[01].bmp")) + sorted(input_root.glob("novel/red/2[01].bmp"))


@pytest.mark.parametrize("name", PREDICTIONS)
def test_load_reproduces_stored_predictions(name, copy_run, image_paths):
    run_directory = copy_run(name)
    classifier, expected = noisyprompt.load(run_directory), PREDICTIONS[name]
    assert classifier.result == read_result(run_directory)
    np.testing.assert_allclose(classifier.predict_proba(image_paths), expected["probabilities"], atol=1e-4)
    if "is_unknown" in expected:
        assert classifier.is_unknown(image_paths) == expected["is_unknown"]


@pytest.mark.parametrize("name", PREDICTIONS)
def test_fit_recognizes_finished_run(name, copy_run, input_root):
    arguments = get_fit_arguments(input_root, name)
    if name == "novel_class":
        arguments = {"dataset": input_root / "novel", "backbone": input_root / "vit", "settings": SETTINGS}
    run_directory = copy_run(name)
    contents = read_directory_contents(run_directory)
    noisyprompt.fit(**arguments, output_dir=run_directory)
    assert read_directory_contents(run_directory) == contents
    with pytest.raises(noisyprompt.UserError, match="SEED"):
        noisyprompt.fit(**arguments, seed=2, output_dir=run_directory)


@pytest.mark.parametrize("input_name", ["images, labels or class names", "weights"])
def test_fit_compares_stored_input_digests(input_name, copy_run, input_root):
    run_directory = copy_run("PoND")
    record = json.loads((run_directory / "run.json").read_text())
    record["inputs"][input_name] = record["inputs"][input_name][::-1]
    (run_directory / "run.json").write_text(json.dumps(record))
    with pytest.raises(noisyprompt.UserError, match=input_name.partition(",")[0]):
        noisyprompt.fit(**get_fit_arguments(input_root, "PoND"), output_dir=run_directory)


@pytest.mark.parametrize("trainer", ["PoND", "TecoPrompt", "PoNDPromptSRC"])
def test_fit_resumes_unfinished_run(trainer, copy_run, input_root):
    run_directory = copy_run(f"unfinished/{trainer}")
    result = noisyprompt.fit(**get_fit_arguments(input_root, trainer), output_dir=run_directory).result
    assert "Resuming after epoch 2" in (run_directory / "log.txt").read_text()
    assert [epoch["loss"] for epoch in result["epochs"]] == pytest.approx(PINNED_CURVES[trainer]["losses"], rel=1e-4)
    assert result["accuracy"] == PINNED_CURVES[trainer]["accuracy"]


def test_stored_feature_cache_serves_prediction(copy_run, image_paths, tmp_path, monkeypatch):
    cache_directory = shutil.copytree(STORED / "cache", tmp_path / "cache")
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(cache_directory))
    shards = set(cache_directory.rglob("*.safetensors"))
    classifier = noisyprompt.load(copy_run("KernelEM"))
    classifier.predict_proba(image_paths)
    assert set(cache_directory.rglob("*.safetensors")) == shards
    classifier.predict_proba(sorted(image_paths[0].parent.iterdir()))
    assert set(cache_directory.rglob("*.safetensors")) > shards


def test_table_reads_stored_runs(run_cli):
    table = run_cli("table", STORED)
    for name in ("KernelEM", "PoND", "PoNDMaPLe", "NAMVP"):
        assert f"{PINNED_CURVES[name]['accuracy']:.2f}" in table


def test_default_run_directories_keep_their_names(run_cli, tmp_path):
    variants = [
        {"trainers": "PoND", "noise": 0.5},
        {"trainers": "NAMVP", "OPTIM.LR": 0.01, "TRAINER.NAMVP.ALIGN": "ot"},
        {"trainers": "KernelEM", "shots": 4, "TRAINER.KERNELEM.RIDGE": 2},
    ]
    (tmp_path / "grid.yaml").write_text(json.dumps({"datasets": "demo", "seeds": 1, "variants": variants}))
    output = run_cli("sweep", tmp_path / "grid.yaml", "--dry-run", "--output-dir", tmp_path)
    assert output.splitlines()[:3] == [
        "demo/PoND/rn50_16shots/sym_0.5/seed1",
        "demo/NAMVP/rn50_16shots/clean-9fbb0b5c/seed1",
        "demo/KernelEM/rn50_4shots/clean-91162c5b/seed1",
    ]


def test_correct_applies_stored_decisions(input_root):
    output_path = input_root / "corrected.csv"
    noisyprompt.correct(input_root / "labels.csv", decisions=STORED / "decisions.json", output=output_path)
    assert read_csv_rows(output_path) == read_csv_rows(STORED / "corrected.csv")


def test_audit_reads_stored_corrected_table(input_root):
    def audit_labels(dataset, **options):
        findings = noisyprompt.audit(dataset, backbone=input_root / "vit", images=input_root, **options).labels
        return {finding.filepath: (finding.given_label, finding.split, finding.is_confirmed) for finding in findings}

    labels = audit_labels(STORED / "corrected.csv")
    assert labels == audit_labels(input_root / "labels.csv", decisions=STORED / "decisions.json")
    assert len(labels) == 77
    assert labels[str(input_root / "colors/train/red/0.bmp")] == ("yellow", "train", True)
    assert labels[str(input_root / "colors/train/red/3.bmp")] == ("blue sky", "train", False)


def test_audit_reads_stored_issues_and_keeps_their_columns(input_root, tmp_path):
    issues_path = tmp_path / "issues.csv"
    issues_path.write_text((STORED / "issues.csv").read_text().replace(STORED_INPUT_ROOT, input_root.as_posix()))
    noisyprompt.audit(issues_path, backbone=input_root / "vit", output_dir=tmp_path / "audit")
    expected_rows, actual_rows = read_csv_rows(issues_path), read_csv_rows(tmp_path / "audit/issues.csv")
    assert list(actual_rows[0])[: len(expected_rows[0])] == list(expected_rows[0])
    assert {(row["filepath"], row["given_label"], row["split"]) for row in actual_rows} == {
        (row["filepath"], row["given_label"], row["split"]) for row in expected_rows
    }
