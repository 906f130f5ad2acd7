"""The process pool, with each worker bound to one GPU. A worker that dies is replaced, and the others continue."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess

from tqdm import tqdm

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.parallel import POLL_INTERVAL_SECONDS


class UnusableGpuError(UserError):
    """Raised by a task whose worker cannot use its GPU. The pool then gives the task to another worker."""


@dataclass(frozen=True)
class WorkerExit:
    """The outcome of a task whose worker died. `exit_code` is the exit status, or the negated signal number."""

    exit_code: int

    def __str__(self) -> str:
        return f"on signal {-self.exit_code}" if self.exit_code < 0 else f"with status {self.exit_code}"


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], gpus: Sequence[str | None], *, max_attempts: int = 1
) -> Generator[tuple[int, Result | WorkerExit]]:
    """Yield the index and the result of `function` for each of `items`, in order of completion.

    Each entry of `gpus` is one worker's `CUDA_VISIBLE_DEVICES`, or None to inherit it. An item whose worker dies
    `max_attempts` times has a `WorkerExit` as its result. Closing the generator kills the workers, so `function`
    must tolerate a kill at any time.
    """
    _start_resource_tracker()
    pending = deque((index, 1) for index in range(len(items)))  # Each item's index, with the number of its attempt.
    idle = deque(map(_Worker, gpus))
    running: dict[Future[Result], tuple[_Worker, int, int]] = {}
    workers = set(idle)
    try:
        while pending or running:
            while pending and idle:
                worker, (index, attempt) = idle.popleft(), pending.popleft()
                running[worker.submit(function, items[index])] = worker, index, attempt
            for future in wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                worker, index, attempt = running.pop(future)
                try:
                    result = future.result()
                except UnusableGpuError as error:
                    worker.kill()
                    workers.remove(worker)
                    if not workers:
                        raise
                    tqdm.write(f"Warning: GPU {worker.gpu} is excluded. {error}", sys.stderr)
                    pending.appendleft((index, attempt))
                except BrokenExecutor:
                    worker_exit = WorkerExit(worker.kill())
                    idle.append(worker)
                    if attempt < max_attempts:
                        tqdm.write(f"Warning: The worker on GPU {worker.gpu} died. Its task is retried.", sys.stderr)
                        pending.appendleft((index, attempt + 1))
                    else:
                        yield index, worker_exit
                else:
                    idle.append(worker)
                    yield index, result
    finally:
        for worker in workers:
            worker.kill()


class _Worker:
    """One process, started on demand. It has its own executor, since a dead process breaks a whole executor."""

    def __init__(self, gpu: str | None) -> None:
        self.gpu = gpu
        self._executor: ProcessPoolExecutor | None = None
        self._process: BaseProcess | None = None

    def submit[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Future[Result]:
        """Schedule `function(item)`, in a new process if the last one was killed or died while idle."""
        if self._executor is not None:
            try:
                return self._executor.submit(function, item)
            except BrokenExecutor:
                self.kill()
        context = multiprocessing.get_context("spawn")
        self._executor = ProcessPoolExecutor(1, context, _initialize_worker, (self.gpu,))
        # SIGINT goes to the whole process group. Start the worker with SIG_IGN, so that only the parent handles it.
        with _ignore_interrupts():
            future = self._executor.submit(function, item)
            (self._process,) = self._executor._processes.values()  # The executor does not report exit codes.
        return future

    def kill(self) -> int:
        """Kill the process if it is alive, wait for it, and return its exit code (0 if there is no process)."""
        executor, process = self._executor, self._process
        self._executor = self._process = None
        if executor is None or process is None:
            return 0
        process.kill()
        executor.shutdown()
        return process.exitcode or 0


def _initialize_worker(gpu: str | None) -> None:
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    faulthandler.enable()
    tqdm.set_lock(threading.RLock())  # The default lock is a semaphore, which a killed process leaks with a warning.


def _exit_with_parent() -> None:
    """Exit when the parent exits. An orphaned worker would hold GPU memory and locks that the next command needs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _ignore_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only the main thread can set a signal handler.
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _start_resource_tracker() -> None:
    """Start the process that unlinks the executors' semaphores after a kill or `os._exit`, without its leak warning."""
    if os.name != "posix":
        return
    original_filters = os.environ.get("PYTHONWARNINGS")
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    try:
        resource_tracker.ensure_running()
    finally:
        if original_filters is None:
            del os.environ["PYTHONWARNINGS"]
        else:
            os.environ["PYTHONWARNINGS"] = original_filters
