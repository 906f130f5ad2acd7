"""Start pool workers by fork, so that they inherit the test's imports and patches."""

import faulthandler
import multiprocessing


def use_forked_workers(monkeypatch):
    context = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda method: context)
    monkeypatch.setattr(faulthandler, "enable", lambda: None)  # pytest's standard error has no file descriptor.
