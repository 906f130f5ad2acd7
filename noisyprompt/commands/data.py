"""`noisyprompt data`: list, download and check datasets, and write noisy splits or an example."""

import argparse
import operator
from dataclasses import replace
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.catalog.demo import write_example
from noisyprompt.catalog.download import find_missing_resources, format_instructions
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.commands import arguments
from noisyprompt.commands.dataset_loading import get_source_from_arguments
from noisyprompt.config.options import get_task_options
from noisyprompt.config.resolve import resolve_data_root
from noisyprompt.config.run_config import build_config, expand_shortcuts
from noisyprompt.config.settings import parse_pairs
from noisyprompt.data.image_validation import find_unreadable_images
from noisyprompt.data.source import DatasetSource
from noisyprompt.data.summary import format_summary
from noisyprompt.noise.noise_file import write_noise_file
from noisyprompt.tasks.building import check_auditable, make_noisy_labels
from noisyprompt.tasks.loading import load_dataset
from noisyprompt.tasks.sampling import sample_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("list", "get", "check", "noise", "example"),
        help="check decodes every image, and fetches nothing. noise writes a file for DATASET.NOISE_FILE. "
        "example writes a directory of drawings with wrong labels, to try `audit` on",
    )
    parser.add_argument(
        "datasets",
        nargs="*",
        default=[],
        metavar="DATASET",
        help="names, or paths of your own data. For noise: one, and then any KEY VALUE pairs",
    )
    arguments.add_root_argument(parser)
    arguments.add_reader_arguments(parser)
    arguments.add_noise_arguments(parser)
    parser.add_argument("--seed", help="default: 1")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the CSV file that noise writes")


def run_command(args: argparse.Namespace) -> int:
    if args.action == "noise":
        return _write_noise(args)
    if args.shots or args.noise or args.noise_type or args.seed or args.output:
        raise UserError("--shots, --noise, --noise-type, --seed and --output apply only to `noisyprompt data noise`.")
    if args.action == "example":
        return _write_example(args.datasets)
    root = Path(resolve_data_root(args.root))
    sources = [get_source_from_arguments(name, args) for name in args.datasets]
    if args.action == "list":
        _list_datasets(root)
        return 0
    if not sources and args.action == "check":
        names = [name for name, spec in CATALOG.items() if spec.directory and (root / spec.directory).is_dir()]
        sources = [DatasetSource(name, str(root)) for name in names]
    if not sources:
        raise UserError(f"Name a dataset to {args.action} in {root}. `noisyprompt data list` shows them.")
    return max((_download_dataset if args.action == "get" else _check_dataset)(source) for source in sources)


def _write_noise(args: argparse.Namespace) -> int:
    if not args.datasets or not args.output:
        raise UserError("Name a dataset and a file: noisyprompt data noise eurosat --noise 0.5 --output noisy.csv")
    config = build_config(expand_shortcuts(vars(args) | {"dataset": args.datasets[0]}) | parse_pairs(args.datasets[1:]))
    task_options = get_task_options(config)
    dataset = sample_dataset(task_options)
    if not dataset.train:
        raise UserError(f"{dataset.name} has no training images. Choose another dataset.")
    if dataset.name not in CATALOG and args.output.resolve().is_relative_to(Path(dataset.name).resolve()):
        raise UserError(f"Inside {dataset.name}, the file could be read as its label file. Choose another --output.")
    given_labels, true_labels = make_noisy_labels(task_options, dataset)
    write_noise_file(args.output, dataset, given_labels, true_labels)
    noise_summary = (
        f", {sum(map(operator.ne, given_labels, true_labels, strict=True)):,} of them with a wrong label"
        if true_labels
        else ""
    )
    print(f"Wrote {len(given_labels):,} images to {args.output}{noise_summary}")
    return 0


def _write_example(directories: list[str]) -> int:
    if len(directories) != 1:
        raise UserError("Name one new directory: noisyprompt data example drawings")
    image_count, mislabeled_count = write_example(Path(directories[0]))
    print(f"Wrote {image_count} drawings to {directories[0]}, {mislabeled_count} of them under a wrong class")
    return 0


def _list_datasets(root: Path) -> None:
    print(f"{'dataset':<17}{'classes':>7}  in {root}")
    for name, spec in CATALOG.items():
        missing = find_missing_resources(name, root)
        is_manual = any(resource.manual_instructions for resource, _ in missing)
        state = "ready" if not missing else f"missing, {'to be fetched by hand' if is_manual else 'can be fetched'}"
        print(f"{name:<17}{spec.class_count:>7}  {state}")


def _download_dataset(source: DatasetSource) -> int:
    print(f"{source.name}: ready in {load_dataset(source).image_root}")
    return 0


def _check_dataset(source: DatasetSource) -> int:
    name, spec = source.name, CATALOG.get(source.name)
    problems = [
        f"missing {format_instructions(*resource)}" for resource in find_missing_resources(name, Path(source.root))
    ]
    if not problems:
        dataset = load_dataset(source)
        # The unreadable files are listed in full below.
        print(format_summary(replace(dataset, read_report=replace(dataset.read_report, unreadable={}))))
        paths = list(dict.fromkeys(path for split in dataset.splits.values() for path in split.paths))
        unreadable = find_unreadable_images(paths) if spec else dataset.read_report.unreadable
        problems = [f"{path}: {reason}" for path, reason in unreadable.items()]
        if spec and len(dataset.class_names) != spec.class_count:
            problems.append(f"the official dataset has {spec.class_count} classes")
        try:
            check_auditable(dataset)
        except UserError as error:
            problems.append(str(error))
    print("".join(f"  {problem}\n" for problem in problems) + f"{name}: {len(problems) or 'no'} fault(s)")
    return 1 if problems else 0
