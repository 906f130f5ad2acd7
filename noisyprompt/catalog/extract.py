"""Extract tar and zip archives, never outside their destination."""

import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from noisyprompt._internal.files import move_atomically, reserve_temporary_path
from noisyprompt.catalog.http_download import DownloadError


def extract_archive(archive: Path, destination: Path, nested_archives: Sequence[str] = ()) -> None:
    """Extract `archive` atomically to the directory `destination`, on which the caller holds a lock.

    `nested_archives` are the member paths that lead to an inner archive, which is extracted there instead.
    """
    with reserve_temporary_path(destination.parent, destination.name) as temporary_directory:
        try:
            _extract_members(archive, directory := temporary_directory / "0")
            for depth, member_path in enumerate(nested_archives, 1):
                if not (inner_archive := directory / member_path).is_file():
                    raise ValueError(f"it has no {member_path}")
                _extract_members(inner_archive, directory := temporary_directory / str(depth))
        except Exception as error:  # Each compression format raises its own exception types.
            if isinstance(error, OSError) and error.errno:
                raise
            raise DownloadError(f"it cannot be extracted: {error}") from error
        move_atomically(directory, destination)


def _extract_members(archive: Path, directory: Path) -> None:
    directory.mkdir(parents=True)
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar_file:
            tar_file.extractall(directory, filter=_filter_member)
    else:
        with zipfile.ZipFile(archive) as zip_file:
            zip_file.extractall(
                directory
            )  # `extractall` creates no links, and strips absolute and `..` path components.


def _filter_member(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo:
    """Apply `tarfile.data_filter`, and drop the member's permissions, which could deny other users access."""
    return tarfile.data_filter(member, directory).replace(mode=None)  # type: ignore[arg-type]
