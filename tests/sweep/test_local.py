"""Sweeps on this machine, with and without worker processes."""

import os
import signal
from pathlib import Path

import pytest

from noisyprompt import UserError
from noisyprompt._internal import devices
from noisyprompt.config.run_config import build_config
from noisyprompt.sweep import local
from tests.support.fork_workers import use_forked_workers


@pytest.fixture
def run_fake_sweep(tmp_path, monkeypatch):
    """A function that runs one fake group for each of `names` on `gpus`, and returns the failures by name."""

    def select_device(use_cuda):
        if os.environ["CUDA_VISIBLE_DEVICES"] == "unusable":
            raise UserError("No kernels.")

    def run(gpus, names):
        monkeypatch.setattr(local, "get_visible_gpus", lambda: gpus)
        configs = [build_config({"DATASET.NAME": "demo", "OUTPUT_DIR": tmp_path / name}) for name in names]
        return {Path(directory).name: message for directory, message in local.run_locally(configs).items()}

    use_forked_workers(monkeypatch)
    monkeypatch.setattr(devices, "select_device", select_device)
    monkeypatch.setattr(local, "group_runs", lambda configs, max_size: [[config] for config in configs])
    monkeypatch.setattr(local, "train_group", train_fake_group)
    return run


def train_fake_group(group, dataset_loader):
    """Act as the name of the output directory says. On success, record the worker's GPU there."""
    directory = Path(group[0].output_dir)
    is_first_attempt = not directory.exists()
    directory.mkdir(exist_ok=True)
    if directory.name == "always dies" or (directory.name == "dies once" and is_first_attempt):
        os.kill(os.getpid(), signal.SIGKILL)
    if directory.name == "raises":
        raise ImportError("broken plugin")
    (directory / "gpu").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    return {}


@pytest.mark.slow
def test_run_locally_with_workers_matches_single_process(grid_file, finished_sweep, run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "get_visible_gpus", lambda: ["", ""])  # Two workers that see no device.
    run_cli("sweep", grid_file, "--output-dir", tmp_path, "USE_CUDA", True)
    assert run_cli("table", tmp_path) == run_cli("table", finished_sweep)


def test_run_locally_loads_dataset_once(grid_file, run_cli, tmp_path):
    run_cli("sweep", grid_file, "--output-dir", tmp_path, "OPTIM.MAX_EPOCH", 1)
    cache_info = local._load_dataset_cached.cache_info()
    assert (cache_info.hits, cache_info.misses) == (1, 1)


def test_run_locally_continues_after_worker_failures(run_fake_sweep, tmp_path):
    failures = run_fake_sweep(["0", "1"], ["dies once", "always dies", "raises", "a", "b", "c"])
    assert failures.keys() == {"always dies", "raises"}
    assert "died 2 times, last on signal 9" in failures["always dies"]
    assert "ImportError: broken plugin" in failures["raises"]
    assert {path.parent.name for path in tmp_path.glob("*/gpu")} == {"dies once", "a", "b", "c"}


def test_run_locally_never_falls_back_to_cpu(run_fake_sweep, tmp_path):
    with pytest.raises(UserError, match="No kernels"):
        run_fake_sweep(["unusable", "unusable"], ["a", "b", "c"])
    assert not list(tmp_path.iterdir())
    assert run_fake_sweep(["unusable", "1"], ["a", "b", "c"]) == {}
    assert [path.read_text() for path in tmp_path.glob("*/gpu")] == ["1"] * 3
