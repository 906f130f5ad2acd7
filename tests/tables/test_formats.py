"""Markdown, LaTeX and CSV output."""

import shutil
import subprocess

import pytest
from scipy import stats

from tests.support.run_records import edit_result, read_table_rows, write_run_record


def test_table_prints_confidence_intervals_and_p_values(run_cli, tmp_path):
    for seed, (coop, pond) in enumerate([(50, 61), (60, 72), (70, 83)]):
        write_run_record(tmp_path, coop, trainer="CoOp", seed=seed)
        write_run_record(tmp_path, pond, seed=seed)
    write_run_record(tmp_path, 40, trainer="PTNL")
    arguments = tmp_path, "--spread", "ci95", "--compare", "CoOp", "--no-published"
    text = run_cli("table", *arguments)
    assert "| PoND | **72.00** ± 27.33 (3); +12.00, p = 0.002 |" in text
    assert "| PTNL | 40.00 (1) |" in text
    (pond,) = [row for row in read_table_rows(run_cli, *arguments) if row["trainer"] == "PoND"]
    assert float(pond["p_value"]) == pytest.approx(stats.ttest_rel([61, 72, 83], [50, 60, 70]).pvalue)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
@pytest.mark.slow
def test_render_latex_output_compiles(run_cli, tmp_path):
    (data := tmp_path / "猫 café_&#%$^~{x}\\þ🙂\x01").mkdir()
    for shots in range(1, 61):
        write_run_record(tmp_path, 60, dataset=data, shots=shots, fields={"accuracy_note": "50% < all_"})
    for seed in range(80):
        write_run_record(tmp_path, 60 + seed % 3, trainer="KernelEM", seed=seed)
        (write_run_record(tmp_path, 60, seed=seed, noise=0.25) / "result.json").unlink()
    rows = "--row", "PoND=*Ours [1]", "--row", "KernelEM=[2] ±", "--row", "ZeroshotCLIP", "--compare", "ZeroshotCLIP"
    tables = run_cli("table", tmp_path, "--format", "latex", *rows)
    tables += run_cli("table", tmp_path / "eurosat", "--format", "latex", "--columns", "dataset,noise")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout[-1500:]


def test_renderers_escape_user_supplied_names(run_cli, tmp_path):
    edit_result(
        write_run_record(tmp_path, 60), lambda result: result["config"]["DATASET"].update(NAME=r"=<b>|\input{x}_%")
    )
    assert r"=\<b\>\|\\input{x}\_%" in run_cli("table", tmp_path)
    latex = run_cli("table", tmp_path, "--format", "latex")
    assert r"\textless{}b\textgreater{}\textbar{}\textbackslash{}input\{x\}\_\%" in latex
    assert "\n'=<b>" in run_cli("table", tmp_path, "--format", "csv")
