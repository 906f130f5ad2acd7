"""Parse a review's decisions file, which docs/corrections.md specifies."""

import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import read_json
from noisyprompt.readers.review_rules import Decision, select_newest_decisions
from noisyprompt.review.class_operations import ClassOperation, select_newest_operations
from noisyprompt.review.reader_settings import ReaderSettings

FORMAT_VERSION = 2
MAX_FILE_BYTES = 500_000_000
# Abbreviates long and deeply nested values in error messages.
ENTRY_FORMAT = reprlib.Repr(maxlevel=3, maxdict=8, maxstring=60)


class DecisionsFile(NamedTuple):
    """The content of a decisions file, without the entries that newer ones replace."""

    path: Path
    decisions: tuple[Decision, ...]
    # In the order in which they apply.
    class_operations: tuple[ClassOperation, ...]
    # None if the file does not record how its dataset was read.
    reader_settings: ReaderSettings | None


def read_decisions_file(path: Path) -> DecisionsFile:
    """Return the content of the decisions file `path`. Raise `UserError` if it is invalid."""
    hint = "Give the file that `Save decisions` on the review page wrote."
    if not path.is_file():
        raise UserError(f"There is no file {path}. {hint}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} exceeds the limit of {MAX_FILE_BYTES // 10**6} MB. {hint}")
    try:
        content = read_json(path)
    except RecursionError:
        raise UserError(f"{path} is not a decisions file: its JSON is nested too deeply. {hint}") from None
    if not isinstance(content, dict) or not isinstance(content.get("decisions"), list):
        raise UserError(f"{path} is not a decisions file. {hint}")
    if (version := content.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format_version {ENTRY_FORMAT.repr(version)}, but at most {FORMAT_VERSION} is supported. "
            "Upgrade noisyprompt."
        )
    if not isinstance(operations := content.get("class_operations", []), list):
        raise UserError(f"The class_operations of {path} are not a list. {hint}")

    def parse_entry[T](parse: Callable[[object], T], entry: object, title: str) -> T:
        try:
            return parse(entry)
        except ValueError as error:
            raise UserError(
                f"{title} of {path} is invalid ({error}): {ENTRY_FORMAT.repr(entry)}. Repair or delete it."
            ) from None

    reader_settings = content.get("dataset")
    return DecisionsFile(
        path,
        select_newest_decisions(
            parse_entry(Decision.from_dict, entry, f"Decision {number}")
            for number, entry in enumerate(content["decisions"], start=1)
        ),
        select_newest_operations(
            parse_entry(ClassOperation.from_dict, entry, f"Class operation {number}")
            for number, entry in enumerate(operations, start=1)
        ),
        None
        if reader_settings is None
        else parse_entry(ReaderSettings.from_dict, reader_settings, "The key `dataset`"),
    )
