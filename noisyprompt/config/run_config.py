"""Build a run's config from its trainer's preset and a few settings, and name its default output directory."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from noisyprompt._internal.hashing import compute_digest
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.keys import KEYS, validate_setting
from noisyprompt.config.methods import METHODS, Method
from noisyprompt.config.presets import load_preset
from noisyprompt.config.resolve import resolve_config
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import Settings
from noisyprompt.encoders.names import DEFAULT_BACKBONE, get_short_name

DEFAULT_TRAINER = "KernelEM"
DEFAULT_SEED = 1
DEFAULT_OUTPUT_ROOT = "output"
BENCHMARK_SHOTS = 16
# `audit`, `train` and `predict` share these defaults on user data, so that each image is encoded once.
USER_DATA_DEFAULTS = {"MODEL.BACKBONE.NAME": DEFAULT_BACKBONE, "TRAINER.COOP.PREC": "amp"}
# The short names of keys: flags of `noisyprompt train`, and parameters of `fit`.
SHORTCUTS = {
    "dataset": "DATASET.NAME",
    "trainer": "TRAINER.NAME",
    "backbone": "MODEL.BACKBONE.NAME",
    "shots": "DATASET.NUM_SHOTS",
    "noise": "DATASET.NOISE_RATE",
    "noise_type": "DATASET.NOISE_TYPE",
    "seed": "SEED",
    "root": "DATASET.ROOT",
    "output_dir": "OUTPUT_DIR",
}
# The short names of the keys that configure the readers of user data.
READER_SHORTCUTS = {
    "images": "DATASET.IMAGES",
    "path_column": "DATASET.PATH_COLUMN",
    "label_column": "DATASET.LABEL_COLUMN",
    "decisions": "DATASET.DECISIONS",
}


def expand_shortcuts(arguments: Mapping[str, Any]) -> Settings:
    """Return the settings that the short names in `arguments` give. Other names and None values are ignored."""
    shortcuts = SHORTCUTS | READER_SHORTCUTS | {"accept_code_change": "ACCEPT_CODE_CHANGE"}
    return {key: arguments[name] for name, key in shortcuts.items() if arguments.get(name) is not None}


def build_config(
    settings: Settings, output_root: str | Path = DEFAULT_OUTPUT_ROOT, *, external_dataset: bool = False
) -> Config:
    """Return the trainer's preset overridden by `settings`. See `resolve_config` for `external_dataset`.

    Without `OUTPUT_DIR` in `settings`, the run directory is `get_run_name` under `output_root`.
    """
    trainer = validate_setting("TRAINER.NAME", settings.get("TRAINER.NAME", DEFAULT_TRAINER))
    defaults = load_preset(trainer) | {"TRAINER.NAME": trainer, "SEED": DEFAULT_SEED}
    config = resolve_config(defaults, settings, external_dataset=external_dataset)
    if _has_user_data_defaults(config.trainer.name, config.dataset.name):
        config = resolve_config(defaults, USER_DATA_DEFAULTS, settings, external_dataset=external_dataset)
    if "DATASET.NUM_SHOTS" not in settings and config.dataset.name in CATALOG:
        config = replace(config, dataset=replace(config.dataset, num_shots=BENCHMARK_SHOTS))
    if "OUTPUT_DIR" not in settings:
        config = replace(config, output_dir=os.path.join(output_root, get_run_name(config)))
    return config


def _has_user_data_defaults(trainer: str, dataset_name: str) -> bool:
    """Return whether `USER_DATA_DEFAULTS` apply to `trainer` on `dataset_name`.

    Benchmarks keep the papers' backbone. So do prompt trainers, which need a single CLIP model.
    """
    return trainer == "KernelEM" and dataset_name not in CATALOG


def get_preset_settings(trainer: str) -> Settings:
    """Return the effective settings of the preset of `trainer`. The result is cached, so do not mutate it.

    A table may include runs of a trainer that is not registered. Such a trainer is assumed to use PoND's preset.
    """
    return _resolve_preset(trainer, METHODS.get(trainer, METHODS["PoND"]))


@cache
def _resolve_preset(trainer: str, method: Method) -> Settings:
    preset = {key: validate_setting(key, value) for key, value in load_preset(method.name).items()}
    return get_effective_settings(preset | {"TRAINER.NAME": trainer})


def get_preset_overrides(settings: Settings) -> Settings:
    """Return the entries of the effective `settings` that have no short name and differ from their trainer's preset."""
    preset = get_preset_settings(settings["TRAINER.NAME"])
    defaults = preset | {key: KEYS[key].default for key in settings.keys() - preset.keys() if key in KEYS}
    if _has_user_data_defaults(settings["TRAINER.NAME"], settings["DATASET.NAME"]):
        defaults |= USER_DATA_DEFAULTS
    return {
        key: value for key, value in settings.items() if key not in SHORTCUTS.values() and value != defaults.get(key)
    }


def get_run_name(config: Config) -> str:
    """Return the default relative run directory of `config`, such as `caltech101/PoND/rn50_16shots/sym_0.5/seed1`.

    Other overrides of the preset add their digest, so that different configs never share a name.
    """
    dataset = config.dataset
    noise = f"{dataset.noise_type}_{dataset.noise_rate}" if dataset.noise_rate else "clean"
    if dataset.noise_file:
        noise = "file"
    overrides = get_preset_overrides(get_effective_settings(config))
    backbone = _make_directory_name(get_short_name(config.model.backbone.name))
    return os.path.join(
        _make_directory_name(dataset.name),
        config.trainer.name,
        f"{backbone}_{dataset.num_shots if dataset.num_shots > 0 else 'all'}shots",
        f"{noise}-{compute_digest(overrides).hex()[:8]}" if overrides else noise,
        f"seed{config.seed}",
    )


def _make_directory_name(name: str) -> str:
    """Sanitize `name`, or the stem of an absolute path. A changed name gets a digest, to keep it unique."""
    sanitized = re.sub(r"[^\w+-]+", "_", PurePath(name).stem if os.path.isabs(name) else name)[:60]
    return name if sanitized == name else f"{sanitized}-{compute_digest(name).hex()[:6]}"
