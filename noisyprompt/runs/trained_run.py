"""Read what is needed to use a finished run's model, which does not include its data. Free of torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt.config.keys import get_default_settings
from noisyprompt.config.methods import METHODS
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import flatten_settings
from noisyprompt.data.classes import Classes
from noisyprompt.plugins import load_plugins
from noisyprompt.runs.inputs import WEIGHTS_INPUT, compute_weights_digest
from noisyprompt.runs.migrations import migrate_backbone_name
from noisyprompt.runs.run_directory import RESULT_FILE, RUN_FILE
from noisyprompt.runs.serialization import read_record


def read_finished_run(run_directory: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the content of `run.json` and of `result.json` in `run_directory`."""
    if not (run_directory / RUN_FILE).is_file():
        raise UserError(
            f"{run_directory} is not a run directory. Give the one that holds {RUN_FILE} and {RESULT_FILE}."
        )
    if not (run_directory / RESULT_FILE).is_file():
        raise UserError(f"The run in {run_directory} is not finished. Repeat its command to finish it.")
    return read_record(run_directory / RUN_FILE), read_record(run_directory / RESULT_FILE)


def read_classes(run_record: Mapping[str, Any]) -> Classes:
    """Return the classes in `run_record`, the content of a `run.json`."""
    return Classes.from_dict(run_record["classes"])


def load_prediction_config(run_record: Mapping[str, Any]) -> Config:
    """Return the config in `run_record`, the content of a `run.json`, set to use a GPU if there is one.

    Raises `UserError` if its trainer is not registered, or if its local weights have changed since training.
    """
    load_plugins()  # Only the installed plugins: a run's files never cause an import.
    settings = get_default_settings() | flatten_settings(run_record["config"]) | {"USE_CUDA": True}
    if settings["TRAINER.NAME"] not in METHODS:
        raise UserError(
            f"This run's trainer, {settings['TRAINER.NAME']}, is not built in. Give its module as --plugin, or in "
            "Python import it first."
        )
    config = Config.from_node(settings)
    backbone, weights_digest = config.model.backbone.name, run_record["inputs"][WEIGHTS_INPUT]
    if weights_digest and compute_weights_digest(config) != weights_digest:
        raise UserError(f"{backbone} has changed since this run was trained on it. Restore the old weights.")
    return config.with_settings({"MODEL.BACKBONE.NAME": migrate_backbone_name(backbone, run_record["format_version"])})
