"""A key-value cache of file digests, validation results and thumbnails, so that an unchanged file is read only once.

The cache is only an optimization: any database error counts as a cache miss.
"""

import math
import os
import sqlite3
import stat
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from noisyprompt._internal.cache_directory import create_cache_directory, get_cache_directory
from noisyprompt._internal.progress import print_warning

# Entries are never evicted, so the database is cleared when it exceeds this size (about four million images).
MAX_DATABASE_BYTES = 4 * 10**9
CHECKSUM_BYTES = 4
PRIVATE_MODE = 0o600
BUSY_TIMEOUT_SECONDS = 2.0
# A database that stayed locked is bypassed for this long, so that each query does not wait again.
BYPASS_SECONDS = 60.0

_bypass_deadlines: dict[Path, float] = {}


def get_database_path() -> Path:
    """Return the path of this user's SQLite database. It is never shared, since it holds thumbnails."""
    path = get_cache_directory() / "known-files.sqlite"
    with suppress(OSError):
        if hasattr(os, "getuid") and path.stat().st_uid != os.getuid():
            return path.with_stem(f"{path.stem}-{os.getuid()}")
    return path


def get_entries(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """Return the value of each of `keys` that is cached and passes its checksum."""
    rows = _execute("SELECT key, CAST(value AS BLOB) FROM known WHERE key = ?", zip(keys)) if keys else []
    entries = ((key, stored[CHECKSUM_BYTES:], stored[:CHECKSUM_BYTES]) for key, stored in rows if stored)
    return {key: value for key, value, checksum in entries if checksum == _compute_checksum(key, value)}


def put_entries(entries: Mapping[bytes, bytes]) -> None:
    """Store `entries`, replacing any value under the same key."""
    if not entries:
        return
    with suppress(OSError):
        if get_database_path().stat().st_size > MAX_DATABASE_BYTES:
            clear_cache()
    rows = ((key, _compute_checksum(key, value) + value) for key, value in entries.items())
    _execute("INSERT OR REPLACE INTO known VALUES (?, ?)", rows)


def clear_cache() -> None:
    """Delete the database."""
    with suppress(OSError):
        get_database_path().unlink()


def _execute(statement: str, parameter_sets: Iterable[Sequence[bytes]]) -> list[tuple[bytes, bytes]]:
    """Run `statement` with each of `parameter_sets` in one transaction. Return the rows, or `[]` on an error."""
    path = get_database_path()
    if time.monotonic() < _bypass_deadlines.get(path, -math.inf):
        return []
    try:
        if not path.exists():
            create_cache_directory(path.parent)
            path.touch(PRIVATE_MODE)
        with suppress(OSError):  # 0.3.0 used the directory's mode. Some file systems have no permissions.
            if stat.S_IMODE(path.stat().st_mode) != PRIVATE_MODE:
                path.chmod(PRIVATE_MODE)
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS known (key BLOB PRIMARY KEY, value BLOB)")
            database.execute("BEGIN")
            return [row for parameters in parameter_sets for row in database.execute(statement, parameters)]
    except (OSError, sqlite3.OperationalError) as error:  # Locked, read-only, or the disk is full.
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            if path not in _bypass_deadlines:
                print_warning(f"Another process has locked {path}, so files are read again instead.")
            _bypass_deadlines[path] = time.monotonic() + BYPASS_SECONDS
    except sqlite3.DatabaseError, UnicodeError:
        clear_cache()  # The database is corrupt.
    return []


def _compute_checksum(key: bytes, value: bytes) -> bytes:
    # SQLite does not detect a changed byte in a value.
    return zlib.crc32(key + value).to_bytes(CHECKSUM_BYTES, "big")
