"""Write a reviewed dataset: choose between editing a copy of the user's files and converting them."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.files import write_atomically
from noisyprompt.readers.file_listing import list_files
from noisyprompt.readers.json_formats import JSON_LINES_EXTENSIONS
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.readers.label_normalization import MISSING_VALUES
from noisyprompt.readers.records import UNLABELED_PATTERN
from noisyprompt.readers.user_dataset import DatasetTables
from noisyprompt.review.decisions import ReviewedDataset
from noisyprompt.review.writers import conversion
from noisyprompt.review.writers.conversion import TABLE_EXTENSIONS
from noisyprompt.review.writers.directory import copy_directory, find_metadata_files
from noisyprompt.review.writers.frame import edit_frame, edit_hugging_face_dataset
from noisyprompt.review.writers.label_file import edit_label_file, make_relative_path, rewrite_paths
from noisyprompt.review.writers.review_edits import Corrector
from noisyprompt.review.writers.tree import write_tree

# An output with one of these extensions is meant as a file, and must not become a directory of images.
UNSUPPORTED_EXTENSIONS = frozenset(
    {".xls", ".xlsm", ".xlsb", ".ods", ".xml", ".yaml", ".yml", ".html", ".manifest", ".lst", ".db", ".sqlite"}
    | {".pkl", ".pickle", ".feather", ".arrow", ".orc", ".h5", ".hdf5", ".npy", ".npz", ".mat", ".tfrecord"}
    | {".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst"}
)


def suggest_output_name(dataset_name: str) -> str:
    """Return a name for the corrected copy of the dataset `dataset_name`, in the same format."""
    return "corrected" + (Path(dataset_name).suffix or ".csv") if os.path.isfile(dataset_name) else "corrected"


def write_corrected_dataset(original: DatasetTables, reviewed: ReviewedDataset, output: Path) -> list[str]:
    """Write `reviewed`, which is `original` after a review, to `output`. Return messages for the user.

    If `output` has the format of `original`, an edited copy is written. Otherwise a new table is written if `output`
    has a table's extension, and a tree of class directories if it does not. `output` must not exist.
    """
    output = Path(os.path.abspath(output.expanduser()))
    dataset, tables, test_tables = original
    source = dataset.read_report.source
    path = Path(source.name) if source and source.name else None
    test_path = Path(source.test_data) if source and source.test_data else None
    corrector = _create_corrector(original, reviewed)
    is_file = output.suffix.lower() in TABLE_EXTENSIONS or bool(path and _is_same_format(path, output))
    if not is_file and output.suffix.lower() in UNSUPPORTED_EXTENSIONS:
        raise UserError(
            f"Cannot write {output}: {output.suffix} is not the input's format, nor one of "
            f"{', '.join(TABLE_EXTENSIONS)}. For a directory, omit the extension."
        )
    if is_file:
        is_copy = len(tables) == 1 and (path is None or path.is_file())
        is_copy = is_copy and (tables[0].table.has_source_columns or bool(path and _is_same_format(path, output)))
    else:
        is_copy = bool(path and path.is_dir() and (not test_path or find_metadata_files(list_files(path)) or tables))
    copies = [(path, tables, output)] if is_copy else []
    if is_copy and test_path and (reviewed.new_class_names or any(split == "test" for split, _ in reviewed.outcomes)):
        extension = test_path.suffix if test_path.is_file() else ""
        test_output = output.with_name(f"{output.stem if is_file else output.name}-test{extension}")
        copies.append((test_path, test_tables, test_output))
        corrector.messages.append(f"Wrote the corrected test data to {test_output}. Give it as DATASET.TEST_DATA.")
    for target in dict.fromkeys([output, *(target for _, _, target in copies)]):
        if os.path.lexists(target):
            raise UserError(f"{target} exists already, and is never overwritten. Choose another name.")
    for directory in (path, test_path):
        if directory and not is_file and output.resolve().is_relative_to(directory.resolve()):
            raise UserError(f"{output} would become a part of the dataset. Choose a directory outside {directory}.")

    with ExitStack() as stack:  # Neither output appears unless both can be written.
        for copy_source, copy_tables, target in copies:
            temporary_path = stack.enter_context(write_atomically(target))
            if copy_source and copy_source.is_dir():
                temporary_path.mkdir()
                copy_directory(corrector, copy_source, copy_tables, temporary_path, target)
            else:
                _write_table(corrector, copy_tables[0], temporary_path, target)
        if not is_copy and is_file:
            _write_standard_table(corrector, stack.enter_context(write_atomically(output)), output)
        elif not is_copy:
            (tree := stack.enter_context(write_atomically(output))).mkdir()
            write_tree(corrector, [*tables, *test_tables], tree, output)
    return list(dict.fromkeys(corrector.messages))


def correct_in_memory(data: Any, original: DatasetTables, reviewed: ReviewedDataset) -> tuple[Any, list[str]]:
    """Return a corrected copy of `data`, which was read as `original`, and messages for the user.

    `data` is a pandas frame, or a Hugging Face `Dataset` or `DatasetDict`.
    """
    corrector = _create_corrector(original, reviewed)
    parts = list(data.values()) if isinstance(data, dict) else [data]
    corrected = [
        (edit_hugging_face_dataset if hasattr(type(part), "features") else edit_frame)(part, parsed_table.table, edits)
        for part, parsed_table, edits in zip(
            parts, original.tables, corrector.compute_edits(original.tables), strict=True
        )
    ]
    return type(data)(zip(data, corrected, strict=True)) if isinstance(data, dict) else corrected[0], corrector.messages


def _create_corrector(original: DatasetTables, reviewed: ReviewedDataset) -> Corrector:
    new_names = sorted(set(reviewed.class_names) - set(original.dataset.class_names))
    if invalid_names := [name for name in new_names if name in MISSING_VALUES or UNLABELED_PATTERN.fullmatch(name)]:
        raise UserError(
            f"The new class(es) {format_truncated_list(invalid_names)} would be read back as missing labels. Rename "
            "them on the review page, for example to `none`."
        )
    return Corrector(original.dataset, reviewed)


def _is_same_format(path: Path, output: Path) -> bool:
    extensions = {path.suffix.lower(), output.suffix.lower()}
    return path.is_file() and "" not in extensions and (len(extensions) == 1 or extensions <= {*JSON_LINES_EXTENSIONS})


def _write_table(corrector: Corrector, parsed_table: ParsedLabelTable, path: Path, output: Path) -> None:
    """Write `parsed_table` with the review to `path`, which becomes `output`."""
    table, roles, records = parsed_table
    (edits,) = corrector.compute_edits([parsed_table])
    is_file = os.path.isabs(table.name)
    is_same_format = is_file and (_is_same_format(Path(table.name), output) or not output.suffix)
    source = corrector.reviewed.read_report.source
    if roles.path in table.image_loaders and output.suffix.lower() != ".parquet":
        _check_images_are_files(corrector, output)
        edits.cells[roles.path] = {
            row: make_relative_path(record.path, output.parent) for row, record in enumerate(records)
        }
    elif source and source.images:
        corrector.messages.append(f"Its paths are unchanged, so read {output.name} with --images {source.images}.")
    elif output.parent != (Path(table.name).parent if is_file else table.base_directory):
        can_rewrite = table.has_source_columns or table.json_format == "mapping"
        if not (can_rewrite and rewrite_paths(parsed_table, edits, output.parent, {})):
            corrector.messages.append(
                f"Its image names are unchanged, so read {output.name} with --images {table.base_directory}."
            )
    if is_same_format:
        edit_label_file(parsed_table, edits, path, corrector.messages)
    else:
        conversion.write_columns(conversion.build_source_columns(parsed_table, edits), path, output)


def _write_standard_table(corrector: Corrector, path: Path, output: Path) -> None:
    """Write a new table to `path`, which becomes `output`, for a source that has no convertible table."""
    records = corrector.get_corrected_records()
    paths = [record.path for record in records]
    relative_records = [record._replace(path=make_relative_path(record.path, output.parent)) for record in records]
    columns = conversion.build_standard_columns(relative_records, "filepath")
    if output.suffix.lower() == ".parquet" and corrector.reviewed.storage.embedded:
        columns[0].name = "image"
        columns[0].load_images = lambda: map(corrector.reviewed.get_samples(paths).read, range(len(paths)))
    else:
        _check_images_are_files(corrector, output)
    conversion.write_columns(columns, path, output)


def _check_images_are_files(corrector: Corrector, output: Path) -> None:
    if any(not os.path.isabs(name) for name in corrector.reviewed.storage.embedded):
        raise UserError(f"These images have no files that {output} could reference. Write Parquet, or a directory.")
