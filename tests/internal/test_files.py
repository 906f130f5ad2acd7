"""Atomic writes of files and directories."""

import errno
import os

import pytest

from noisyprompt._internal.files import TEMPORARY_SUFFIX, move_atomically, write_atomically


def write_directory(path):
    path.mkdir()
    (path / "new.txt").write_text("new")


@pytest.mark.parametrize("exists_empty", [False, True])
def test_write_atomically_publishes_directory_on_exit(exists_empty, tmp_path):
    path = tmp_path / "parent/output"
    if exists_empty:
        path.mkdir(parents=True)
    with write_atomically(path) as temporary_path:
        write_directory(temporary_path)
        assert not (path / "new.txt").exists()
    assert (os.listdir(path.parent), os.listdir(path)) == (["output"], ["new.txt"])


@pytest.mark.parametrize("write", [write_directory, lambda path: path.write_text("new")], ids=["directory", "file"])
def test_write_atomically_keeps_old_content_after_interrupt(write, tmp_path):
    (path := tmp_path / "output").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        write(temporary_path)
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), path.read_text()) == (["output"], "old")


def test_write_atomically_with_lock_deletes_stale_temporary_directory(tmp_path):
    (tmp_path / f".output{TEMPORARY_SUFFIX}/stale").mkdir(parents=True)
    with write_atomically(tmp_path / "output", locked=True) as temporary_path:
        write_directory(temporary_path)
    assert (os.listdir(tmp_path), os.listdir(tmp_path / "output")) == (["output"], ["new.txt"])


def test_write_atomically_names_destination_in_write_errors_only(tmp_path):
    path, missing_input = tmp_path / "output", tmp_path / "input"
    with pytest.raises(OSError) as write_error, write_atomically(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(OSError) as read_error, write_atomically(path):
        missing_input.read_bytes()
    assert (write_error.value.filename, read_error.value.filename) == (str(path), str(missing_input))


def test_move_atomically_never_replaces_nonempty_directory(tmp_path):
    (tmp_path / "source").mkdir()
    write_directory(tmp_path / "destination")
    with pytest.raises(OSError):
        move_atomically(tmp_path / "source", tmp_path / "destination")
    assert os.listdir(tmp_path / "destination") == ["new.txt"]
