"""Decoding in threads."""

import numpy as np
import pytest
import torch

from noisyprompt.encoders.decoding import decode_batches


@pytest.mark.parametrize("thread_count", [1, 3, 16])
def test_decode_batches_keeps_order(thread_count, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    batches = [list(range(start, start + size)) for start, size in ((0, 8), (8, 1), (9, 7), (16, 40))]
    decoded = decode_batches(batches, lambda value: np.full((2, 2, 3), value, np.uint8))
    assert [batch[:, 0, 0, 0].tolist() for batch in decoded] == batches
