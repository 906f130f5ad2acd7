"""A corrupt checkpoint gives the same content, or an error that names the file."""

import random

import pytest
import torch

from noisyprompt._internal.checkpoint_reader import flatten_tensors, read_checkpoint
from noisyprompt._internal.errors import UserError


@pytest.mark.parametrize("padding_length", [0, 300_000], ids=["small", "longer than a read buffer"])
def test_read_checkpoint_never_returns_changed_values_after_bit_flip(padding_length, tmp_path):
    context = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))
    torch.save({"ctx": context[1:], "epoch": 50, "note": " " * padding_length}, path := tmp_path / "model.pth.tar-50")
    original, generator, error_count = path.read_bytes(), random.Random(0), 0
    for offset in [*range(300), *range(-1500, 0, 3)]:
        corrupt = bytearray(original)
        corrupt[offset] ^= 1 << generator.randrange(8)
        path.write_bytes(corrupt)
        try:
            content = read_checkpoint(path)
        except UserError as error:
            assert str(path) in str(error)
            error_count += 1
        else:
            assert torch.equal(content["ctx"], context[1:])
            assert content["epoch"] == 50
    assert error_count > 200


def test_flatten_tensors_handles_reference_cycle(tmp_path):
    content = {"module.ctx": torch.ones(2), "deep": {"prompts": torch.ones(1)}}
    content["deep"]["owner"] = content
    torch.save(content, tmp_path / "cycle.pt")
    assert list(flatten_tensors(read_checkpoint(tmp_path / "cycle.pt"))) == ["ctx", "deep.prompts"]
