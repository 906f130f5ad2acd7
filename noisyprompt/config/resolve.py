"""Merge the settings of files, flags and `KEY VALUE` pairs into one validated `Config`."""

import os
from dataclasses import replace

from noisyprompt._internal.errors import UserError
from noisyprompt.config.keys import OPTION_NODES, get_default_settings, read_options, validate_setting
from noisyprompt.config.method_options import MethodOptions
from noisyprompt.config.methods import METHODS, find_method
from noisyprompt.config.schema import Config, is_plugin_key
from noisyprompt.config.settings import Settings, nest_settings
from noisyprompt.encoders.names import (
    KNOWN_MODELS,
    OPENAI_MODELS,
    make_unsupported_backbone_error,
    resolve_backbone,
    split_backbone,
)
from noisyprompt.noise.synthetic import NOISE_TYPES
from noisyprompt.tasks.loading import resolve_dataset_name

_PATH_KEYS = (
    "DATASET.NOISE_FILE",
    "DATASET.TEST_DATA",
    "DATASET.IMAGES",
    "DATASET.DECISIONS",
    "DATASET.CLASS_NAMES",
    "MODEL.INIT_WEIGHTS",
)


def resolve_config(*layers: Settings, external_dataset: bool = False) -> Config:
    """Return the defaults overridden by each of `layers` in order, with canonical names and absolute paths.

    With `external_dataset` the caller loads the dataset, so `DATASET.NAME` is not looked up.
    Raises `UserError` for an invalid value or combination of values.
    """
    overrides = {key: validate_setting(key, value) for layer in layers for key, value in layer.items()}
    method_settings = find_method(overrides["TRAINER.NAME"]).settings if overrides.get("TRAINER.NAME") else ()
    settings = get_default_settings() | dict(method_settings) | overrides
    _resolve_names(settings, external_dataset)
    _resolve_paths(settings)
    # Only the options of the plugins that the run uses are kept, so that reading its files needs no other plugin.
    used_nodes = _get_used_nodes(settings)
    settings = {
        key: value for key, value in settings.items() if not is_plugin_key(key) or key.rpartition(".")[0] in used_nodes
    }
    _check_option_nodes(settings, used_nodes)
    config = Config.from_node(settings)
    _check_encoders(config)
    resolved_options = {
        name: options.resolve(config.trainer.coop) for name, options in _get_method_options(config).items()
    }
    return replace(config, trainer=replace(config.trainer, **resolved_options))  # type: ignore[arg-type]


def resolve_data_root(root: str | None) -> str:
    """Return the absolute path of the datasets' directory: `root`, or else `$DATA`, or else `./data`."""
    return os.path.abspath(os.path.expanduser(root or os.environ.get("DATA") or "data"))


def get_config_warnings(config: Config) -> list[str]:
    """Return a warning for each setting of `config` that is valid, but does not work as its method intends."""
    method_options = _get_method_options(config).values()
    warnings = [warning for options in method_options for warning in options.get_warnings(config.optim.max_epoch)]
    if config.test.final_model == "best_val" and config.dataset.name == "imagenet":
        warnings.append("ImageNet's validation set is its test set, so best_val selects on the test labels.")
    return warnings


def make_vit_required_error(trainer: str, backbone: str) -> UserError:
    """Return the error for a `trainer` with vision prompts on a `backbone` that is a ResNet."""
    return UserError(
        f"{trainer} puts prompts into a vision transformer, and {backbone} is a ResNet. Choose the backbone vit_b32, "
        "vit_b16 or vit_l14, or a trainer that works on a ResNet: CoOp, PTNL, PoND, NAMVP, NLPrompt, KernelEM."
    )


def _resolve_names(settings: Settings, external_dataset: bool) -> None:
    """Replace the names of the trainer, the encoders and the dataset in `settings` by their canonical spelling."""
    for key, flag in (("TRAINER.NAME", "--trainer"), ("MODEL.BACKBONE.NAME", "--backbone")):
        if not settings[key]:
            raise UserError(f"{key} is not set. Give {flag}, or a config file that sets it.")
    settings["TRAINER.NAME"] = find_method(settings["TRAINER.NAME"]).name
    for key in ("MODEL.BACKBONE.NAME", "DATASET.NOISE_MODEL"):
        settings[key] = resolve_backbone(settings[key])
    settings["DATASET.ROOT"] = resolve_data_root(settings["DATASET.ROOT"])
    if not external_dataset:
        settings["DATASET.NAME"] = resolve_dataset_name(settings["DATASET.NAME"], settings["DATASET.ROOT"])


def _resolve_paths(settings: Settings) -> None:
    """Make the paths in `settings` absolute. `DATASET.DESCRIPTIONS` may instead name a bundled file."""
    for key in (*_PATH_KEYS, "DATASET.DESCRIPTIONS"):
        if (path := os.path.expanduser(settings[key])) and (key in _PATH_KEYS or os.path.isfile(path)):
            settings[key] = os.path.abspath(path)


def _get_used_nodes(settings: Settings) -> set[str]:
    """Return the option nodes of the run's method and of its noise type."""
    nodes = {f"TRAINER.{node}" for node in METHODS[settings["TRAINER.NAME"]].nodes}
    if settings["DATASET.NOISE_RATE"] and (options_class := NOISE_TYPES[settings["DATASET.NOISE_TYPE"]].options):
        nodes.add(OPTION_NODES[options_class])
    return nodes


def _check_option_nodes(settings: Settings, nodes: set[str]) -> None:
    """Construct the dataclass of each of `nodes`, whose `__post_init__` validates it."""
    tree = nest_settings(settings)
    # If a notebook has redefined a node's class, the last definition overrides the others.
    classes_by_node = {node: options_class for options_class, node in OPTION_NODES.items() if node in nodes}
    for node, options_class in classes_by_node.items():
        try:
            read_options(options_class, tree)
        except ValueError as error:
            raise UserError(f"{node}: {error}") from error


def _get_method_options(config: Config) -> dict[str, MethodOptions]:
    """Return the built-in options that the config's method reads, by their field of `config.trainer`."""
    field_names = map(str.lower, METHODS[config.trainer.name].nodes)
    return {
        name: options
        for name in field_names
        if isinstance(options := getattr(config.trainer, name, None), MethodOptions)
    }


def _check_encoders(config: Config) -> None:
    method, backbone = METHODS[config.trainer.name], config.model.backbone.name
    is_not_clip = backbone in KNOWN_MODELS.keys() - OPENAI_MODELS or backbone.startswith("timm:")
    if method.learns_prompts and (is_not_clip or len(split_backbone(backbone)) > 1):
        raise make_unsupported_backbone_error(backbone)
    if config.input.resize_mode == "squash" and not method.supports_squash:
        raise UserError(f"INPUT.RESIZE_MODE is squash, but {method.name} only crops. Omit it, or use KernelEM.")
    if method.needs_vit and backbone.startswith("RN"):
        raise make_vit_required_error(method.name, backbone)
    if len(split_backbone(config.dataset.noise_model)) > 1:
        raise UserError(f"DATASET.NOISE_MODEL is {config.dataset.noise_model}, but must be one encoder.")
