"""`noisyprompt train`: train and test one method, for one or several seeds."""

import argparse
import os
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.commands import arguments
from noisyprompt.commands.dataset_loading import load_and_summarize_dataset
from noisyprompt.config.methods import METHODS
from noisyprompt.config.options import get_task_options
from noisyprompt.config.run_config import DEFAULT_OUTPUT_ROOT, DEFAULT_TRAINER, build_config, expand_shortcuts
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import Settings, parse_pairs
from noisyprompt.runs.evaluations import build_evaluation_config, read_model_settings
from noisyprompt.runs.run_directory import resolve_seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a name from `noisyprompt data list`, or the path of a directory or CSV file")
    parser.add_argument("--trainer", help=f"{', '.join(METHODS)} (default: {DEFAULT_TRAINER})")
    parser.add_argument("--backbone", help=arguments.BACKBONE_HELP)
    arguments.add_noise_arguments(parser)
    seed_arguments = parser.add_mutually_exclusive_group()
    seed_arguments.add_argument("--seed", help="default: 1")
    seed_arguments.add_argument("--seeds", help='several, as in "1 2 3"; each gets a directory under --output-dir')
    arguments.add_reader_arguments(parser)
    arguments.add_root_argument(parser)
    parser.add_argument("--output-dir", metavar="DIR", help="the run's directory (default: one under ./output)")
    arguments.add_evaluation_arguments(parser)
    arguments.add_code_change_argument(parser)
    arguments.add_settings_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    settings = expand_shortcuts(vars(args)) | parse_pairs(args.pairs)
    if args.seeds is None:
        train_or_evaluate(_build_single_config(settings, args), args)
        return
    seeds = args.seeds.replace(",", " ").split()
    if not seeds or "SEED" in settings or args.eval_only or args.model_dir:
        raise UserError("--seeds (SEEDS) takes one or more numbers, and cannot be combined with SEED or --eval-only.")
    output_root = settings.pop("OUTPUT_DIR", DEFAULT_OUTPUT_ROOT)
    configs = [build_config(settings | {"SEED": seed}, output_root) for seed in dict.fromkeys(seeds)]

    from noisyprompt.sweep.groups import train_group
    from noisyprompt.tables.formats import render_markdown
    from noisyprompt.tables.results import read_run
    from noisyprompt.tables.table import build_tables

    if failures := train_group(configs, echo="all" if len(configs) == 1 else "summary"):
        raise UserError("\n".join(dict.fromkeys(failures.values())))
    print(f"\n{render_markdown(build_tables([read_run(Path(config.output_dir)) for config in configs]))}")
    print(f"Runs are in {Path(configs[0].output_dir).parent}")


def _build_single_config(settings: Settings, args: argparse.Namespace) -> Config:
    if not args.eval_only:
        return build_config(settings)
    evaluated = os.path.abspath(args.model_dir or ""), args.load_epoch
    return build_evaluation_config(
        read_model_settings(args.model_dir, settings) | settings, DEFAULT_OUTPUT_ROOT, evaluated
    )


def train_or_evaluate(config: Config, args: argparse.Namespace, *, only_build: bool = False) -> None:
    """Train the run of `config`, or evaluate the checkpoint in `args`. With `only_build`, only load its models."""
    if not args.eval_only and (args.model_dir or args.load_epoch is not None):
        raise UserError(
            "--model-dir and --load-epoch require --eval-only. To train from prompts, set MODEL.INIT_WEIGHTS."
        )
    config = resolve_seed(config)
    dataset = load_and_summarize_dataset(get_task_options(config))

    from noisyprompt.training.run import create_run

    run = create_run(config, dataset)
    if args.eval_only:
        run.load_model(args.model_dir, args.load_epoch)
        run.test()
    elif only_build:
        run.load_models()
        print(f"Built {config.trainer.name} for {len(run.task.classes)} classes")
    else:
        run.train()
