"""Locate and load the dataset that a command names."""

import argparse

from noisyprompt.config.resolve import resolve_data_root
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.source import DatasetSource
from noisyprompt.data.summary import format_summary
from noisyprompt.tasks.loading import resolve_dataset_name
from noisyprompt.tasks.options import TaskOptions
from noisyprompt.tasks.sampling import sample_dataset


def get_source_from_arguments(dataset_name: str, args: argparse.Namespace) -> DatasetSource:
    """Return the source of `dataset_name`, given `--root` and the reader flags in `args`."""
    root = resolve_data_root(args.root)
    return DatasetSource(
        resolve_dataset_name(dataset_name, root),
        root,
        images=args.images or "",
        path_column=args.path_column or "",
        label_column=args.label_column or "",
        decisions=args.decisions or "",
    )


def load_and_summarize_dataset(options: TaskOptions) -> Dataset:
    """Return the dataset that `options` sample, and print its summary.

    Call this before importing torch, so that errors in the data are reported without delay.
    """
    dataset = sample_dataset(options)
    print(format_summary(dataset), flush=True)
    return dataset
