"""List the files in a directory tree."""

import os
from collections import deque
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.readers.records import MAX_IMAGES, is_image_name

SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir"})
# A directory that contains one of these files is the output directory of an audit or a run.
OUTPUT_MARKER_FILES = frozenset({".audit", "run.json"})


def list_files(directory: str | Path) -> list[str]:
    """Return the sorted paths of the visible files at any depth in `directory`, except the output of audits and runs.

    A subdirectory that is reachable by several paths is listed once, under the path with the fewest symbolic links.
    """
    root = os.fspath(directory)
    real_root = Path(root).resolve()
    # A link to an ancestor would include all the siblings of `directory`.
    visited = set(map(str, real_root.parents))
    pending = deque([(root, str(real_root), False)])
    files_by_parent: dict[str, list[str]] = {}
    file_count = 0
    while pending:
        parent, real_parent, is_output = pending.popleft()
        if real_parent in visited:
            continue
        visited.add(real_parent)
        with os.scandir(parent) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        is_output = is_output or (parent != root and any(entry.name in OUTPUT_MARKER_FILES for entry in entries))
        files = files_by_parent[parent] = []
        for entry in entries:
            if entry.name.startswith(".") or entry.name.casefold() in SYSTEM_FILES:
                continue
            if entry.is_symlink() and os.path.isdir(entry.path):
                pending.append((entry.path, os.path.realpath(entry.path), is_output))
            elif entry.is_dir(follow_symlinks=False):
                pending.appendleft((entry.path, os.path.join(real_parent, entry.name), is_output))
            elif not is_output or can_be_image(entry.name):
                files.append(entry.path)
        if (file_count := file_count + len(files)) > MAX_IMAGES:
            raise UserError(f"{directory} exceeds the limit of {MAX_IMAGES:,} files. Use a subset of it.")
    parents = sorted(files_by_parent, key=lambda path: path.split(os.sep))
    return [path for parent in parents for path in files_by_parent[parent]]


def can_be_image(file_name: str) -> bool:
    """Return whether `file_name` has an image extension, or no extension."""
    return is_image_name(file_name) or ("." not in file_name and file_name not in ("checkpoint", "LICENSE", "README"))
