"""Choose the names of class directories and image files in a corrected directory."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from pathvalidate import FileNameSanitizer

from noisyprompt.readers.file_listing import SYSTEM_FILES
from noisyprompt.readers.records import UNLABELED_PATTERN
from noisyprompt.readers.user_dataset import METADATA_FILES

MAX_NAME_BYTES = 200
RESERVED_NAME_PREFIX = "__"
SANITIZER = FileNameSanitizer(
    max_len=MAX_NAME_BYTES,
    fs_encoding="utf-8",
    platform="universal",
    reserved_name_handler=lambda error: RESERVED_NAME_PREFIX + error.reserved_name,
)


def sanitize_name(name: str) -> str:
    """Return a variant of `name` that is valid on every platform, and that the readers neither skip nor interpret."""
    utf8_name = os.fsencode(name).decode(errors="backslashreplace")
    # The readers skip hidden files, and pathvalidate accepts `.` and `..`.
    name = str(SANITIZER.sanitize(re.sub(r"^ *\.", "_", utf8_name), "_"))
    is_reserved = UNLABELED_PATTERN.fullmatch(name) or name.casefold() in {*SYSTEM_FILES, *METADATA_FILES}
    return RESERVED_NAME_PREFIX + name if is_reserved or not name else name


class PathAllocator:
    """Allocates paths that differ from each other and from `used_paths` on the file system of `directory`."""

    def __init__(self, directory: Path, used_paths: Iterable[str] = ()) -> None:
        ignores_case = directory.with_name(directory.name.swapcase()).exists()
        self._get_key: Callable[[str], str] = str.casefold if ignores_case else str
        self._used_keys = set(map(self._get_key, used_paths))
        self._collision_counts: Counter[str] = Counter()

    def allocate(self, stem: str, extension: str = "") -> str:
        """Return `stem` and `extension`, with a suffix such as `-2` between them if that path is used."""
        path = f"{stem}{extension}"
        key = self._get_key(path)
        while self._get_key(path) in self._used_keys:
            self._collision_counts[key] += 1
            path = f"{stem}-{self._collision_counts[key] + 1}{extension}"
        self._used_keys.add(self._get_key(path))
        return path


def choose_class_directories(labels: Iterable[str], tree: Path, used_names: Iterable[str] = ()) -> dict[str, str]:
    """Return a distinct name in `tree` for each of `labels`, other than `used_names`. Valid names have priority."""
    allocator = PathAllocator(tree, used_names)
    ordered_labels = sorted(labels, key=lambda label: (sanitize_name(label) != label, label))
    return {label: allocator.allocate(sanitize_name(label)) for label in ordered_labels}
