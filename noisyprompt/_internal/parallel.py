"""The thread pools, for work that releases the interpreter lock: hashing, decoding and HTTP requests."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import batched

# Python delays a SIGINT that arrives just before a blocking wait until the wait ends, so waits have this timeout.
POLL_INTERVAL_SECONDS = 0.5


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], items_per_task: int
) -> Iterator[Result]:
    """Yield `function` of each of `items`, in order, with one thread for each core.

    Each task handles `items_per_task` items, which amortizes the cost of scheduling it.
    """
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        for results in pool.map(lambda task: list(map(function, task)), batched(items, items_per_task)):
            yield from results


def map_batches_in_threads[Item, Result](
    function: Callable[[Item], Result], batches: Iterable[Sequence[Item]], thread_count: int, prefetch_count: int
) -> Iterator[list[Result]]:
    """Yield, for each of `batches` in order, `function` of its items, computed by `thread_count` threads.

    While the caller uses one result, the threads work on the next `prefetch_count` batches.
    """

    def submit_batch(batch: Sequence[Item]) -> list[Future[list[Result]]]:
        # One task for each thread, since scheduling a task takes as long as decoding a small image.
        tasks = batched(batch, math.ceil(len(batch) / thread_count))
        pool = _get_shared_pool(os.getpid(), thread_count)
        return [pool.submit(lambda task: list(map(function, task)), task) for task in tasks]

    def collect_results(futures: list[Future[list[Result]]]) -> list[Result]:
        return [result for future in futures for result in future.result()]

    pending: deque[list[Future[list[Result]]]] = deque()
    for batch in batches:
        pending.append(submit_batch(batch))
        if len(pending) > prefetch_count:
            yield collect_results(pending.popleft())
    yield from map(collect_results, pending)


@cache
def _get_shared_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    # Threads do not survive a fork, so `process_id` is part of the cache key.
    return ThreadPoolExecutor(thread_count)


def map_unordered_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> Generator[Result]:
    """Yield `function` of each of `items` in order of completion, computed by `thread_count` threads.

    Closing the generator cancels the calls that have not started. Neither closing nor exiting waits for running calls.
    """
    # Unlike `ThreadPoolExecutor`, `ThreadPool` uses daemon threads. The import is local to keep start-up short.
    import multiprocessing.pool

    with multiprocessing.pool.ThreadPool(thread_count) as pool:
        results, remaining_count = pool.imap_unordered(function, items), len(items)
        while remaining_count:
            try:
                result = results.next(POLL_INTERVAL_SECONDS)
            except multiprocessing.TimeoutError:
                continue
            remaining_count -= 1
            yield result
