"""The entry point of `train.py`, with the flags of CoOp's `train.py`."""

import argparse
from collections.abc import Sequence

from noisyprompt.commands import arguments
from noisyprompt.commands.process import run_with_error_reporting
from noisyprompt.commands.train import train_or_evaluate
from noisyprompt.config.presets import load_preset
from noisyprompt.config.resolve import resolve_config
from noisyprompt.config.run_config import expand_shortcuts
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import flatten_settings, parse_pairs
from noisyprompt.config.yaml_file import read_yaml
from noisyprompt.plugins import load_plugins
from noisyprompt.runs.evaluations import read_model_settings

FLAG_KEYS = {
    "root": "DATASET.ROOT",
    "output_dir": "OUTPUT_DIR",
    "resume": "RESUME",
    "seed": "SEED",
    "trainer": "TRAINER.NAME",
    "backbone": "MODEL.BACKBONE.NAME",
    "head": "MODEL.HEAD.NAME",
    "transforms": "INPUT.TRANSFORMS",
    "source_domains": "DATASET.SOURCE_DOMAINS",
    "target_domains": "DATASET.TARGET_DOMAINS",
}
LIST_FLAGS = ("transforms", "source_domains", "target_domains")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the flags in `argv`, or in `sys.argv` if it is None."""
    parser = argparse.ArgumentParser(description="Train or evaluate, with the flags of CoOp's train.py.")
    for name, key in FLAG_KEYS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", nargs="+" if name in LIST_FLAGS else None, help=f"sets {key}"
        )
    parser.add_argument("--dataset-config-file", help="a YAML file")
    parser.add_argument("--config-file", help="a YAML file (default: the trainer's preset)")
    arguments.add_evaluation_arguments(parser)
    parser.add_argument("--no-train", action="store_true", help="build the trainer, and stop")
    arguments.add_plugin_argument(parser)
    arguments.add_code_change_argument(parser)
    arguments.add_settings_argument(parser)
    return parser.parse_intermixed_args(argv)


def build_config_from_arguments(args: argparse.Namespace) -> Config:
    """Return the config for `args`. In rising precedence: the evaluated run, the two YAML files, flags, pairs."""
    load_plugins(args.plugin)
    layers = [flatten_settings(read_yaml(path)) for path in (args.dataset_config_file, args.config_file) if path]
    layers.append({key: value for name, key in FLAG_KEYS.items() if (value := getattr(args, name))})
    layers.append(expand_shortcuts({"accept_code_change": args.accept_code_change}) | parse_pairs(args.pairs))
    if args.eval_only:
        overrides = {key: value for layer in layers for key, value in layer.items()}
        layers.insert(0, read_model_settings(args.model_dir, overrides))
    trainers = [str(layer["TRAINER.NAME"]) for layer in layers if "TRAINER.NAME" in layer]
    return resolve_config(load_preset(trainers[-1]) if trainers and not args.config_file else {}, *layers)


def main(argv: Sequence[str] | None = None) -> int:
    """Train or evaluate as `argv` says, and return the exit status."""
    args = parse_arguments(argv)
    return run_with_error_reporting(
        lambda: train_or_evaluate(build_config_from_arguments(args), args, only_build=args.no_train)
    )
