"""Atomic writes of files and directories, and JSON and CSV files on top of them."""

import csv
import io
import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from noisyprompt._internal.errors import UserError

TEMPORARY_SUFFIX = ".partial"
# A spreadsheet evaluates a cell that begins with one of these.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def write_atomically(path: Path, *, locked: bool = False) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or a directory, and rename it to `path` if the block succeeds.

    A killed process leaves the old or the new content, never a partial write. With `locked`, the caller holds a lock on
    `path`, so the temporary name is fixed, and any file that a killed process left under that name is deleted.
    """
    with reserve_temporary_path(path.parent, path.name if locked else None) as temporary_path:
        try:
            yield temporary_path
            move_atomically(temporary_path, path)
        except OSError as error:
            # Report `path`, not `temporary_path`. An error about another file, such as an input, keeps its `filename`.
            if error.errno and (not error.filename or temporary_path.name in str(error.filename)):
                error.filename = str(path)
            raise


@contextmanager
def reserve_temporary_path(directory: Path, name: str | None = None) -> Iterator[Path]:
    """Yield a hidden, unused path in `directory`, and delete the file or directory at it on exit.

    The name is unique by default. With a fixed `name`, any file that a killed process left there is deleted first.
    """
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = directory / f".{name or uuid.uuid4().hex}{TEMPORARY_SUFFIX}"
    if name:
        _delete_path(temporary_path)
    try:
        yield temporary_path
    finally:
        _delete_path(temporary_path)


def move_atomically(source: Path, destination: Path) -> None:
    """Rename `source` to `destination` on the same file system, replacing a file or an empty directory."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and destination.is_dir():
        destination.rmdir()  # Windows does not replace a directory, even an empty one.
    source.replace(destination)


def _delete_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    write_bytes(path, json.dumps(content, indent=1).encode() + b"\n")


def read_json(path: Path) -> Any:
    """Return the content of the JSON file at `path`. Raise `UserError` if it is invalid."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Repair it, or restore it from a copy.") from error


def escape_formula(value: object) -> object:
    """Prefix `value` with an apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str) or not value.lstrip("'").startswith(FORMULA_PREFIXES):
        return value
    is_negative_number = re.fullmatch(r"-[0-9]+(\.[0-9]+)?", value)  # Such as the label -1.
    return value if is_negative_number else f"'{value}"


def unescape_formula(text: str) -> str:
    """Return `text` without the apostrophe that `escape_formula` added, if any."""
    return text[1:] if text.startswith("'") and text.lstrip("'").startswith(FORMULA_PREFIXES) else text


def print_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to `stream` as UTF-8 in any locale, with formulas escaped.

    A file name that is not valid UTF-8 keeps its bytes, so that it can still be opened.
    """
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(escape_formula, header))
    writer.writerows(map(escape_formula, row) for row in rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to `path` atomically, in the format of `print_csv`."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        print_csv(file, header, rows)
