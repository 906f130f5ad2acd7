"""Resolve the image paths of a label file to files on disk."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.readers.file_listing import list_files
from noisyprompt.readers.records import IMAGE_EXTENSION_PATTERN, LabelRecord, is_image_name, parse_split_name

SAMPLED_PATH_COUNT = 200
URL_PATTERN = re.compile(r"[a-z][a-z0-9]+://[^/]*([^?]*)", re.IGNORECASE)
# How Label Studio names the local files that it serves, and the files uploaded to it.
LOCAL_FILE_URL_PATTERN = re.compile(r"/data/local-files/?\?d=(.*)")
UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}-")
# `file.parquet#ROW` names an image that is embedded in a Parquet file, and likewise for Arrow.
EMBEDDED_ROW_PATTERN = re.compile(r"(.+\.(?:parquet|arrow))#\d+", re.IGNORECASE | re.DOTALL)

# Paths by their ancestors' names, nearest first: all under (), those in a directory `cat` under ("cat",), and so on.
type PathsByAncestors = dict[tuple[str, ...], list[str]]


def resolve_image_paths(
    records: Sequence[LabelRecord], base_directory: Path, image_directory: str, table_name: str, notes: list[str]
) -> list[str]:
    """Return the absolute path of each image of `records`, from the table `table_name`, even if it does not exist.

    Paths are relative to `image_directory` if it is given, and otherwise or as a fallback to `base_directory`. If none
    of them exists there, the directory is searched by file name. Fallbacks and searches are reported in `notes`.
    """
    if not records:
        return []
    names = [_convert_url_to_path(record.path) for record in records]
    sampled_names = names[:: 1 + len(names) // SAMPLED_PATH_COUNT]
    roots = [image_directory, str(base_directory)] if image_directory else [str(base_directory)]
    file_name = os.path.basename(table_name)
    for root in roots:
        if any(map(_is_existing_image, _join_paths(sampled_names, root))):
            paths = _join_paths(names, root)
        elif paths := _search_by_name(names, records, root, table_name):
            parents = sorted({os.path.relpath(parent, root) for parent in {os.path.dirname(path) for path in paths}})
            notes.append(f"Found the images of {file_name} by name, in {format_truncated_list(parents, 3)}.")
        else:
            continue
        if root != roots[0]:
            notes.append(f"No image of {file_name} is in {image_directory}; they were found relative to {root}.")
        return paths
    return _join_paths(names, roots[0])


def _convert_url_to_path(name: str) -> str:
    if match := LOCAL_FILE_URL_PATTERN.search(name) or URL_PATTERN.match(name):
        return unquote(match[1])
    return unquote(name) if name.startswith("/data/upload/") else name


def _is_existing_image(path: str) -> bool:
    match = EMBEDDED_ROW_PATTERN.fullmatch(path)
    return os.path.isfile(match[1] if match else path)


def _normalize_file_name(name: str) -> str:
    """Return the lookup key of `name`. Windows and macOS ignore case and Unicode form; uploads turn spaces into `_`."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")


def _index_by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    """Return the images among `paths` by normalized file name, both with and without the extension."""
    index: dict[str, list[str]] = {}
    for path in filter(is_image_name, paths):
        key = _normalize_file_name(os.path.basename(path))
        index.setdefault(key, []).append(path)
        index.setdefault(IMAGE_EXTENSION_PATTERN.sub("", key), []).append(path)
    return index


def _join_paths(names: Sequence[str], root: str) -> list[str]:
    """Join each of `names` to `root`, tolerating backslashes, another letter case and a missing extension."""

    @cache
    def index_directory(directory: str) -> dict[str, list[str]]:
        try:
            return _index_by_name(os.path.join(directory, name) for name in sorted(os.listdir(directory)))
        except OSError, UnicodeError:
            return {}

    def join_path(name: str) -> str:
        path = os.path.normpath(os.path.join(root, os.path.expanduser(name)))
        if os.path.isfile(path):
            return path
        if "\\" in name:  # Written on Windows.
            return join_path(name.replace("\\", "/"))
        parent, file_name = os.path.split(path)
        matches = index_directory(parent).get(_normalize_file_name(file_name), [path])
        if len(matches) > 1:
            raise UserError(
                f"The image '{name}' could be {format_truncated_list(matches)}. Write its full name in the label file."
            )
        return matches[0]

    paths = {name: join_path(name) for name in dict.fromkeys(names)}
    return [paths[name] for name in names]


