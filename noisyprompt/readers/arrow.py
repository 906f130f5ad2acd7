"""Arrow tables, from Parquet files, Arrow files and Hugging Face datasets, with image paths or embedded images."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt.data.optional_dependencies import import_format_library
from noisyprompt.readers.table import LabelTable, check_table_size

IMAGES_PER_BATCH = 64
ROWS_PER_BATCH = 2**16

# Takes a column name and a batch size, and yields the column's cells.
type ColumnReader = Callable[[str, int], Iterator[Any]]


@contextmanager
def _report_format_errors(file: Path, format_name: str) -> Iterator[Any]:
    """Yield `pyarrow`, and convert its errors to a `UserError` that names `file` and `format_name`."""
    pyarrow = import_format_library(file, "pyarrow")
    try:
        yield pyarrow
    except UserError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None):  # An operating system error, not a corrupt file.
            raise
        raise UserError(f"{file} cannot be read as {format_name} ({error}). Export it again.") from error


@contextmanager
def open_parquet(file: Path) -> Iterator[Any]:
    """Open `file` as a `ParquetFile` with a small read buffer. Format errors raise a `UserError` naming `file`."""
    with _report_format_errors(file, "Parquet"), file.open("rb") as stream:
        yield import_format_library(file, "pyarrow.parquet").ParquetFile(stream, buffer_size=2**20, pre_buffer=False)


@contextmanager
def open_arrow_stream(file: Path) -> Iterator[Any]:
    """Open `file`, a shard of `save_to_disk`, as a memory-mapped `RecordBatchStreamReader`. See `open_parquet`."""
    with _report_format_errors(file, "an Arrow stream") as pyarrow, pyarrow.memory_map(str(file)) as stream:
        yield pyarrow.ipc.open_stream(stream)


def read_arrow_table(file: Path) -> LabelTable:
    """Return the table in the Arrow stream `file`. Images stay on disk until `image_loaders` are called."""

    def read_column(column_name: str, batch_size: int) -> Iterator[Any]:
        with open_arrow_stream(file) as reader:
            yield from _iterate_cells(iter(reader.read_all().select([column_name]).to_batches(batch_size)))

    with open_arrow_stream(file) as reader:
        features = _parse_hugging_face_features(reader.schema.metadata or {})
        return _build_table(str(file), file.parent, reader.schema, sum(map(len, reader)), features, read_column)


def read_parquet_table(file: Path) -> LabelTable:
    """Return the table in the Parquet `file`. Images stay on disk until `image_loaders` are called."""

    def read_column(column_name: str, batch_size: int) -> Iterator[Any]:
        with open_parquet(file) as parquet_file:
            yield from _iterate_cells(parquet_file.iter_batches(batch_size, columns=[column_name]))

    with open_parquet(file) as parquet_file:
        schema = parquet_file.schema_arrow
        features = _parse_hugging_face_features(schema.metadata or {})
        return _build_table(str(file), file.parent, schema, parquet_file.metadata.num_rows, features, read_column)


def read_hugging_face_table(name: str, dataset: Any) -> LabelTable:
    """Return the `datasets.Dataset` `dataset` as the table `name`. Read as Arrow, so that no image is decoded."""

    def read_column(column_name: str, batch_size: int) -> Iterator[Any]:
        return _iterate_cells(dataset.with_format("arrow").select_columns([column_name]).iter(batch_size))

    features = dataset.features
    return _build_table(name, Path.cwd(), features.arrow_schema, len(dataset), features.to_dict(), read_column)


def _iterate_cells(batches: Iterator[Any]) -> Iterator[Any]:
    return (cell for batch in batches for cell in batch.column(0).to_pylist())


def _build_table(
    name: str, base_directory: Path, schema: Any, row_count: int, features: Mapping[str, Any], read_column: ColumnReader
) -> LabelTable:
    def load_images(column_name: str) -> Iterator[bytes | str | None]:
        for cell in read_column(column_name, IMAGES_PER_BATCH):
            yield cell["bytes"] or cell.get("path") if isinstance(cell, dict) else cell

    check_table_size(name, row_count, len(schema))
    if len(set(schema.names)) < len(schema):
        raise UserError(f"Two columns of {name} have the same name. Rename one.")
    table = LabelTable(name, [], [], base_directory)
    for column, field in enumerate(schema):
        if _is_image_type(field.type):
            table.image_loaders[column] = partial(load_images, field.name)
        # Embeddings would take gigabytes as Python lists.
        is_skipped = column in table.image_loaders or _is_float_vector_type(field.type)
        table.header.append(field.name)
        table.columns.append([None] * row_count if is_skipped else list(read_column(field.name, ROWS_PER_BATCH)))
        if len(table.columns[column]) != row_count:
            raise UserError(f"{name} does not have the {row_count:,} rows that its metadata declares. Export it again.")
        if class_names := _get_class_names(features.get(field.name)):
            table.class_names[column] = class_names
    return table


def _get_class_names(feature: Any) -> list[str]:
    """Return the names of a serialized Hugging Face `feature` that is a `ClassLabel` or a list of them."""
    if not isinstance(feature, Mapping):
        return []
    if isinstance(feature.get("names"), list):
        return [str(name) for name in feature["names"]]
    return _get_class_names(feature.get("feature"))


def _parse_hugging_face_features(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    try:
        return dict(json.loads(metadata[b"huggingface"])["info"]["features"])
    except KeyError, TypeError:
        return {}


def _is_image_type(data_type: Any) -> bool:
    from pyarrow import types

    if types.is_struct(data_type):
        return data_type.get_field_index("bytes") >= 0
    return bool(types.is_binary(data_type) or types.is_large_binary(data_type))


def _is_float_vector_type(data_type: Any) -> bool:
    from pyarrow import types

    return types.is_nested(data_type) and hasattr(data_type, "value_type") and types.is_floating(data_type.value_type)
