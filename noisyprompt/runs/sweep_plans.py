"""A sweep's plan: the list of its runs, which lets a table report those that never started."""

import os
from collections.abc import Sequence
from pathlib import Path

from noisyprompt._internal.files import read_json, write_json
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.run_config import SHORTCUTS, get_preset_overrides, get_preset_settings
from noisyprompt.config.schema import Config, is_plugin_key
from noisyprompt.config.settings import Settings

# Hidden, because CoOp's `parse_test_res.py` treats every visible entry as a run.
PLANS_DIRECTORY = ".sweeps"


def write_plan(output_directory: Path, grid_name: str, configs: Sequence[Config]) -> None:
    """Write the runs `configs` as the plan of the grid `grid_name` in the sweep's `output_directory`."""
    plan = {}
    for config in configs:
        settings = get_effective_settings(config)
        required = {key: value for key, value in settings.items() if key in SHORTCUTS.values() or is_plugin_key(key)}
        plan[os.path.relpath(config.output_dir, output_directory)] = required | get_preset_overrides(settings)
    write_json(output_directory / PLANS_DIRECTORY / f"{compute_digest(os.path.abspath(grid_name)).hex()}.json", plan)


def read_plan(path: Path, started_directories: set[Path]) -> dict[Path, Settings]:
    """Return the effective settings, by run directory, of the runs in the plan `path` not in `started_directories`."""
    pending_runs = {}
    for relative_path, settings in read_json(path).items():
        run_directory = path.parent.parent / relative_path
        if run_directory not in started_directories:
            preset = get_preset_settings(settings["TRAINER.NAME"])
            pending_runs[run_directory] = get_effective_settings(preset | settings)
    return pending_runs
