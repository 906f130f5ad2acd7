"""The public `correct` function: apply a review's decisions to a dataset, and write a copy. Does not import torch."""

import os
import warnings
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.config.resolve import resolve_data_root
from noisyprompt.data.source import DatasetSource
from noisyprompt.data.summary import escape_control_characters, format_summary
from noisyprompt.readers.in_memory import is_in_memory_table, make_dataset_and_tables
from noisyprompt.readers.review_rules import find_relabeled_evaluation_paths
from noisyprompt.readers.user_dataset import DatasetTables, read_dataset_and_tables
from noisyprompt.review.corrections import correct_in_memory, write_corrected_dataset
from noisyprompt.review.decisions import apply_decisions_file
from noisyprompt.review.decisions_file import read_decisions_file
from noisyprompt.review.reader_settings import add_recorded_options
from noisyprompt.tasks.loading import load_dataset, resolve_dataset_name

PathLike = str | os.PathLike[str]


def correct(
    dataset: Any,
    *,
    decisions: PathLike,
    output: PathLike | None = None,
    test_data: PathLike | None = None,
    images: PathLike | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    verbose: bool = False,
) -> Any:
    """Make a copy of a dataset with a review's decisions, as `noisyprompt correct` does. The original is unchanged.

    `test_data`, `images`, `path_column` and `label_column` default to the audit's values, recorded in `decisions`.

    Args:
        dataset: The directory or label file that was audited, or the pandas frame or Hugging Face dataset.
        decisions: The `decisions.json` that the review page saved.
        output: The path to write, optional if `dataset` is in memory. If `output` has the same format as `dataset`,
            an edited copy of `dataset` is written. Otherwise a new table is written if `output` has a table's file
            extension, and a tree of class directories if it does not.
        test_data: The audit's `DATASET.TEST_DATA`.
        images: The base directory of a table's paths.
        path_column: The name of a table's image column.
        label_column: The name of a table's label column.
        verbose: Whether to print a summary of the dataset that was read, and the changes if `output` is None.

    Returns:
        Messages that describe the changes, or if `output` is None, the corrected copy of `dataset`, of the same type.

    Raises:
        UserError: The input is invalid, `output` exists, or the format of `output` cannot store the data.

    Warns:
        UserWarning: `output` is None, and a decision matches nothing in `dataset`.
    """
    is_path = isinstance(dataset, str | os.PathLike)
    if is_path and output is None:
        raise UserError(f"Give `output`, the path at which to write the corrected copy of {dataset}.")
    if not is_path and not is_in_memory_table(dataset):
        raise UserError(
            f"Cannot correct a {type(dataset).__name__}. Give a path, a pandas frame or a Hugging Face dataset."
        )
    if not is_path and test_data:
        raise UserError("`test_data` requires a directory or label file. Add a `split` column to the table instead.")
    if output is not None and any(getattr(getattr(dataset, "index", None), "names", ())):
        dataset = dataset.reset_index(allow_duplicates=True)  # A file stores a frame's named index as columns.
    root = resolve_data_root(None)
    decisions_file = read_decisions_file(Path(decisions).expanduser())
    source = DatasetSource(
        resolve_dataset_name(os.fspath(dataset), root) if is_path else "",
        root,
        test_data=os.path.abspath(os.path.expanduser(test_data)) if test_data else "",
        images=os.fspath(images or ""),
        path_column=path_column or "",
        label_column=label_column or "",
    )
    original = _read_original(
        dataset, add_recorded_options(source, decisions_file.reader_settings, decisions_file.path)
    )
    if verbose:
        print(format_summary(original.dataset))
    reviewed = apply_decisions_file(original.dataset, decisions_file)
    messages = [*reviewed.change_messages, *reviewed.unmatched_messages]
    if find_relabeled_evaluation_paths(reviewed.outcomes):
        messages.append(
            "Validation or test labels were changed after a model's suggestions. "
            "Disclose this when you report an accuracy on the changed splits."
        )
    if output is not None:
        return messages + write_corrected_dataset(original, reviewed, Path(output))
    corrected, column_messages = correct_in_memory(dataset, original, reviewed)
    if verbose:
        print(*map(escape_control_characters, messages + column_messages), sep="\n")
    for message in reviewed.unmatched_messages:
        warnings.warn(message, stacklevel=2)
    return corrected


def _read_original(dataset: Any, source: DatasetSource) -> DatasetTables:
    """Read `source`. If `source.name` is empty, read the in-memory `dataset` with the reader options of `source`."""
    if source.name in CATALOG:
        return DatasetTables(load_dataset(source), [], [])
    if source.name:
        return read_dataset_and_tables(source)
    return make_dataset_and_tables(
        dataset, images=source.images, path_column=source.path_column, label_column=source.label_column
    )
