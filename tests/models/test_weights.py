"""Reading weights files."""

import torch

from noisyprompt.models.weights import read_tensors
from tests.support.files import CHECKOUT


def test_read_tensors_reads_torchscript_archive():
    # OpenAI's files are such archives. Torch 2.11 traced this one, in which tensor `i` has the values i, i + 1, ...
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.Sequential(torch.nn.BatchNorm2d(2))).half()
    for index, tensor in enumerate(model.state_dict().values()):
        tensor.copy_(index + torch.arange(tensor.numel()).view(tensor.shape))
    torch.testing.assert_close(read_tensors(CHECKOUT / "tests/stored/torchscript.pt"), dict(model.state_dict()))
