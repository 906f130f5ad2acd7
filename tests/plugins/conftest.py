from pathlib import Path

import pytest

from tests.support.plugin_examples import BETTER_HALF_SOURCE, GRID_YAML, SYMMETRIC_SOURCE
from tests.support.runs import TINY_SETTINGS


@pytest.fixture(autouse=True)
def _example_files(reset_plugins):
    """Write the guide's examples into the working directory."""
    files = {"symmetric.py": SYMMETRIC_SOURCE, "better_half.py": BETTER_HALF_SOURCE, "grid.yaml": GRID_YAML}
    for name, content in files.items():
        Path(name).write_text(content)


@pytest.fixture
def tiny_settings(color_dataset, weight_files):
    return TINY_SETTINGS | {"DATASET.NAME": color_dataset, "MODEL.BACKBONE.NAME": weight_files["vit"]}
