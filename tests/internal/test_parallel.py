"""The thread pools."""

import threading
from contextlib import closing

import pytest

from noisyprompt._internal.parallel import map_in_threads, map_unordered_in_threads


def test_map_in_threads_keeps_order():
    assert list(map_in_threads(str, range(100), items_per_task=7)) == [str(number) for number in range(100)]


def test_map_unordered_in_threads_closes_without_waiting_for_running_call():
    release, finished = threading.Event(), threading.Event()

    def handle_item(item):
        if item == "blocking":
            release.wait(30)
            finished.set()
        return item

    with closing(map_unordered_in_threads(handle_item, ["blocking", "immediate"], thread_count=2)) as results:
        assert next(results) == "immediate"
    assert not finished.is_set()
    release.set()


def test_map_unordered_in_threads_propagates_exception():
    with pytest.raises(ValueError, match="invalid literal"):
        list(map_unordered_in_threads(int, ["1", "x"], thread_count=2))
