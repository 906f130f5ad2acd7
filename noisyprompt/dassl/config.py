"""Add our keys to a Dassl project's config, and read their values from it."""

from dassl.config.defaults import _C as DASSL_DEFAULTS
from yacs.config import CfgNode

from noisyprompt.config.keys import KEYS
from noisyprompt.config.methods import Method
from noisyprompt.config.options import get_task_options
from noisyprompt.config.resolve import resolve_config
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import Settings, flatten_settings, nest_settings
from noisyprompt.tasks.options import TaskOptions


def add_config_keys() -> None:
    """Add our keys to Dassl's defaults. Every config is a clone of those, so the project's files can set our keys."""
    for key, spec in KEYS.items():
        *parents, name = key.split(".")
        node = DASSL_DEFAULTS
        for parent in parents:
            node = node.setdefault(parent, CfgNode())
        # yacs rejects `0` for a float and `4` for a string, but accepts anything for None. We validate the value later.
        node.setdefault(name, None if isinstance(spec.default, float) or spec.is_union else spec.default)
    DASSL_DEFAULTS.TRAINER.setdefault("DENOISER", "")


def extract_settings(dassl_cfg: CfgNode) -> Settings:
    """Return the values that `dassl_cfg` sets for our keys."""
    return {key: value for key, value in flatten_settings(dassl_cfg).items() if key in KEYS and value is not None}


def extract_method_settings(dassl_cfg: CfgNode, method: Method) -> Settings:
    """Return `extract_settings` of `dassl_cfg` for `method`, whose own defaults replace those of Dassl."""
    defaults = flatten_settings(DASSL_DEFAULTS)
    return {
        key: value
        for key, value in extract_settings(dassl_cfg).items()
        if key not in dict(method.settings) or value != defaults.get(key)
    } | {"TRAINER.NAME": method.name}


def extract_project_settings(dassl_cfg: CfgNode) -> Settings:
    """Return the values in `dassl_cfg` of the keys that the project's `extend_cfg` has added, and we do not know."""
    known_keys = KEYS.keys() | flatten_settings(DASSL_DEFAULTS).keys()
    return {key: value for key, value in sorted(flatten_settings(dassl_cfg).items()) if key not in known_keys}


def merge_configs(dassl_cfg: CfgNode, config: Config) -> CfgNode:
    """Return a frozen copy of `dassl_cfg` that also has the resolved values of our `config`."""
    registry_name = {"DATASET.NAME": dassl_cfg.DATASET.NAME}
    merged = CfgNode(nest_settings(flatten_settings(dassl_cfg) | config.to_settings() | registry_name))
    merged.freeze()
    return merged


def extract_task_settings(dassl_cfg: CfgNode) -> Settings:
    """Return the settings in `dassl_cfg` that determine the data and the noise."""
    return {
        key: value
        for key, value in extract_settings(dassl_cfg).items()
        if key.startswith(("DATASET.", "SEED", "USE_CUDA")) and not key.endswith("_DOMAINS")
    }


def extract_task_options(dassl_cfg: CfgNode, *, external_dataset: bool) -> TaskOptions:
    """Return the data and noise options in `dassl_cfg`, for one of the project's trainers.

    Its other keys are not validated. With `external_dataset`, the project's loader reads the dataset.
    """
    # A config needs a method, which does not affect the task.
    placeholder_method = {"TRAINER.NAME": "CoOp", "MODEL.BACKBONE.NAME": "RN50"}
    settings = extract_task_settings(dassl_cfg)
    return get_task_options(resolve_config(settings, placeholder_method, external_dataset=external_dataset))
