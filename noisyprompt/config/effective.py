"""Effective settings: the settings that can change a run's result, and so identify the run."""

from collections.abc import Mapping
from typing import Any

from noisyprompt.config.methods import METHODS, Method
from noisyprompt.config.schema import AUGMENTATION_FIELDS, BUILT_IN_KEYS, Config, is_plugin_key
from noisyprompt.config.settings import Settings, flatten_settings

# Keys that determine where and how a run executes, and cannot change what it learns or scores.
RUNTIME_KEYS = frozenset(
    {
        "OUTPUT_DIR",
        "RESUME",
        "USE_CUDA",
        "VERBOSE",
        "ACCEPT_CODE_CHANGE",
        "DATASET.ROOT",
        "DATALOADER.NUM_WORKERS",
        "DATALOADER.TEST.BATCH_SIZE",
        "TRAIN.CHECKPOINT_FREQ",
        "TRAIN.PRINT_FREQ",
        "INPUT.SIZE",
        "INPUT.PIXEL_MEAN",
        "INPUT.PIXEL_STD",
    }
)
# Prefixes of the keys that only methods which learn prompts read.
PROMPT_TRAINING_PREFIXES = (
    "OPTIM.",
    "DATALOADER.",
    "INPUT.VIEWS",
    "INPUT.TRANSFORMS",
    "INPUT.STRONG_TRANSFORMS",
    "INPUT.RRCROP_SCALE",
    *(f"INPUT.{name.upper()}" for names in AUGMENTATION_FIELDS.values() for name in names),
    "MODEL.INIT_WEIGHTS",
    "TRAINER.COOP.N_CTX",
    "TRAINER.COOP.CSC",
    "TRAINER.COOP.CTX_INIT",
    "TRAINER.COOP.CLASS_TOKEN_POSITION",
)
_BUILT_IN_DEFAULTS = {name: key.default for name, key in BUILT_IN_KEYS.items()}


def get_effective_settings(config: Config | Mapping[str, Any]) -> Settings:
    """Return the settings of `config` that can change its run's result.

    A mapping, such as a stored config, may be nested or have dotted keys. Its missing keys take their defaults.
    """
    all_settings = config.to_settings() if isinstance(config, Config) else flatten_settings(config)
    method = METHODS.get(all_settings["TRAINER.NAME"])
    settings = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in (_BUILT_IN_DEFAULTS | all_settings).items()
        if _is_effective(key, method)
    }
    if settings["DATASET.NOISE_RATE"] == 0:
        settings |= {key: _BUILT_IN_DEFAULTS[key] for key in ("DATASET.NOISE_TYPE", "DATASET.NOISE_MODEL")}
    return settings


def _is_effective(key: str, method: Method | None) -> bool:
    """Return whether `key` can affect a run of `method`. None is an unregistered trainer, which may read any key."""
    if key in RUNTIME_KEYS or not (key in BUILT_IN_KEYS or is_plugin_key(key)):
        return False
    if method is None:
        return True
    if key.startswith("TRAINER.") and key != "TRAINER.NAME" and key.split(".")[1] not in method.nodes:
        return False
    return method.learns_prompts or not key.startswith(PROMPT_TRAINING_PREFIXES)
