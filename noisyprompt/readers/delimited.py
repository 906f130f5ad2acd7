"""Text label files: delimiter-separated values, and space-separated lists such as `a.jpg 0`."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.header_detection import (
    HEADER_SEARCH_LINE_COUNT,
    NumberedLine,
    build_table_from_lines,
    has_image_name,
    score_header,
    skip_empty_lines,
)
from noisyprompt.readers.records import IMAGE_EXTENSION_REGEX, is_image_name
from noisyprompt.readers.table import MAX_FILE_BYTES, LabelTable, check_file_size, check_line_count

SEPARATORS = ",;\t| "
SAMPLED_CHARACTER_COUNT = 2_000_000
IMAGE_NAME_END_PATTERN = re.compile(rf"({IMAGE_EXTENSION_REGEX})\"?\s", re.IGNORECASE)
# Appended to the file's text. The sentinel becomes part of a cell only if a quote is never closed.
SENTINEL_LINE = "\n\x1e"


def read_utf8_text(file: Path) -> str:
    """Return the content of `file`. Bytes that are not UTF-8 become surrogates, since a file name may contain them."""
    check_file_size(file, file.stat().st_size)
    text = file.read_text("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise UserError(f"{file} is not UTF-8 text (it contains null bytes). Save it as CSV UTF-8, or as .xlsx.")
    return text


@contextmanager
def _allow_long_cells() -> Iterator[None]:
    """Lift `csv`'s limit of 131,072 characters, which a caption or an embedding may exceed. The limit is global."""
    previous_limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


@_allow_long_cells()
def read_delimited_table(file: Path, source: DatasetSource) -> LabelTable:
    """Return the table in `file`, split at the separator that yields a header, or else the most image names.

    The column names in `source` help to find the header.
    """
    check_line_count(file, extra_line_count=HEADER_SEARCH_LINE_COUNT)
    text = read_utf8_text(file)

    def score_separator(separator: str) -> tuple[bool, bool, int, int]:
        rows = []
        with suppress(UserError):  # Raised again below, if this separator is selected.
            lines = skip_empty_lines(_parse_lines(file, text[:SAMPLED_CHARACTER_COUNT], separator))
            for _, cells in islice(lines, HEADER_SEARCH_LINE_COUNT):
                if len(cells) > 1:
                    rows.append(cells)
        header_score = max((score_header(cells, source) for cells in rows), default=0)
        image_count = sum(map(has_image_name, rows))
        has_header = header_score > 1
        # Any title contains spaces, so two known words between spaces are weaker evidence of a header.
        return has_header and separator != " ", has_header and image_count > 0, image_count, header_score

    separator = max(SEPARATORS, key=score_separator)
    table = build_table_from_lines(file, _parse_lines(file, text, separator), source)
    table.separator = separator
    with file.open("rb") as stream:
        table.encoding = "utf-8-sig" if stream.read(3) == codecs.BOM_UTF8 else "utf-8"
    return table


def _parse_lines(file: Path, text: str, separator: str) -> Iterator[NumberedLine]:
    if separator == " ":
        yield from enumerate(map(_split_space_separated_line, io.StringIO(text)), 1)
        return
    reader = csv.reader(io.StringIO(text + SENTINEL_LINE), delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if reader.line_num > line_number and any(_has_unclosed_quote(cell, separator) for cell in cells):
                raise UserError(f"Line {line_number} of {file} has a cell that spans the next rows; close its quote.")
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"Line {line_number} of {file} cannot be read ({error}). Check it for an unclosed quote."
        ) from error


def _has_unclosed_quote(cell: str, separator: str) -> bool:
    """Return whether the multi-line `cell` extends to the end of the file, or contains data rows."""
    later_rows = [line.split(separator) for line in cell.split("\n")[1:]]
    return cell.endswith(SENTINEL_LINE) or any(len(row) > 1 and has_image_name(row) for row in later_rows)


def _split_space_separated_line(line: str) -> list[str]:
    """Split `line` after the image's extension, since both file names and labels may contain spaces."""
    line = line.strip()
    if match := IMAGE_NAME_END_PATTERN.search(line):
        name, remainder = line[: match.end(1)].lstrip('"'), line[match.end() :].strip().strip('"')
        return [name, *remainder.split()] if re.fullmatch(r"[-\d.\s]+", remainder) else [name, remainder]
    if is_image_name(line):  # The line has no label, or begins with a class index.
        return line.split(maxsplit=1) if re.match(r"-?\d+\s", line) else [line]
    return line.split()
