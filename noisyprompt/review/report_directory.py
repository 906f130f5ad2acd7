"""The output directory of an audit, where only unedited files of earlier audits are replaced. Does not import torch."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import move_atomically, reserve_temporary_path
from noisyprompt._internal.hashing import compute_file_digest

ISSUES_FILE, REPORT_FILE, SUMMARY_FILE = "issues.csv", "report.html", "summary.json"
OUTPUT_FILES = (ISSUES_FILE, REPORT_FILE, SUMMARY_FILE)
# Lists the digests of the files that audits have written to the directory.
MANIFEST_FILE = ".audit"


def check_report_directory(output_directory: Path, dataset_name: str) -> None:
    """Raise `UserError` if `output_directory` is not writable, or an audit of `dataset_name` would destroy a file."""
    existing_path = next(path for path in (output_directory, *output_directory.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to {output_directory}: {error.strerror}. Choose another --output-dir."
        ) from error
    if path := _find_protected_file(output_directory, dataset_name):
        raise UserError(f"{path} is edited, in use, or not from an audit. Move it, or choose another --output-dir.")


@contextmanager
def publish_report(output_directory: Path, dataset_name: str) -> Iterator[Path]:
    """Yield a staging directory for `OUTPUT_FILES`, and move them to `output_directory` if the block succeeds.

    If a file there was edited while `dataset_name` was audited, move them to a new subdirectory and raise `UserError`.
    """
    with reserve_temporary_path(output_directory) as staging_directory:
        staging_directory.mkdir()
        yield staging_directory
        digests = [compute_file_digest(str(staging_directory / name)).hex() for name in OUTPUT_FILES]
        destination = output_directory
        if edited_path := _find_protected_file(output_directory, dataset_name):
            candidates = (output_directory / f"audit-{number}" for number in itertools.count(2))
            destination = next(candidate for candidate in candidates if not candidate.exists())
            destination.mkdir()
        # The manifest comes first, so that a killed process leaves no file that the next audit takes for a user's.
        with (destination / MANIFEST_FILE).open("a") as manifest:
            print(*digests, file=manifest)
        for name in OUTPUT_FILES:
            move_atomically(staging_directory / name, destination / name)
    if edited_path:
        raise UserError(
            f"{edited_path} was edited during the audit, and was not replaced. The new files are in {destination}."
        )


def _find_protected_file(output_directory: Path, dataset_name: str) -> Path | None:
    """Return an existing output file whose digest is not in the manifest, or that is the dataset itself."""
    manifest_path = output_directory / MANIFEST_FILE
    known_digests = manifest_path.read_text().split() if manifest_path.is_file() else []
    for path in (output_directory / name for name in OUTPUT_FILES):
        if path.exists() and (
            compute_file_digest(str(path)).hex() not in known_digests or path.resolve() == Path(dataset_name).resolve()
        ):
            return path
    return None
