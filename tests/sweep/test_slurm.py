"""Slurm options and submission, against fake `sbatch`, `srun` and `sacct` programs."""

import os
import pickle

import pytest

from noisyprompt import UserError
from noisyprompt.config.yaml_file import read_yaml
from noisyprompt.sweep.slurm import parse_slurm_options, parse_time_limit, submit_jobs
from tests.support.files import read_result

# Runs a single job in the background, since submitit writes the job's input only after it has the job id.
FAKE_SBATCH = """#!/bin/bash
cp "$1" "$(dirname "$0")/submitted.sh"
[ -z "$FAKE_SBATCH_ERROR" ] || { echo "$FAKE_SBATCH_ERROR" >&2; exit 1; }
(SLURM_JOB_ID=7 bash "$1"; touch "$(dirname "$0")/ended") >"$(dirname "$0")/log" 2>&1 &
echo "Submitted batch job 7"
"""
FAKE_SACCT = """#!/bin/bash
echo "JobID|State|NodeList"
[ -e "$(dirname "$0")/ended" ] && echo "7|COMPLETED|here" || echo "7|RUNNING|here"
"""
FAKE_SRUN = """#!/bin/bash
shift 5  # --unbuffered --output FILE --error FILE
[[ $1 != --cpus-per-task=* ]] || shift
exec "$@"
"""


@pytest.fixture
def submitted_script(tmp_path, monkeypatch):
    """Put the fake programs first on the PATH, and return the path to which `sbatch` copies its script."""
    pytest.importorskip("submitit")
    (directory := tmp_path / "bin").mkdir()
    for name, source in {"sbatch": FAKE_SBATCH, "srun": FAKE_SRUN, "sacct": FAKE_SACCT}.items():
        (directory / name).write_text(source)
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    return directory / "submitted.sh"


@pytest.mark.parametrize(
    ("yaml_value", "expected_minutes"),
    [
        ("240", 240),
        ("90:30", 91),
        ("12:00:00", 720),
        ("'04:00:00'", 240),
        ("1-12", 2160),
        ("1-0:30", 1470),
        ("2-00:00:01", 2881),
        ("UNLIMITED", 0),
    ],
)
def test_parse_slurm_options_accepts_sbatch_time_formats(yaml_value, expected_minutes, tmp_path):
    (tmp_path / "grid.yaml").write_text(f"slurm:\n  time: {yaml_value}")
    assert parse_slurm_options(read_yaml(tmp_path / "grid.yaml")["slurm"])["time"] == expected_minutes


@pytest.mark.parametrize(
    "options",
    [{"comment": "a\nb"}, {"additional_parameters": {"qos": "a\rb"}}, {"additional_parameters": {"a\nb": 1}}],
)
def test_parse_slurm_options_rejects_line_break(options):
    with pytest.raises(UserError, match="line break"):
        parse_slurm_options(options)


@pytest.mark.parametrize("options", [{"cpus-per-task": 8}, {"additional_parameters": {"cpus-per-task": 8}}])
def test_srun_receives_cpus_per_task(options, submitted_script, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_SBATCH_ERROR", "Stops after copying the script")
    parameters = parse_slurm_options(options | {"srun_args": ["--exact"], "setup": ["module load a\nmodule load b"]})
    with pytest.raises(UserError, match="Slurm rejected"):
        submit_jobs(abs, [1], tmp_path / "logs", parameters)
    (srun_line,) = (line for line in submitted_script.read_text().splitlines() if line.startswith("srun"))
    assert " --cpus-per-task=8 --exact " in srun_line


def test_parse_slurm_options_reads_time_from_additional_parameters():
    assert parse_slurm_options({"additional_parameters": {"time": "1:00:00"}})["time"] == 60


def test_parse_slurm_options_rejects_both_cpu_options():
    with pytest.raises(UserError, match="not both"):
        parse_slurm_options({"cpus-per-task": 2, "cpus_per_gpu": 2})


@pytest.mark.parametrize("time_limit", ["4h", 1.5, -1, None, "1:2:3:4"])
def test_parse_time_limit_rejects_invalid_value(time_limit):
    with pytest.raises(UserError, match="Give minutes"):
        parse_time_limit(time_limit)


@pytest.mark.slow
def test_run_on_slurm_submits_and_finishes_runs(coop_grid_file, submitted_script, run_cli, tmp_path):
    coop_grid_file.write_text(coop_grid_file.read_text() + "slurm: {time: 4:00:00, cpus-per-gpu: 4, gpus_per_task: 1}")
    assert "2 finished, 0 failed" in run_cli("sweep", coop_grid_file, "--output-dir", tmp_path / "out", "--slurm")
    script = submitted_script.read_text()
    assert {"#SBATCH --time=240", "#SBATCH --cpus-per-gpu=4"} <= set(script.splitlines())
    assert "cpus-per-task" not in script
    (submission,) = tmp_path.glob("out/.slurm/*_submitted.pkl")
    assert pickle.loads(submission.read_bytes())._timeout_min == 240  # submitit uses it to decide on a requeue.
    assert sorted(read_result(path.parent)["config"]["SEED"] for path in tmp_path.rglob("result.json")) == [1, 2]


def test_run_on_slurm_reports_rejected_array(coop_grid_file, submitted_script, run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_SBATCH_ERROR", "invalid partition")
    coop_grid_file.write_text(coop_grid_file.read_text() + "shots: [2, 4]")
    command = "sweep", coop_grid_file, "--output-dir", tmp_path / "out", "--slurm"
    assert "invalid partition" in run_cli(*command, fails=True)
    assert "#SBATCH --array=0-1%2" in submitted_script.read_text()


@pytest.mark.slow
def test_encode_on_slurm_passes_options(color_dataset, weight_files, submitted_script, run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path / "cache"))
    command = "encode", color_dataset, "--backbone", weight_files["vit"], "USE_CUDA", False, "--slurm"
    output = run_cli(*command, "--workers", 1, "--sbatch", "partition=gpu", "--sbatch", "time=1:00:00")
    assert "took 60 passes" in output
    assert {"#SBATCH --time=60", "#SBATCH --partition=gpu"} <= set(submitted_script.read_text().splitlines())
    monkeypatch.setenv("FAKE_SBATCH_ERROR", "invalid partition")
    assert "invalid partition" in run_cli(*command, "--sbatch", "array-parallelism=3", fails=True)
    assert "#SBATCH --array=0-7%3" in submitted_script.read_text()
