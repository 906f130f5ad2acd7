"""The cache's permissions, and what commands do if it cannot be written, cleared or locked."""

import errno
import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from noisyprompt._internal import cache_directory, file_metadata_cache, hashing
from tests.support.runs import train_tiny_run


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_new_cache_is_private(cache_root):
    cache_directory.write_cache_file(cache_root / "features/store/a.safetensors", b"")
    file_metadata_cache.put_entries({b"key": b"thumbnail"})
    assert {get_mode(path) for path in (cache_root, *cache_root.rglob("*"))} == {0o700, 0o600}


def test_thumbnails_stay_private_in_readable_cache(cache_root, monkeypatch):
    cache_root.mkdir(0o755)
    file_metadata_cache.put_entries({b"key": b"thumbnail"})
    path = cache_root / "known-files.sqlite"
    assert get_mode(path) == 0o600
    path.chmod(0o644)  # As 0.3.0 left it.
    assert file_metadata_cache.get_entries([b"key"]) == {b"key": b"thumbnail"}
    assert get_mode(path) == 0o600
    monkeypatch.setattr(os, "getuid", lambda: path.stat().st_uid + 1)
    assert file_metadata_cache.get_entries([b"key"]) == {}
    assert file_metadata_cache.get_database_path() != path


@pytest.mark.parametrize("error_number", [errno.EACCES, errno.ENOSPC])
def test_unwritable_cache_stops_only_encode(error_number, color_dataset, weight_files, tmp_path, run_cli, monkeypatch):
    def raise_error(path):
        raise OSError(error_number, os.strerror(error_number))

    run = train_tiny_run("ZeroshotCLIP", color_dataset, weight_files["vit"], tmp_path / "run")
    expected_output = run_cli("predict", run.output_dir, color_dataset / "test")
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache_directory, "write_atomically", raise_error)
    for source in run.backbone.sources.values():
        source.stores.clear()
    message = run_cli("encode", color_dataset, "--backbone", weight_files["vit"], fails=True)
    assert f"Cannot write to {tmp_path / 'cache'}" in message
    assert os.strerror(error_number) in message
    warnings = []
    monkeypatch.setattr(cache_directory, "print_warning", warnings.append)
    assert run_cli("predict", run.output_dir, color_dataset / "test") == expected_output
    assert len(warnings) == 1
    for source in run.backbone.sources.values():
        source.stores.clear()


def test_cache_clear_deletes_slurm_logs_and_reports_failure(cache_root, run_cli, monkeypatch):
    def raise_permission_error(path, missing_ok=False):
        raise PermissionError(errno.EACCES, "Permission denied")

    for name in ("features/store/a.safetensors", "slurm/7_log.out"):
        cache_directory.write_cache_file(cache_root / name, b"content")
    file_metadata_cache.put_entries({b"key": b"thumbnail"})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", raise_permission_error)
        message = run_cli("cache", "clear", fails=True)
    assert "a.safetensors" in message
    assert "known-files.sqlite" in message
    run_cli("cache", "clear")
    assert not [path for path in cache_root.rglob("*") if path.is_file()]


def test_locked_database_is_reported_and_awaited_once(cache_root, monkeypatch, capsys):
    monkeypatch.setattr(file_metadata_cache, "BUSY_TIMEOUT_SECONDS", 0.01)
    file_metadata_cache.put_entries({b"key": b"value"})
    with closing(sqlite3.connect(file_metadata_cache.get_database_path())) as database:
        database.execute("BEGIN EXCLUSIVE")
        assert file_metadata_cache.get_entries([b"key"]) == {}
        monkeypatch.delattr(sqlite3, "connect")
        file_metadata_cache.put_entries({b"key": b"value"})
    assert capsys.readouterr().err.count("Another process has locked") == 1


def test_file_is_always_hashed_without_change_time(cache_root, tmp_path, monkeypatch):
    (path := tmp_path / "image").write_bytes(b"old")
    status = path.stat()
    monkeypatch.setattr(hashing, "MIN_FILE_AGE_NANOSECONDS", -1)
    monkeypatch.setattr(hashing, "HAS_CHANGE_TIME", False)
    hashing.compute_image_digests([str(path)])
    path.write_bytes(b"new")
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda *_, **__: status)  # On Windows, a program can restore all of it.
        assert hashing.compute_image_digests([str(path)]) == [hashing.compute_content_digest(b"new")]
