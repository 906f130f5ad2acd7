"""The config of an evaluation, which inherits its settings from the run that it evaluates. Free of torch."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from noisyprompt._internal.hashing import compute_digest
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.keys import KEYS
from noisyprompt.config.resolve import resolve_data_root
from noisyprompt.config.run_config import build_config, get_run_name
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import Settings
from noisyprompt.runs.run_directory import RUN_FILE
from noisyprompt.runs.serialization import read_record
from noisyprompt.runs.trained_run import load_prediction_config
from noisyprompt.tasks.loading import resolve_dataset_name

EVALUATIONS_DIRECTORY = "evaluations"
# These keys control only a training run's initialization and final evaluation.
_TRAINING_ONLY_KEYS = ("MODEL.INIT_WEIGHTS", "TEST.NO_TEST", "TEST.FINAL_MODEL")


def get_inherited_settings(config: Config | Mapping[str, Any], overrides: Settings) -> Settings:
    """Return the settings that an evaluation with the user's `overrides` inherits from the training run's `config`.

    If `overrides` names a different dataset, no key of `DATASET` is inherited.
    """
    settings = {key: value for key, value in get_effective_settings(config).items() if key in KEYS}
    training_dataset = settings["DATASET.NAME"]
    dataset = os.fspath(overrides.get("DATASET.NAME") or training_dataset)
    if dataset != training_dataset:
        dataset = resolve_dataset_name(dataset, resolve_data_root(overrides.get("DATASET.ROOT")))
    excluded_prefixes = _TRAINING_ONLY_KEYS if dataset == training_dataset else (*_TRAINING_ONLY_KEYS, "DATASET.")
    return {key: value for key, value in settings.items() if not key.startswith(excluded_prefixes)}


def read_model_settings(model_dir: str | None, overrides: Settings) -> Settings:
    """Return the settings that an evaluation with `overrides` inherits from `model_dir`, the value of `--model-dir`.

    The result is empty for an upstream checkpoint, which has no `run.json`.
    """
    if not model_dir:
        return {}
    model_path = Path(model_dir).expanduser().absolute()
    directories = [model_path.parent.parent] if model_path.is_file() else [model_path, model_path.parent]
    record_path = next((path for directory in directories if (path := directory / RUN_FILE).is_file()), None)
    if record_path is None:
        return {}
    run_record = read_record(record_path)
    settings = get_inherited_settings(run_record["config"], overrides)
    if "MODEL.BACKBONE.NAME" not in overrides:
        settings["MODEL.BACKBONE.NAME"] = load_prediction_config(run_record).model.backbone.name
    return settings


def build_evaluation_config(settings: Settings, output_root: str | Path, evaluated: object) -> Config:
    """Return `build_config(settings, output_root)`, with a default directory that is separate from training runs'.

    `evaluated` is a JSON value that identifies the evaluated model. Its digest goes into the directory's name.
    """
    config = build_config(settings, output_root)
    if "OUTPUT_DIR" in settings:
        return config
    parent, seed_directory = os.path.split(get_run_name(config))
    name = f"{parent}-of-{compute_digest(evaluated).hex()[:8]}"
    return replace(config, output_dir=os.path.join(output_root, EVALUATIONS_DIRECTORY, name, seed_directory))
