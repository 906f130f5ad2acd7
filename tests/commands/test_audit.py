"""`noisyprompt audit` in a pipeline."""

import json
import shutil

import pytest

from noisyprompt.cli import main
from tests.support.files import read_csv_rows
from tests.support.tool_exports import make_label_studio_task


def test_audit_exit_status_follows_error_rate_leaks_and_baseline(color_dataset, weight_files, tmp_path, capsys):
    def run_audit(dataset, *flags):
        arguments = "audit", dataset, "--backbone", weight_files["vit"], "--output-dir", tmp_path / "audit", *flags
        return main(list(map(str, arguments))), json.loads((tmp_path / "audit/summary.json").read_text())

    status, summary = run_audit(color_dataset, "--max-error-rate", 0.02)
    assert (status, summary["counts"]["images"], summary["counts"]["label_issues"]) == (0, 60, 0)
    assert (summary["format_version"], summary["class_issues"], summary["baseline"]) == (1, [], None)

    dataset = shutil.copytree(color_dataset, tmp_path / "checkout")
    wrong_path = (dataset / "train/red/0.png").rename(dataset / "train/yellow/wrong.png")
    leaked_path = shutil.copy(dataset / "train/red/1.png", dataset / "test/red/leak.png")
    status, summary = run_audit(dataset, "--max-error-rate", 0.005, "--baseline", tmp_path / "audit")
    new_findings = summary["baseline"]["new"]
    assert (status, new_findings["label_issues"], new_findings["leaks"]) == (3, [str(wrong_path)], [str(leaked_path)])
    assert summary["estimated_error_rate"] == pytest.approx(1 / 61, abs=0.008)
    stdout, stderr = capsys.readouterr()
    assert f"Label issues: 0 resolved, 1 new: {wrong_path} (yellow -> red)." in stdout
    assert "exceeds --max-error-rate 0.005; 1 new leak(s) between splits." in stderr
    assert run_audit(dataset, "--max-error-rate", 0.1, "--baseline", tmp_path / "audit")[0] == 0
    assert run_audit(dataset, "--max-error-rate", 0.1)[0] == 3


def test_audit_flags_wrong_labels_among_imported_label_studio_annotations(
    color_dataset, weight_files, run_cli, tmp_path
):
    paths = sorted(color_dataset.glob("*/*/*.png"))
    wrong_paths = [path for path in paths if path.parent.name != "red"][::9]
    tasks = [
        make_label_studio_task("", "red" if path in wrong_paths else path.parent.name) | {"data": {"image": str(path)}}
        for path in paths
    ]
    (tmp_path / "project.json").write_text(json.dumps(tasks))
    output = run_cli("audit", tmp_path / "project.json", "--backbone", weight_files["vit"], "--output-dir", tmp_path)
    assert "5 of 60 labels look wrong" in output
    rows = read_csv_rows(tmp_path / "issues.csv")
    assert {row["filepath"] for row in rows if row["is_label_issue"] == "True"} == set(map(str, wrong_paths))


@pytest.mark.parametrize("rate", ["5", "5%", "nan", "-0.1"])
def test_max_error_rate_must_be_fraction(rate, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["audit", "data", f"--max-error-rate={rate}"])
    assert "Write 0.05 for 5%" in capsys.readouterr().err
