"""The cache directory: its location, permissions and size limit. Does not import torch."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import TEMPORARY_SUFFIX, write_atomically
from noisyprompt._internal.progress import print_warning

SHARD_SUFFIX = ".safetensors"
DEFAULT_LIMIT_GB = 30
# A temporary file older than this was left by a killed process.
MAX_TEMPORARY_AGE_SECONDS = 3600

_are_writes_required = ContextVar("are_writes_required", default=False)


@dataclass(frozen=True, order=True)
class CacheFile:
    """A shard or a temporary file. `last_used` is its modification time, which each read updates."""

    last_used: float
    size: int
    path: Path


def get_cache_directory() -> Path:
    """Return `NOISYPROMPT_CACHE`, or else the platform's cache directory for this package."""
    return Path(os.environ.get("NOISYPROMPT_CACHE") or platformdirs.user_cache_dir("noisyprompt")).expanduser()


def get_features_directory() -> Path:
    """Return the directory of the feature cache, which has one subdirectory for each feature store."""
    return get_cache_directory() / "features"


def get_slurm_log_directory() -> Path:
    """Return the directory of the inputs and logs of `encode --slurm`."""
    return get_cache_directory().absolute() / "slurm"


def get_size_limit_bytes() -> int:
    """Return the size limit of the feature cache, from `NOISYPROMPT_CACHE_GB`."""
    gigabytes = os.environ.get("NOISYPROMPT_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    if not gigabytes.replace(".", "", 1).isdecimal():
        raise UserError(f"NOISYPROMPT_CACHE_GB is '{gigabytes}'. Set it to a number of gigabytes, such as 50.")
    return int(float(gigabytes) * 10**9)


def create_cache_directory(directory: Path) -> int:
    """Create `directory` in the cache with the permissions of the cache's root. Return the mode for files in it."""
    root = get_cache_directory()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features reveal the content of private images.
    mode = stat.S_IMODE(root.stat().st_mode)
    for path in [*reversed(directory.parents), directory]:
        if root in path.parents and not path.is_dir():
            path.mkdir(exist_ok=True)
            path.chmod(mode)
    return mode & 0o666


def write_cache_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` in the cache, atomically."""
    mode = create_cache_directory(path.parent)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        temporary_path.chmod(mode)


def write_optional_cache_file(path: Path, content: bytes) -> None:
    """Like `write_cache_file`, but outside `require_cache_writes` a failure only warns, once for each cause."""
    try:
        write_cache_file(path, content)
    except OSError as error:
        cause = error.strerror or str(error)
        if _are_writes_required.get():
            raise UserError(
                f"Cannot write to {path.parent} ({cause}). Check its permissions and the free space, or set "
                "NOISYPROMPT_CACHE to another directory."
            ) from error
        _warn_of_unwritable_cache(get_cache_directory(), cause)


@cache
def _warn_of_unwritable_cache(root: Path, cause: str) -> None:
    print_warning(f"Cannot write to the cache {root} ({cause}), so new features will be encoded again next time.")


@contextlib.contextmanager
def require_cache_writes() -> Iterator[None]:
    """Make `write_optional_cache_file` raise `UserError` inside the block, whose purpose is to fill the cache."""
    with _are_writes_required.set(True):
        yield


def list_cache_files() -> list[CacheFile]:
    """Return the shards and temporary files of the feature cache, least recently used first."""
    files = []
    for path in get_features_directory().glob("*/*"):
        if path.suffix in (SHARD_SUFFIX, TEMPORARY_SUFFIX):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = path.stat()
                files.append(CacheFile(status.st_mtime, status.st_size, path))
    return sorted(files)


def trim_cache(limit_bytes: int) -> None:
    """Delete stale temporary files, and the least recently used shards until at most `limit_bytes` remain."""
    files = list_cache_files()
    total_bytes = sum(file.size for file in files)
    for file in files:
        if file.path.suffix == TEMPORARY_SUFFIX:
            should_delete = time.time() - file.last_used > MAX_TEMPORARY_AGE_SECONDS
        else:
            should_delete = total_bytes > limit_bytes
        if should_delete:
            with contextlib.suppress(OSError):  # Another user owns the file, or the cache is read-only.
                file.path.unlink(missing_ok=True)
                total_bytes -= file.size