def _search_by_name(names: Sequence[str], records: Sequence[LabelRecord], root: str, table_name: str) -> list[str]:
    """Match the path suffixes of `names` to the files below `root`. Return [] unless at least half of them match."""
    try:
        image_index = _ImageIndex(root)
    except OSError, UserError:  # Unreadable or too large to search, such as a home directory.
        return []
    matches = {name: image_index.find_best_matches(name) for name in dict.fromkeys(names)}
    # If directory names match for some paths, a file that matches by its file name alone is a different image.
    min_depth = int(any(depth for depth, _ in matches.values()))
    candidates_by_name = {
        name: paths for name, (depth, paths) in matches.items() if depth >= min_depth or not _get_ancestors(name)
    }
    if 2 * sum(map(bool, candidates_by_name.values())) < len(matches):
        return []

    has_ambiguous_names = any(len(candidates) > 1 for candidates in candidates_by_name.values())
    table_split = parse_split_name(os.path.basename(table_name)) or "train"
    has_splits = any(record.split != "train" for record in records)
    paths: list[str] = []
    name_by_path: dict[str, str] = {}
    for name, record in zip(names, records, strict=True):
        candidates = candidates_by_name.get(name, [])
        if candidates and has_ambiguous_names and not _get_ancestors(name):
            by_ancestors = image_index.find_in_split(name, record.split if has_splits else table_split)
            candidates = by_ancestors.get((record.label.casefold(),), by_ancestors[()])
        if len(candidates) > 1:
            raise UserError(
                f"The image '{name}' of {table_name} could be {format_truncated_list(candidates, 2)}. "
                "Give its directory with --images."
            )
        path = candidates[0] if candidates else os.path.normpath(os.path.join(root, name))
        other_name = name_by_path.setdefault(path, name)
        if other_name != name and _get_ancestors(other_name) != _get_ancestors(name):
            raise UserError(f"'{other_name}' and '{name}' of {table_name} both resolve to {path}. Correct their paths.")
        paths.append(path)
    return paths


def _get_ancestors(path: str) -> tuple[str, ...]:
    """Return the case-folded names of the directories in `path`, nearest to the file first."""
    parts = path.replace("\\", "/").casefold().split("/")[:-1]
    return tuple(part for part in reversed(parts) if part not in ("", "."))


def _index_by_ancestors(paths: list[str]) -> PathsByAncestors:
    index: PathsByAncestors = {(): paths}
    for path in paths:
        ancestors = _get_ancestors(path)
        for depth in range(1, len(ancestors) + 1):
            index.setdefault(ancestors[:depth], []).append(path)
    return index


class _ImageIndex:
    """The images below `root`, by file name."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._paths_by_name = _index_by_name(list_files(root))
        # By (file name, split). Every class may have a `0001.jpg`, so re-indexing for each row would be quadratic.
        self._ancestor_index_cache: dict[tuple[str, str], PathsByAncestors] = {}

    def _get_lookup_key(self, name: str) -> str:
        key = _normalize_file_name(name.replace("\\", "/").rpartition("/")[2])
        return key if key in self._paths_by_name else UPLOAD_PREFIX_PATTERN.sub("", key)

    def find_best_matches(self, name: str) -> tuple[int, list[str]]:
        """Return the number of directories in the longest suffix that files share with `name`, and those files."""
        paths, ancestors = self._paths_by_name.get(self._get_lookup_key(name), []), _get_ancestors(name)
        if not paths or not ancestors:
            return 0, paths
        index = self.find_in_split(name, "") if len(paths) > 1 else _index_by_ancestors(paths)
        depth = 0
        while depth < len(ancestors) and ancestors[: depth + 1] in index:
            depth += 1
        return depth, index[ancestors[:depth]]

    def find_in_split(self, name: str, split: str) -> PathsByAncestors:
        """Return the files called `name` that are not in a directory of another split. All if `split` is empty."""
        key = self._get_lookup_key(name)
        if (key, split) not in self._ancestor_index_cache:
            paths = self._paths_by_name[key]
            if split:
                splits = {path: set(map(parse_split_name, _get_ancestors(path[len(self._root) :]))) for path in paths}
                # Validation images are often sampled from the training directory.
                allowed_splits = {None, "train"} if split == "val" else {None}
                paths_in_split = [path for path in paths if split in splits[path]]
                paths = paths_in_split or [path for path in paths if splits[path] <= allowed_splits]
            self._ancestor_index_cache[key, split] = _index_by_ancestors(paths)
        return self._ancestor_index_cache[key, split]
