"""Locks on a file system with `flock`, and on one without, as Lustre can be."""

import errno
import fcntl
import socket
import threading

import pytest

from noisyprompt import UserError
from noisyprompt._internal import locks
from noisyprompt.runs.run_directory import lock_run_directory


@pytest.fixture(autouse=True)
def _short_timeouts(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    monkeypatch.setattr(locks, "SILENT_WAIT_SECONDS", 0.05)


@pytest.fixture
def without_flock(monkeypatch):
    def raise_unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)


def test_long_wait_is_announced_and_ends_with_release(tmp_path, capsys):
    def wait_for_lock():
        with locks.acquire_lock(tmp_path / "lock", "fetching dtd"):
            pass

    with locks.acquire_lock(tmp_path / "lock", ""):
        with pytest.raises(TimeoutError):
            locks.acquire_lock(tmp_path / "lock", "fetching dtd", timeout=0.1)
        assert "Waiting for another process that is fetching dtd" in capsys.readouterr().err
        (thread := threading.Thread(target=wait_for_lock)).start()
        thread.join(0.2)
        assert thread.is_alive()
    thread.join(10)
    assert not thread.is_alive()


def test_live_run_keeps_its_directory_without_flock(without_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)  # A busy machine must not miss the heartbeats.
    with lock_run_directory(tmp_path), pytest.raises(UserError, match="Another process is running"):
        lock_run_directory(tmp_path)
    lock_run_directory(tmp_path).close()


def test_lock_is_recovered_after_kill_on_another_node(without_flock, tmp_path, capsys):
    marker_path = tmp_path / ".lock.lease"
    with lock_run_directory(tmp_path):
        marker = marker_path.read_text()
    assert socket.gethostname() in marker
    marker_path.write_text(marker.replace(socket.gethostname(), "other-node"))
    (tmp_path / ".lock").write_text("1\nother-node\n")  # What a killed 0.3.0 left.
    lock_run_directory(tmp_path).close()
    assert "If it was killed" in capsys.readouterr().err
