"""`noisyprompt encode`: fill the feature cache ahead of an audit or a run."""

import argparse

from noisyprompt._internal.cache_directory import get_cache_directory
from noisyprompt._internal.errors import UserError
from noisyprompt.commands import arguments
from noisyprompt.commands.dataset_loading import load_and_summarize_dataset
from noisyprompt.config.options import get_task_options
from noisyprompt.config.run_config import DEFAULT_TRAINER, build_config, expand_shortcuts
from noisyprompt.config.settings import parse_pairs
from noisyprompt.encoders.names import get_short_name
from noisyprompt.precompute.launch import encode_locally, encode_on_slurm
from noisyprompt.precompute.partition import partition_dataset
from noisyprompt.sweep.local import get_visible_gpus
from noisyprompt.sweep.slurm import MAX_JOBS, parse_slurm_options

MAX_PROCESSES = 256
DEFAULT_JOBS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a directory or label file, or a name from `noisyprompt data list`")
    parser.add_argument("--backbone", help=arguments.BACKBONE_HELP)
    parser.add_argument("--trainer", help=f"also encode this trainer's crops (default: {DEFAULT_TRAINER}, as `audit`)")
    parser.add_argument("--shots", default=-1, help="only this many training images in each class (default: all)")
    parser.add_argument("--seed", help="the seed that samples the shots (default: 1)")
    parser.add_argument(
        "--workers", type=int, metavar="N", help=f"processes (default: one for each GPU), or jobs ({DEFAULT_JOBS})"
    )
    parser.add_argument("--slurm", action="store_true", help="submit the work as a Slurm job array, and wait")
    parser.add_argument(
        "--sbatch", action="append", default=[], metavar="NAME=VALUE", help="as in partition=gpu; may be repeated"
    )
    arguments.add_reader_arguments(parser)
    arguments.add_root_argument(parser)
    arguments.add_settings_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    max_workers = MAX_JOBS if args.slurm else MAX_PROCESSES
    if args.workers is not None and not 1 <= args.workers <= max_workers:
        raise UserError(f"--workers is {args.workers}, but must be from 1 to {max_workers:,}.")
    if (args.sbatch and not args.slurm) or not all("=" in option for option in args.sbatch):
        raise UserError("--sbatch takes NAME=VALUE and requires --slurm, as in: --slurm --sbatch partition=gpu")
    sbatch_options = (option.lstrip("-").split("=", 1) for option in args.sbatch)
    slurm_options = parse_slurm_options(
        {name: int(value) if value.isdecimal() else value for name, value in sbatch_options}
    )
    config = build_config(expand_shortcuts(vars(args)) | parse_pairs(args.pairs))
    dataset = load_and_summarize_dataset(get_task_options(config))

    gpus = get_visible_gpus() if config.use_cuda and not args.slurm else []
    partitions = partition_dataset(config, dataset, args.workers or (DEFAULT_JOBS if args.slurm else len(gpus) or 1))
    results = encode_on_slurm(partitions, slurm_options) if args.slurm else encode_locally(partitions, gpus)
    devices = " and on ".join(dict.fromkeys(result.device_description for result in results))
    print(
        f"{get_cache_directory()} holds the features of {partitions[0].total_image_count:,} different images, for "
        f"{get_short_name(config.model.backbone.name)} on {devices}.\n"
        f"That took {sum(result.encoded_count for result in results):,} passes of an image through a model."
    )
