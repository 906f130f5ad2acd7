"""Edit Arrow data: Parquet files and Hugging Face datasets keep their types, category orders, index and features."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.readers.arrow import IMAGES_PER_BATCH, ROWS_PER_BATCH, open_arrow_stream, open_parquet
from noisyprompt.readers.table import LabelTable
from noisyprompt.review.writers.edits import TableEdits


def edit_parquet_file(table: LabelTable, edits: TableEdits, path: Path) -> None:
    """Write the Parquet file of `table` with `edits` to `path`, with the same compression."""
    from pyarrow import parquet

    with open_parquet(Path(table.name)) as parquet_file:
        edited_columns = {
            column: parquet_file.read([table.header[column]]).column(0)
            for column, cells in edits.cells.items()
            if cells
        }
        batches = parquet_file.iter_batches(IMAGES_PER_BATCH if table.image_loaders else ROWS_PER_BATCH)
        schema, batches = edit_batches(parquet_file.schema_arrow, batches, edited_columns, table, edits)
        codec = (
            parquet_file.metadata.row_group(0).column(0).compression if parquet_file.num_row_groups else "UNCOMPRESSED"
        )
        compression = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec, codec)
        with parquet.ParquetWriter(path, schema, compression=compression) as writer:
            for batch in batches:
                writer.write_batch(batch)


def edit_arrow_file(table: LabelTable, edits: TableEdits, path: Path) -> None:
    """Write the Arrow stream of `table`, a shard of `save_to_disk`, with `edits` to `path`."""
    import pyarrow

    with open_arrow_stream(Path(table.name)) as reader:
        data = reader.read_all()  # Memory-mapped.
        edited_columns = {column: data.column(column) for column, cells in edits.cells.items() if cells}
        schema, batches = edit_batches(data.schema, data.to_batches(), edited_columns, table, edits)
        with pyarrow.ipc.new_stream(str(path), schema) as writer:
            for batch in batches:
                writer.write_batch(batch)


def read_skipped_columns(table: LabelTable, columns: Iterable[int]) -> dict[int, list[Any]]:
    """Return the cells of `columns` of the Parquet or Arrow file of `table`, whose reader skips bytes and vectors."""
    if table.name.lower().endswith(".parquet"):
        with open_parquet(Path(table.name)) as parquet_file:
            return {column: parquet_file.read([table.header[column]]).column(0).to_pylist() for column in columns}
    with open_arrow_stream(Path(table.name)) as reader:
        data = reader.read_all()
        return {column: data.column(column).to_pylist() for column in columns}


def edit_arrow_table(data: Any, table: LabelTable, edits: TableEdits) -> Any:
    """Return the `pyarrow.Table` `data`, which was read as `table`, with `edits`."""
    import pyarrow

    edited_columns = {column: data.column(column) for column, cells in edits.cells.items() if cells}
    schema, batches = edit_batches(data.schema, data.to_batches(), edited_columns, table, edits)
    return pyarrow.Table.from_batches(batches, schema)


def edit_batches(
    schema: Any, batches: Iterable[Any], edited_columns: Mapping[int, Any], table: LabelTable, edits: TableEdits
) -> tuple[Any, Iterator[Any]]:
    """Return `schema` and the record `batches` of `table` after `edits`.

    `edited_columns` has the original array of each column with new cells, by column index.
    """
    import pyarrow

    if edits.added_rows:
        empty_columns = [pyarrow.nulls(len(edits.added_rows), field.type) for field in schema]
        batches = chain(batches, [pyarrow.RecordBatch.from_arrays(empty_columns, names=schema.names)])
    arrays = {column: _edit_array(array, table, column, edits) for column, array in edited_columns.items()}
    added_arrays = {name: pyarrow.array(cells) for name, cells in edits.added_columns.items()}
    metadata = dict(schema.metadata or {})
    if b"huggingface" in metadata and (added_arrays or edits.class_names):
        content = json.loads(metadata[b"huggingface"])
        edit_features(content.get("info", {}).get("features", {}), table, edits)
        metadata[b"huggingface"] = json.dumps(content).encode()
    if (edits.removed_rows or edits.added_rows) and (index := get_range_index(schema)):
        # pandas stores a range as metadata, and ignores the range if the row count differs.
        name, values = index
        content = json.loads(metadata[b"pandas"])
        field_name = "__index_level_0__" if name is None or name in schema.names else name
        added_arrays[field_name] = pyarrow.array([*values, *[None] * len(edits.added_rows)], pyarrow.int64())
        content["index_columns"] = [field_name]
        content["columns"].append(
            {"name": name, "field_name": field_name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        )
        metadata[b"pandas"] = json.dumps(content).encode()
    for name, array in added_arrays.items():
        arrays[len(schema)] = array
        schema = schema.append(pyarrow.field(name, array.type))
    schema = schema.with_metadata(metadata) if metadata else schema

    def generate_batches() -> Iterator[Any]:
        offset = 0
        for batch in batches:
            columns = [
                arrays[column].slice(offset, len(batch)) if column in arrays else batch.column(column)
                for column in range(len(schema))
            ]
            mask = [row not in edits.removed_rows for row in range(offset, offset + len(batch))]
            edited_batch = pyarrow.RecordBatch.from_arrays(columns, schema=schema)
            yield edited_batch if all(mask) else edited_batch.filter(pyarrow.array(mask))
            offset += len(batch)

    return schema, generate_batches()


def get_range_index(schema: Any) -> tuple[str | None, range] | None:
    """Return the name and values of a pandas index that `schema` has only as metadata, unless it is the default."""
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
            return None if (name, start, step) == (None, 0, 1) else (name, range(start, stop, step))
    return None


def edit_features(features: dict[str, Any], table: LabelTable, edits: TableEdits) -> None:
    """Update the serialized Hugging Face `features` of `table` with the class lists and the columns of `edits`."""
    for column, class_names in edits.class_names.items():
        feature = features.get(table.header[column], {})
        while "feature" in feature:
            feature = feature["feature"]
        feature["names"] = list(class_names)
        feature.pop("num_classes", None)
    features |= {
        name: {"dtype": get_feature_type(cells), "_type": "Value"} for name, cells in edits.added_columns.items()
    }


def get_feature_type(cells: Sequence[Any]) -> str:
    """Return Hugging Face's name for the type of the added column `cells`."""
    return {bool: "bool", int: "int64", float: "float64"}.get(type(next(iter(cells), "")), "string")


def _edit_array(array: Any, table: LabelTable, column: int, edits: TableEdits) -> Any:
    """Return the chunked `array` of `column` with its new cells, in the same type."""
    import pyarrow

    cells = edits.get_column(table, column)
    try:
        if not pyarrow.types.is_dictionary(array.type):
            return pyarrow.array(cells, array.type)
        categories = edits.get_categories(column, array.combine_chunks().dictionary.to_pylist())
        indices = {category: index for index, category in enumerate(categories)}
        return pyarrow.DictionaryArray.from_arrays(
            pyarrow.array(list(map(indices.get, cells)), array.type.index_type),
            pyarrow.array(categories, array.type.value_type),
            ordered=array.type.ordered,
        )
    except (pyarrow.ArrowException, OverflowError) as error:
        values = format_truncated_list(sorted(set(map(repr, edits.cells[column].values()))))
        raise UserError(
            f"The column '{table.header[column]}' of {table.name} has the type {array.type}, which cannot store all "
            f"of {values}. Choose class names of that type, or write CSV."
        ) from error
