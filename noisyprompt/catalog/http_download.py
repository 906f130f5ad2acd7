"""Download one file, resuming after timeouts, disconnections and transient HTTP errors."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.catalog.specs import RemoteFile

if TYPE_CHECKING:
    from tenacity import RetryCallState

READ_TIMEOUT_SECONDS = 30.0
# gdown's own retries within one attempt. They ignore HTTP errors, and progress does not reset their count.
RECONNECTS_PER_ATTEMPT = 1
# Consecutive attempts without progress.
MAX_ATTEMPTS = 4
# The delay doubles after each attempt without progress.
RETRY_DELAY_SECONDS = 1.0
RETRYABLE_STATUS_CODES = (408, 429, 500, 502, 503, 504)

type _HasherFactory = Callable[[], hashlib._Hash]


class DownloadError(Exception):
    """A URL did not yield the expected file, but a mirror may. Local errors, like a full disk, are `OSError`."""


def download_file(remote_file: RemoteFile, directory: Path) -> Path:
    """Download `remote_file` into `directory`, resuming an earlier call's download, and return the verified file."""
    path = directory / "incoming" / "file"
    path.parent.mkdir(parents=True, exist_ok=True)
    algorithm, _, expected = remote_file.checksum.partition(":")
    create_hasher: _HasherFactory | None = None
    if algorithm:
        create_hasher = partial(hashlib.new, algorithm, usedforsecurity=False)
    hasher = None
    if not path.exists():
        _check_free_space(remote_file, path.parent)
        hasher = _download_with_retries(remote_file, path, create_hasher)
    if create_hasher:
        if hasher is None:
            with path.open("rb") as file:
                hasher = hashlib.file_digest(file, create_hasher)
        if (actual := hasher.hexdigest()) != expected:
            path.unlink()
            raise DownloadError(f"its {algorithm} is {actual} instead of {expected}")
    return path


def _download_with_retries(
    remote_file: RemoteFile, path: Path, create_hasher: _HasherFactory | None
) -> hashlib._Hash | None:
    """Download `remote_file` to `path`. Return a hasher that has consumed the file, if one attempt fetched it all."""
    # Slow to import, and rarely needed.
    import gdown
    import requests
    import tenacity

    transfer_errors = requests.RequestException, gdown.exceptions.DownloadError

    def is_retryable(error: BaseException) -> bool:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            return error.response.status_code in RETRYABLE_STATUS_CODES
        return isinstance(error, transfer_errors) and not isinstance(error, gdown.exceptions.FileURLRetrievalError)

    failures = _FailureTracker(path.parent)

    @tenacity.retry(
        retry=tenacity.retry_if_exception(is_retryable),
        after=failures.record_failure,
        stop=lambda _: failures.count >= MAX_ATTEMPTS,
        wait=lambda _: RETRY_DELAY_SECONDS * 2 ** (failures.count - 1),
        reraise=True,
    )
    def attempt_download(report_progress: Callable[[int, int | None], None]) -> hashlib._Hash | None:
        # To feed a hasher, gdown would read a partial file again on every attempt.
        hasher = create_hasher() if create_hasher and not _get_directory_size(path.parent) else None
        gdown.download(
            remote_file.url,
            str(path),
            quiet=True,
            use_cookies=False,
            resume=True,
            timeout=READ_TIMEOUT_SECONDS,
            retries=RECONNECTS_PER_ATTEMPT,
            hasher=hasher,
            progress=report_progress,
        )
        return hasher

    try:
        with _show_progress(remote_file) as report_progress:
            return attempt_download(report_progress)
    except transfer_errors as error:
        raise DownloadError(str(error)) from error


class _FailureTracker:
    """Counts the failed attempts since the partial file in `directory` last grew, and deletes an unresumable one."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.count = 0
        self._max_size = _get_directory_size(directory)
        self._was_resume_rejected = False

    def record_failure(self, state: RetryCallState) -> None:
        size = _get_directory_size(self.directory)
        self.count = 1 if size > self._max_size else self.count + 1
        self._max_size = max(size, self._max_size)
        # A network error is an OSError, or a gdown error caused by one. Other errors are rejected range requests.
        error = state.outcome.exception() if state.outcome else None
        is_resume_rejected = error is not None and not isinstance(error, OSError) and error.__cause__ is None
        # One rejection may be a transient HTTP error. After two in a row, assume that the server cannot resume.
        if is_resume_rejected and self._was_resume_rejected:
            for partial_file in self.directory.iterdir():
                partial_file.unlink()
        self._was_resume_rejected = is_resume_rejected


@contextmanager
def _show_progress(remote_file: RemoteFile) -> Iterator[Callable[[int, int | None], None]]:
    """Yield gdown's progress callback. The file size is printed once, from the catalog or else from the server."""
    print(f"Downloading {remote_file.url}", file=sys.stderr)
    is_size_printed = False
    with create_progress_bar("Downloading", None, "B", unit_scale=True) as bar:

        def report_progress(received_bytes: int, total_bytes: int | None) -> None:
            nonlocal is_size_printed
            if total_bytes and not is_size_printed:
                bar.total, is_size_printed = total_bytes, True
                bar.write(f"  Size: {_format_size(total_bytes)}", file=sys.stderr)
            bar.update(received_bytes - bar.n)

        report_progress(0, remote_file.size)
        yield report_progress


def _check_free_space(remote_file: RemoteFile, directory: Path) -> None:
    # Images do not compress, so extraction needs the archive's size again.
    required_bytes = 2 * remote_file.size - _get_directory_size(directory)
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise UserError(
            f"Downloading and extracting {remote_file.url} takes {_format_size(required_bytes)}, and {directory} has "
            f"{_format_size(free_bytes)} free. Free some space, or set DATA or --root to a larger disk."
        )


def _get_directory_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.iterdir())


def _format_size(byte_count: int) -> str:
    return tqdm.format_sizeof(byte_count, suffix="B")
