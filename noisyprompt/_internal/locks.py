"""Locks between processes. They are recovered after a kill, also on a network file system without `flock`."""

import errno
from contextlib import ExitStack
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from noisyprompt._internal.progress import print_warning

# Without `flock`, the holder refreshes a marker file. Another process takes over the lock once it has seen no refresh
# for this many seconds, on its own clock. All processes must agree on the value.
LEASE_SECONDS = 30.0
SILENT_WAIT_SECONDS = 5.0
_FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def acquire_lock(path: Path, activity: str, *, timeout: float | None = None, mode: int = -1) -> ExitStack:
    """Lock the file `path`, created with `mode` (-1 applies the umask). Close the returned stack to unlock it.

    A long wait prints that another process is `activity`, such as "fetching dtd". Raises `TimeoutError` if a live
    process still holds the lock after `timeout` seconds.
    """
    lock: BaseFileLock = FileLock(path, mode=mode, fallback_to_soft=False)
    try:
        _acquire_with_notice(lock, f"Waiting for another process that is {activity}.", timeout)
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED_ERRNOS:
            raise
        lock = SoftFileLease(
            path.with_name(f"{path.name}.lease"),
            lease_duration=LEASE_SECONDS,
            on_compromise=lambda _: print_warning(f"Another process may have taken {path} while this one was paused."),
        )
        notice = f"Waiting for another process that is {activity}. If it was killed, this takes {LEASE_SECONDS:g} s."
        _acquire_with_notice(lock, notice, None if timeout is None else timeout + 1.5 * LEASE_SECONDS)
    stack = ExitStack()
    stack.callback(lock.release)
    return stack


def _acquire_with_notice(lock: BaseFileLock, notice: str, timeout: float | None) -> None:
    try:
        lock.acquire(SILENT_WAIT_SECONDS if timeout is None else min(timeout, SILENT_WAIT_SECONDS))
    except Timeout:
        if timeout is not None and timeout <= SILENT_WAIT_SECONDS:
            raise
        print_warning(notice)
        lock.acquire(-1 if timeout is None else timeout - SILENT_WAIT_SECONDS)
