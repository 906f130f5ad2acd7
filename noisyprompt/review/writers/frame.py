"""Edit a copy of a table in memory: a pandas frame or a Hugging Face dataset."""

from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.readers.table import LabelTable
from noisyprompt.review.writers.arrow import edit_arrow_table
from noisyprompt.review.writers.edits import TableEdits


def edit_frame(frame: Any, table: LabelTable, edits: TableEdits) -> Any:
    """Return a copy of the pandas `frame`, which was read as `table`, with `edits`. Index and dtypes are kept."""
    import pandas

    frame = frame.copy()
    index_level_count = len(table.header) - frame.shape[1]  # The reader puts an index of strings first.
    for column, cells in edits.cells.items():
        if not cells:
            continue
        if column < index_level_count:
            raise UserError(f"'{table.header[column]}' is in the frame's index. Call reset_index() on the frame first.")
        series = frame.iloc[:, column - index_level_count].reset_index(drop=True)
        if isinstance(series.dtype, pandas.CategoricalDtype):
            categories = edits.get_categories(column, series.cat.categories.tolist())
            series = pandas.Series(pandas.Categorical.from_codes(series.cat.codes, categories, series.cat.ordered))
        try:
            for row, cell in cells.items():
                series.iat[row] = cell
        except (TypeError, ValueError) as error:
            examples = format_truncated_list(sorted(set(map(repr, cells.values()))))
            raise UserError(
                f"The column '{table.header[column]}' has the dtype {series.dtype}, which cannot store all of "
                f"{examples}. Convert it with astype(str) first."
            ) from error
        frame.isetitem(column - index_level_count, series.set_axis(frame.index))
    for name, added_cells in edits.added_columns.items():
        frame[name] = added_cells
    return frame.iloc[list(edits.filter_rows(range(len(frame))))] if edits.removed_rows else frame


def edit_hugging_face_dataset(dataset: Any, table: LabelTable, edits: TableEdits) -> Any:
    """Return a copy of the `datasets.Dataset` `dataset`, which was read as `table`, with `edits`."""
    data = dataset.with_format("arrow")[:].replace_schema_metadata(dataset.features.arrow_schema.metadata)
    info = dataset.info.copy()
    info.features = info.splits = None  # The features are taken from the edited schema.
    return type(dataset)(edit_arrow_table(data, table, edits), info=info, split=dataset.split)
