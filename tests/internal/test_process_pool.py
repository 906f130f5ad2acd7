"""The process pool: GPU assignment, dead workers, interrupts and orphans."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from noisyprompt._internal.process_pool import UnusableGpuError, WorkerExit, map_in_processes
from tests.support.files import CHECKOUT

# Handles SIGINT as `noisyprompt sweep` does, and starts two workers that block.
PARENT_PROGRAM = """
import os, signal
from noisyprompt._internal.process_pool import map_in_processes
from tests.internal.test_process_pool import announce_and_block

signal.signal(signal.SIGINT, lambda *_: os._exit(130))
list(map_in_processes(announce_and_block, [0, 1], [None, None]))
"""


def run_fake_task(directory: Path):
    """Act as the name of `directory` says, and return the worker's GPU and process id."""
    gpu = os.environ["CUDA_VISIBLE_DEVICES"]
    if gpu == "unusable":
        raise UnusableGpuError("No kernels.")
    is_first_attempt = not directory.exists()
    directory.mkdir(exist_ok=True)
    if directory.name == "always dies" or (directory.name == "dies once" and is_first_attempt):
        os.kill(os.getpid(), signal.SIGKILL)
    if directory.name == "exits":
        os._exit(3)
    if directory.name == "raises":
        raise KeyError(directory.name)
    if directory.name == "blocks":
        time.sleep(600)
    return gpu, os.getpid()


def announce_and_block(_item):
    print("started", flush=True)
    time.sleep(600)


def test_map_in_processes_reuses_one_worker_for_each_gpu(tmp_path):
    results = dict(map_in_processes(run_fake_task, [tmp_path / name for name in "abcde"], ["4", "7"]))
    assert sorted(results) == [0, 1, 2, 3, 4]
    assert [results[0][0], results[1][0]] == ["4", "7"]
    assert len(set(results.values())) == len({process_id for _, process_id in results.values()}) == 2


@pytest.mark.slow
def test_map_in_processes_replaces_dead_workers(tmp_path, capsys):
    directories = [tmp_path / name for name in ("dies once", "always dies", "exits", "a", "b")]
    results = dict(map_in_processes(run_fake_task, directories, ["0", "1"], max_attempts=2))
    assert len(results) == 5
    exits = {index: str(result) for index, result in results.items() if isinstance(result, WorkerExit)}
    assert exits == {1: "on signal 9", 2: "with status 3"}
    assert capsys.readouterr().err.count("died. Its task is retried.") == 3


def test_map_in_processes_kills_workers_on_interrupt(tmp_path):
    earlier_children = set(multiprocessing.active_children())
    results = map_in_processes(run_fake_task, [tmp_path / "blocks", tmp_path / "a"], ["0", "1"])
    assert next(results)[0] == 1
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    assert set(multiprocessing.active_children()) <= earlier_children


def test_map_in_processes_propagates_task_error_and_kills_workers(tmp_path):
    earlier_children = set(multiprocessing.active_children())
    with pytest.raises(KeyError, match="raises"):
        list(map_in_processes(run_fake_task, [tmp_path / "blocks", tmp_path / "raises"], ["0", "1"]))
    assert set(multiprocessing.active_children()) <= earlier_children


def test_map_in_processes_excludes_unusable_gpus(tmp_path, capsys):
    directories = [tmp_path / name for name in "abc"]
    with pytest.raises(UnusableGpuError, match="No kernels"):
        list(map_in_processes(run_fake_task, directories, ["unusable", "unusable"]))
    assert not list(tmp_path.iterdir())
    results = map_in_processes(run_fake_task, directories, ["unusable", "1"])
    assert [gpu for _, (gpu, _) in results] == ["1"] * 3
    assert "GPU unusable is excluded. No kernels." in capsys.readouterr().err


@pytest.mark.parametrize("is_interrupt", [True, False], ids=["SIGINT to the group", "SIGKILL to the parent"])
def test_workers_exit_silently_with_parent(is_interrupt):
    command = [sys.executable, "-c", PARENT_PROGRAM]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=CHECKOUT, text=True, start_new_session=True, **pipes) as parent:
        assert parent.stdout.read(2 * len("started\n")).count("started") == 2
        if is_interrupt:
            os.killpg(parent.pid, signal.SIGINT)
        else:
            parent.kill()
        # The workers inherit the pipes, so this returns only when they have exited too.
        assert parent.communicate(timeout=60) == ("", "")
    assert parent.returncode == (130 if is_interrupt else -signal.SIGKILL)
