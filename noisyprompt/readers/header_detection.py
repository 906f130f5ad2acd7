"""Find the header and the data rows in the lines of a text file or a worksheet, below any title."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.cells import cell_to_text, normalize_column_name
from noisyprompt.readers.columns import ID_COLUMN_NAMES, LABEL_COLUMN_NAMES, PATH_COLUMN_NAMES
from noisyprompt.readers.records import SPLIT_VALUES, is_image_name
from noisyprompt.readers.table import LabelTable, MissingLabelsError, check_table_size, transpose_rows

HEADER_SEARCH_LINE_COUNT = 100
ALL_PATH_COLUMN_NAMES = set().union(*PATH_COLUMN_NAMES, *ID_COLUMN_NAMES)
ALL_LABEL_COLUMN_NAMES = set().union(*LABEL_COLUMN_NAMES)

# A 1-based line number and the line's cells.
type NumberedLine = tuple[int, Sequence[Any]]


def skip_empty_lines(lines: Iterable[NumberedLine]) -> Iterator[NumberedLine]:
    """Yield the non-empty `lines`, without their trailing empty cells."""
    for line_number, cells in lines:
        cell_count = len(cells)
        while cell_count and not cell_to_text(cells[cell_count - 1]):
            cell_count -= 1
        if cell_count:
            yield line_number, cells[:cell_count]


def has_image_name(cells: Sequence[Any]) -> bool:
    """Return whether one of `cells` is an image file name, which makes the line a data row."""
    return any(is_image_name(cell_to_text(cell)) for cell in cells)


def score_header(cells: Sequence[Any], source: DatasetSource) -> int:
    """Score `cells` as a header: 2 for each column that `source` names, 1 for a known path name, 1 for a label name."""
    names = set(map(normalize_column_name, cells)) - {""}
    if len(names) < 2 or has_image_name(cells):
        return 0
    requested_names = {
        normalize_column_name(name) for name in (source.path_column, source.label_column) if not name.isdecimal()
    }
    return 2 * len(names & requested_names) + bool(names & ALL_PATH_COLUMN_NAMES) + bool(names & ALL_LABEL_COLUMN_NAMES)


def build_table_from_lines(file: Path, lines: Iterable[NumberedLine], source: DatasetSource) -> LabelTable:
    """Return the table in the `lines` of `file`, skipping any title, empty lines and repeated headers.

    The column names in `source` help to find the header.
    """
    lines = skip_empty_lines(lines)
    first_lines = list(islice(lines, HEADER_SEARCH_LINE_COUNT))
    header, data_start = _find_header(file, [cells for _, cells in first_lines], source)
    column_count, normalized_header = len(header), [normalize_column_name(name) for name in header]
    last_name = header[-1].strip().casefold()
    line_numbers, rows = [], []
    for line_number, cells in chain(first_lines[data_start:], lines):
        if len(cells) > column_count:
            raise UserError(
                f"Line {line_number} of {file} has {len(cells)} cells where {column_count} are expected. "
                "Quote any path or label that contains the separator, and give every column a name. "
                "Several labels for one image are not supported."
            )
        # Comparing the last cell first avoids normalizing every row.
        ends_like_header = cell_to_text(cells[-1]).casefold() == last_name
        if ends_like_header and list(map(normalize_column_name, cells)) == normalized_header:
            continue
        line_numbers.append(line_number)
        rows.append(cells)
        check_table_size(file, len(rows), column_count)
    title_rows = [cells for _, cells in first_lines[: data_start - any(header)]]
    columns = transpose_rows(rows, column_count)
    table = LabelTable(str(file), header, columns, file.parent, line_numbers, title_rows=title_rows)
    table.header_line_number = first_lines[data_start - 1][0] if any(header) else 0
    return table


def _is_path_column_name(cell: Any) -> bool:
    return normalize_column_name(cell) in ALL_PATH_COLUMN_NAMES


def _find_header(file: Path, rows: list[Sequence[Any]], source: DatasetSource) -> tuple[list[str], int]:
    """Return the column names, and the index in `rows` of the first data row."""
    first_image = next((index for index, cells in enumerate(rows) if has_image_name(cells)), len(rows))
    scores = [score_header(cells, source) for cells in rows]
    # A title may mention an image, but below the first image name only a complete header counts.
    scores[first_image:] = [score if score > 1 else 0 for score in scores[first_image:]]
    row_lengths = Counter(len(cells) for cells in rows if len(cells) > 1 and has_image_name(cells))
    if any(scores):
        header_index = scores.index(max(scores))
        if any(len(cells) == len(rows[header_index]) for cells in rows[first_image:header_index]):
            raise UserError(f"In {file}, images are listed above the header. Move the header to the top.")
    elif row_lengths:
        column_count, header_index = row_lengths.most_common(1)[0][0], first_image - 1
        if header_index < 0 or len(rows[header_index]) < column_count:
            # Unlabelled rows are shorter, and may be the majority. A longer minority is reported as malformed.
            is_split_first = column_count == 2 and cell_to_text(rows[first_image][0]).casefold() in SPLIT_VALUES
            return [""] * (column_count + (is_split_first and 3 in row_lengths)), first_image
    elif max(map(len, rows), default=0) == 1 and (first_image < len(rows) or _is_path_column_name(rows[0][0])):
        # A list of images without labels, for `predict`.
        if first_image == 0:
            return [""], 0
        header_index = first_image - 1 if first_image < len(rows) else 0
    elif rows and source.path_column.isdecimal():
        return [""] * max(map(len, rows)), 0
    else:
        raise MissingLabelsError(
            f"Cannot determine which columns of {file} contain the image paths and the labels. Add a header with "
            "`filepath` and `label`, or name the columns with --path-column and --label-column."
        )
    return [cell_to_text(cell) for cell in rows[header_index]], header_index + 1
