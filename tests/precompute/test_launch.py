"""Assigning partitions to worker processes."""

import os

import pytest
import torch

from noisyprompt import UserError
from noisyprompt.precompute import launch
from tests.support.fork_workers import use_forked_workers


@pytest.fixture(autouse=True)
def _forked_workers(monkeypatch):
    use_forked_workers(monkeypatch)
    monkeypatch.setattr(torch, "set_num_threads", lambda thread_count: None)


def test_encode_locally_assigns_gpus_round_robin(monkeypatch):
    monkeypatch.setattr(launch, "_encode_or_describe_error", lambda item: (item, os.environ["CUDA_VISIBLE_DEVICES"]))
    assert launch.encode_locally([0, 1, 2], ["4", "7"]) == [(0, "4"), (1, "7"), (2, "4")]


def test_encode_locally_reports_dead_worker(monkeypatch):
    monkeypatch.setattr(launch, "_encode_or_describe_error", lambda item: os._exit(3))
    with pytest.raises(UserError, match=r"A worker died with status 3\. .* lower --workers"):
        launch.encode_locally([0, 1], [])


def test_encode_locally_reports_repeated_error_once(monkeypatch):
    monkeypatch.setattr(launch, "_encode_or_describe_error", lambda item: "No space left.")
    with pytest.raises(UserError, match=r"^No space left\.$"):
        launch.encode_locally([0, 1], [])
