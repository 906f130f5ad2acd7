"""Digests that identify files and settings by their content."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched

from noisyprompt._internal.file_metadata_cache import get_entries, put_entries
from noisyprompt._internal.parallel import map_in_threads

DIGEST_BYTES = 16
# Timestamps have a coarse resolution, so a more recently changed file could change again and keep its timestamps.
MIN_FILE_AGE_NANOSECONDS = 2 * 10**9
# On Windows, `st_ctime` is the creation time, and a program can restore all the other timestamps after a write.
HAS_CHANGE_TIME = os.name != "nt"
MAX_DIGESTS_IN_MEMORY = 2**21
FILES_PER_CHUNK, FILES_PER_TASK = 32_768, 256
MAX_IMAGE_BYTES = 10**9

_digests_by_stat_key: dict[bytes, bytes] = {}


def compute_digest(*parts: object) -> bytes:
    """Return the digest of `parts`, which must be JSON-serializable. The order of a dict's keys does not affect it."""
    return compute_content_digest(json.dumps(parts, sort_keys=True).encode())


def compute_content_digest(content: bytes) -> bytes:
    """Return the digest of `content`, which equals `compute_file_digest` of a file with those bytes."""
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def compute_file_digest(path: str) -> bytes:
    """Return the digest of the file at `path`. A process reads the file again only if its metadata has changed."""
    stat_key = _make_stat_key(path, os.stat(path))
    return (stat_key and _digests_by_stat_key.get(stat_key)) or _hash_file(path, stat_key)


def compute_image_digests(paths: Sequence[str]) -> list[bytes | None]:
    """Return `compute_file_digest` of each of `paths`, using threads and the file metadata cache.

    The result is None for a path that is not a readable regular file of at most `MAX_IMAGE_BYTES`.
    """
    return [digest for chunk in batched(paths, FILES_PER_CHUNK) for digest in _compute_chunk_digests(chunk)]


def _compute_chunk_digests(paths: Sequence[str]) -> list[bytes | None]:
    stat_keys: dict[str, bytes | None] = {}
    for path in paths:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_IMAGE_BYTES:
                stat_keys[path] = _make_stat_key(path, status)
    _digests_by_stat_key.update(
        get_entries([key for key in stat_keys.values() if key and key not in _digests_by_stat_key])
    )
    digests = {path: digest for path, key in stat_keys.items() if key and (digest := _digests_by_stat_key.get(key))}
    uncached_paths = [path for path in stat_keys if path not in digests]

    def add_digest(path: str) -> None:
        with suppress(OSError):
            digests[path] = _hash_file(path, stat_keys[path])

    list(map_in_threads(add_digest, uncached_paths, FILES_PER_TASK))
    put_entries({key: digests[path] for path in uncached_paths if path in digests and (key := stat_keys[path])})
    return [digests.get(path) for path in paths]


def _make_stat_key(path: str, status: os.stat_result) -> bytes | None:
    """Return a cache key that changes with any write to the file, or None if that cannot be guaranteed."""
    if not HAS_CHANGE_TIME or time.time_ns() - status.st_ctime_ns <= MIN_FILE_AGE_NANOSECONDS:
        return None
    version = b"%d %d %d %d " % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return compute_content_digest(version + os.fsencode(path))


def _hash_file(path: str, stat_key: bytes | None) -> bytes:
    hasher = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(2**16):
            hasher.update(chunk)
    digest = hasher.digest()[:DIGEST_BYTES]
    if stat_key:
        if len(_digests_by_stat_key) >= MAX_DIGESTS_IN_MEMORY:
            _digests_by_stat_key.clear()
        _digests_by_stat_key[stat_key] = digest
    return digest
