"""Copy the images of a label file or a benchmark into a new tree of class directories."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from noisyprompt._internal.files import escape_formula
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.data.images import is_heif
from noisyprompt.readers.cells import normalize_column_name
from noisyprompt.readers.columns import PATH_COLUMN_NAMES
from noisyprompt.readers.label_file import ParsedLabelTable
from noisyprompt.readers.records import LabelRecord, is_image_name, parse_split_name
from noisyprompt.readers.review_rules import ImageKey, get_labels_by_image
from noisyprompt.review.writers.class_layout import find_class_directories
from noisyprompt.review.writers.conversion import Column, build_source_columns, build_standard_columns, write_columns
from noisyprompt.review.writers.file_names import PathAllocator, choose_class_directories, sanitize_name
from noisyprompt.review.writers.review_edits import Corrector, find_denying_rows

# Hugging Face's name for the path column of an image directory's metadata file.
PATH_COLUMN = "file_name"
# Precedes the name of a user's column that the metadata file has too.
COLUMN_PREFIX = "source_"


def write_tree(corrector: Corrector, tables: Sequence[ParsedLabelTable], tree: Path, output: Path) -> None:
    """Fill `tree`, which becomes `output`, with the reviewed images and the other columns of their `tables`."""
    reviewed = corrector.reviewed
    directory_names = choose_class_directories(reviewed.class_names, tree)
    destinations = _copy_images(corrector, directory_names, tree)
    records, other_columns = _collect_table_rows(corrector, tables)
    listed_keys = {(record.split, record.path) for record in records}
    records += [
        record for record in corrector.get_corrected_records() if (record.split, record.path) not in listed_keys
    ]
    records = [record._replace(path=destinations[record.split, record.path]) for record in records]
    if other_columns or reviewed.annotations or needs_metadata(records, directory_names):
        write_metadata(records, other_columns, tree, output)


def needs_metadata(records: Sequence[LabelRecord], directory_names: Mapping[str, str]) -> bool:
    """Return whether `records` have a review, or a class that its entry in `directory_names` does not express."""
    return any(record.original_label for record in records) or any(
        name != label or parse_split_name(name) for label, name in directory_names.items()
    )


def write_metadata(records: Sequence[LabelRecord], other_columns: Sequence[Column], tree: Path, output: Path) -> None:
    """Write the metadata file of `tree`, which becomes `output`. `other_columns` are padded to one cell a record."""
    columns = build_standard_columns(records, PATH_COLUMN)
    reserved_names = {normalize_column_name(column.name) for column in columns}.union(*PATH_COLUMN_NAMES)
    for column in other_columns:
        name = COLUMN_PREFIX + column.name if normalize_column_name(column.name) in reserved_names else column.name
        columns.append(Column(name, [*column.cells, *[None] * (len(records) - len(column.cells))], column.is_from_text))
    # CSV has no types, and needs an apostrophe before a name such as `-x`, which other programs would read with it.
    is_text = all(
        isinstance(cell, str | bool | None) and escape_formula(cell) == cell
        for column in columns
        for cell in (column.name, *(() if column.is_from_text else column.cells))
    )
    name = "metadata.csv" if is_text else "metadata.jsonl"
    write_columns(columns, tree / name, output / name)


def _collect_table_rows(
    corrector: Corrector, tables: Sequence[ParsedLabelTable]
) -> tuple[list[LabelRecord], list[Column]]:
    """Return the corrected records of the `tables` that have columns without a role, and these columns."""
    images = get_labels_by_image(corrector.reviewed)
    records: list[LabelRecord] = []
    columns: dict[tuple[str, int], Column] = {}
    for parsed_table, edits in zip(tables, corrector.compute_edits(tables), strict=True):
        table, roles, table_records = parsed_table
        if not table.has_source_columns:
            continue
        edits.removed_rows |= {
            row for row, record in enumerate(table_records) if (record.split, record.path) not in images
        }
        edits.removed_rows |= find_denying_rows(parsed_table).keys()
        added_names = edits.added_columns
        source_columns = build_source_columns(parsed_table, edits)
        other_indices = [column for column in range(len(table.header)) if column not in roles.columns]
        if roles.confirmed is not None and roles.confirmed not in edits.cells and added_names:  # The user's own.
            other_indices.append(roles.confirmed)
        other_indices += range(len(table.header) + len(added_names), len(source_columns))  # A pandas index.
        for index in other_indices:
            name = source_columns[index].name
            column = columns.setdefault((name, table.header[:index].count(name)), Column(name, []))
            column.cells = [*column.cells, *[None] * (len(records) - len(column.cells)), *source_columns[index].cells]
            column.is_from_text = source_columns[index].is_from_text
        for record in edits.filter_rows(table_records):
            if corrected := corrector.correct_record(record._replace(label=corrector.get_source_class(record.label))):
                records.append(corrected)
    return (records, list(columns.values())) if columns else ([], [])


def _copy_images(corrector: Corrector, directory_names: dict[str, str], tree: Path) -> dict[ImageKey, str]:
    """Copy each reviewed image into the directory that `directory_names` gives its class. Return the relative paths."""
    labels = get_labels_by_image(corrector.reviewed)
    directory_names = directory_names | {"": "_unlabeled"}
    # Without split directories, a class that is named like a split could be read as one.
    has_splits = any(split != "train" for split, _ in labels) or any(map(parse_split_name, directory_names.values()))
    class_directories = find_class_directories(corrector, labels, corrector.reviewed.image_root)
    samples = corrector.reviewed.get_samples([path for _, path in labels])
    destinations, allocator = {}, PathAllocator(tree)
    with create_progress_bar("Copying images", len(labels), "image") as progress_bar:
        for index, ((split, path), label) in enumerate(labels.items()):
            directory = Path(split if has_splits else "", directory_names[label])
            if class_directory := class_directories.get((split, path)):
                directory = directory.joinpath(
                    *map(sanitize_name, Path(path).parent.relative_to(class_directory).parts)
                )
            content = samples.read(index)
            stem, extension = _choose_file_name(path, content)
            destination = destinations[split, path] = allocator.allocate((directory / stem).as_posix(), extension)
            (tree / directory).mkdir(parents=True, exist_ok=True)
            (tree / destination).write_bytes(content)
            progress_bar.update()
    return destinations


def _choose_file_name(path: str, content: bytes) -> tuple[str, str]:
    """Return the stem and the extension. An embedded image has no extension, and gets that of its format."""
    name = os.path.basename(path)
    if is_image_name(name):
        stem, _, extension = name.rpartition(".")
    elif is_heif(content):
        stem, extension = name, "heic"
    else:
        with Image.open(io.BytesIO(content)) as image:
            stem, extension = name, str(image.format).lower()
    return sanitize_name(re.sub(r"(\.parquet|\.arrow)?#", "-", stem) if name == stem else stem), f".{extension}"
