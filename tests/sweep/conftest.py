import pytest
import yaml

from noisyprompt.sweep.grid import read_grid
from noisyprompt.sweep.local import run_locally
from tests.support.runs import TINY_SETTINGS


@pytest.fixture(scope="package")
def grid_file(color_dataset, weight_files, tmp_path_factory):
    """A grid of eight runs: two trainers, two noise rates and two seeds."""
    content = {"datasets": str(color_dataset), "backbones": weight_files["resnet"], "trainers": ["PoND", "KernelEM"]}
    content |= {"noise": {"sym": [0.2, 0.4]}, "seeds": [0, 1], "USE_CUDA": False} | TINY_SETTINGS
    (path := tmp_path_factory.mktemp("grid") / "grid.yaml").write_text(yaml.dump(content))
    return path


@pytest.fixture(scope="package")
def finished_sweep(grid_file, tmp_path_factory):
    """The output directory of `grid_file`, run in this process."""
    directory = tmp_path_factory.mktemp("finished_sweep")
    assert run_locally(read_grid(str(grid_file), directory, {}).configs) == {}
    return directory


@pytest.fixture
def coop_grid_file(color_dataset, weight_files, tmp_path):
    """A grid of two seeds of CoOp, which the test may edit."""
    content = {"datasets": str(color_dataset), "backbones": weight_files["vit"], "trainers": "CoOp", "seeds": [1, 2]}
    (path := tmp_path / "grid.yaml").write_text(yaml.dump(content | TINY_SETTINGS | {"USE_CUDA": False}))
    return path
