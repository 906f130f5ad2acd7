"""Finding and importing plugins."""

import pickle
import sys
from pathlib import Path

import pytest

import noisyprompt
from noisyprompt.sweep import slurm
from noisyprompt.sweep.grid import read_grid
from noisyprompt.sweep.groups import group_runs
from tests.support.files import CHECKOUT, read_result


def test_slurm_job_imports_plugins_from_another_directory(tiny_settings, reset_plugins, tmp_path, monkeypatch):
    (group,) = group_runs(read_grid("grid.yaml", tmp_path, tiny_settings | {"TRAINER.NAME": "CoOp"}).configs)
    pickled_job = pickle.dumps(slurm._RequeueableJob(slurm._train_groups))
    reset_plugins()
    sys.path.remove(str(tmp_path))
    monkeypatch.chdir(CHECKOUT)
    assert pickle.loads(pickled_job)([group]) == {}
    assert read_result(group[0].output_dir)["detection"]["wrong"] == 20


def test_installed_plugin_loads_by_entry_point(tiny_settings, color_dataset, reset_plugins, tmp_path):
    sys.path.append(str(tmp_path))
    (distribution := tmp_path / "symmetric-1.dist-info").mkdir()
    (distribution / "METADATA").write_text("Name: symmetric\nVersion: 1\n")
    (distribution / "entry_points.txt").write_text("[noisyprompt.plugins]\nsymmetric = symmetric\n")
    reset_plugins()
    run_dir = noisyprompt.fit(color_dataset, trainer="SCE", settings=tiny_settings).run_dir
    reset_plugins()
    assert noisyprompt.load(run_dir).result["config"]["TRAINER"]["NAME"] == "SCE"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "There is no plugin 'absent'"),
        ("absent.py", "There is no plugin absent.py"),
        ("json.py", "has the name of another module"),
    ],
)
def test_load_plugins_rejects_missing_or_shadowed_module(name, message, color_dataset, run_cli):
    Path("json.py").touch()
    assert message in run_cli("train", color_dataset, "--plugin", name, fails=True)
