"""The shell scripts."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.files import CHECKOUT
from tests.support.runs import TINY_SETTINGS, to_cli_arguments


@pytest.mark.slow
def test_pond_script_runs_from_another_directory(color_dataset, weight_files, tmp_path):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SEEDS": "0 1", "OUTPUT": "out $x", "NOISE_TYPE": "pairflip"}
    command = [
        "bash",
        CHECKOUT / "scripts/pond.sh",
        color_dataset,
        weight_files["resnet"],
        "8",
        "0.25",
        *to_cli_arguments(TINY_SETTINGS),
    ]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert re.search(r"\| pairflip 0.25 \|.*\| ZeroshotCLIP \|.*\| PoND .* \(2\) \|", process.stdout, re.DOTALL)
    assert sorted(path.parent.name for path in (tmp_path / "out $x").rglob("result.json")) == ["seed0", "seed1"]
    assert all(line.startswith("Warning: ") for line in process.stderr.splitlines())
