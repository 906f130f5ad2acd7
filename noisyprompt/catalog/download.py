"""Download the resources that a dataset's directory lacks. Each is installed atomically."""

import json
import shutil
from pathlib import Path

from noisyprompt._internal.errors import UserError, describe_error
from noisyprompt._internal.files import move_atomically, write_bytes
from noisyprompt._internal.hashing import compute_digest
from noisyprompt._internal.locks import acquire_lock
from noisyprompt.catalog.extract import extract_archive
from noisyprompt.catalog.http_download import DownloadError, download_file
from noisyprompt.catalog.specs import CATALOG, DatasetResource, DatasetSpec, RemoteFile

MAX_REASON_LENGTH = 300
# Several users may share the data root.
SHARED_LOCK_MODE = 0o666


def format_instructions(resource: DatasetResource, directory: Path) -> str:
    """Return a sentence on how to install `resource` manually in the dataset's `directory`."""
    alternatives = [
        f"extract {' and from that '.join(file.member_paths)} from {file.url}"
        if file.member_paths
        else f"save {file.url}"
        for file in resource.remote_files
    ]
    return f"{directory / resource.target}: {resource.manual_instructions or ', or '.join(alternatives)}."


def find_missing_resources(name: str, root: Path) -> list[tuple[DatasetResource, Path]]:
    """Return each resource that the dataset `name` lacks under `root`, with its dataset's directory.

    The dataset that provides the test split is included. The list is empty if `name` is not in the catalog.
    """
    spec = CATALOG.get(name)
    specs = [CATALOG[required] for required in (spec.name, spec.tested_on) if required] if spec else []
    return [(resource, root / spec.directory) for spec in specs for resource in _find_uninstalled(spec, root)]


def fetch_dataset(spec: DatasetSpec, root: Path) -> None:
    """Download the resources that `spec` lacks under `root`. If none is missing, `root` may be read-only."""
    directory = root / spec.directory
    missing = _find_uninstalled(spec, root)
    if any(resource.manual_instructions for resource in missing):
        steps = "".join(f"\n  {format_instructions(resource, directory)}" for resource in missing)
        raise UserError(
            f"{spec.name} cannot be downloaded. Set DATA or --root to its location, or install manually:{steps}"
        )
    if not missing:
        return
    # Downloads stay here until the dataset is complete, so that a later call resumes and resources share an archive.
    # `directory` may be a symlink to another file system, and an atomic rename must stay within one.
    staging_directory = directory.resolve().with_name(f".{spec.directory}.download")
    try:
        root.mkdir(parents=True, exist_ok=True)
        with acquire_lock(root / f".{spec.directory}.lock", f"fetching {spec.name}", mode=SHARED_LOCK_MODE):
            for resource in _find_uninstalled(spec, root):  # Another process may have installed some meanwhile.
                _fetch_resource(spec, resource, directory, staging_directory)
            shutil.rmtree(staging_directory, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Could not store {spec.name}. {describe_error(error)} Or set DATA or --root to another directory."
        ) from error


def _find_uninstalled(spec: DatasetSpec, root: Path) -> list[DatasetResource]:
    def is_installed(path: Path) -> bool:
        return any(path.iterdir()) if path.is_dir() else path.exists()

    return [resource for resource in spec.resources if not is_installed(root / spec.directory / resource.target)]


def _fetch_resource(spec: DatasetSpec, resource: DatasetResource, directory: Path, staging_directory: Path) -> None:
    """Install `resource` in `directory` from the first of its remote files that succeeds."""
    reasons = ""
    for remote_file in resource.remote_files:
        fetch = _fetch_archive_member if remote_file.member_paths else _fetch_text_file
        download_directory = staging_directory / compute_digest(remote_file.url).hex()
        try:
            fetch(remote_file, (directory / resource.target).resolve(), download_directory)
        except DownloadError as error:
            reasons += f"\n  {remote_file.url}: {' '.join(str(error).split())[:MAX_REASON_LENGTH]}"
        else:
            return
    has_partial_data = any(path.is_file() and path.stat().st_size for path in staging_directory.rglob("*"))
    if not has_partial_data:
        shutil.rmtree(staging_directory, ignore_errors=True)
    note = f"The partial download is kept in {staging_directory}. " if has_partial_data else ""
    raise UserError(
        f"Could not fetch part of {spec.name}:{reasons}\n{note}Repeat the command, set DATA or --root to the "
        f"dataset's location, or install manually:\n  {format_instructions(resource, directory)}"
    )


def _fetch_text_file(remote_file: RemoteFile, target: Path, download_directory: Path) -> None:
    path = download_file(remote_file, download_directory)
    content = path.read_bytes()
    path.unlink()
    if not content.strip() or content.lstrip().startswith(b"<"):
        raise DownloadError("the server sent a web page or an empty response instead of the file")
    if target.suffix == ".json":
        try:
            json.loads(content)
        except ValueError as error:
            raise DownloadError(f"it is not valid JSON ({error})") from error
    write_bytes(target, content)  # Not renamed, since only its owner may read the downloaded file.


def _fetch_archive_member(remote_file: RemoteFile, target: Path, download_directory: Path) -> None:
    *nested_archives, member_path = remote_file.member_paths
    extracted_directory = download_directory / "unpacked"
    if not extracted_directory.is_dir():
        archive = download_file(remote_file, download_directory)
        try:
            extract_archive(archive, extracted_directory, nested_archives)
        except DownloadError:
            if not remote_file.checksum:
                archive.unlink()  # An archive corrupted in transit would otherwise fail on every retry.
            raise
        archive.unlink()
    member = extracted_directory / member_path
    if not member.exists():
        raise DownloadError(
            f"it has no {member_path}. Inspect {extracted_directory}, or delete that to download it again"
        )
    move_atomically(member, target)
