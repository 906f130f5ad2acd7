"""The frozen layers with oneDNN's private operators, and on CPUs where those fail."""

import os

import pytest
import torch
import torch.nn.functional as F

from noisyprompt.models import layers
from tests.support.processes import run_python


@pytest.fixture
def reset_onednn_self_test():
    layers._is_onednn_usable.cache_clear()
    yield
    layers._is_onednn_usable.cache_clear()


def assert_layers_match_torch(dtype, tolerance):
    generator = torch.Generator().manual_seed(0)

    def sample_tensor(*shape):
        return torch.randn(*shape, generator=generator).to(dtype)

    def assert_close(actual, expected):
        assert (actual.float() - expected).abs().max() <= tolerance * expected.abs().max()

    weight, bias, inputs = sample_tensor(24, 16), sample_tensor(24), sample_tensor(5, 16).requires_grad_()
    output = layers.Linear(weight, bias)(inputs)
    assert_close(output, F.linear(inputs.float(), weight.float(), bias.float()))
    output.sum().backward()
    assert_close(inputs.grad, weight.float().sum(0).expand(5, -1))

    norm = {name: sample_tensor(8) for name in ("weight", "bias", "running_mean")}
    norm["running_var"] = sample_tensor(8).abs() + 1
    tensors = {"conv.weight": sample_tensor(8, 8, 3, 3)} | {f"norm.{name}": tensor for name, tensor in norm.items()}
    feature_maps = sample_tensor(2, 8, 6, 6).to(memory_format=torch.channels_last)
    expected = F.conv2d(feature_maps.float(), tensors["conv.weight"].float(), padding=1)
    expected = F.batch_norm(expected, **{name: tensor.float() for name, tensor in norm.items()})
    convolution = layers.Convolution(tensors, "conv", "norm", torch.device("cpu"), dtype, 1)
    assert_close(convolution(feature_maps, relu=False), expected)
    assert_close(convolution(feature_maps, residual=feature_maps.clone()), (expected + feature_maps).relu())


@pytest.mark.parametrize("failure", ["missing", "raises", "wrong result"])
@pytest.mark.parametrize("operator", ["_linear_pointwise", "_reorder_convolution_weight", "_convolution_pointwise"])
def test_layers_fall_back_to_public_operators(monkeypatch, reset_onednn_self_test, operator, failure):
    def run_broken_operator(*arguments):
        if failure == "wrong result":
            return torch.zeros_like(arguments[0])
        raise (AttributeError if failure == "missing" else RuntimeError)(operator)

    monkeypatch.setattr(torch.ops.mkldnn, operator, run_broken_operator, raising=False)
    assert_layers_match_torch(torch.float32, 1e-5)


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="oneDNN is used on x86 only")
def test_onednn_self_test_passes_without_changing_random_state(reset_onednn_self_test):
    state = torch.get_rng_state()
    assert layers.Linear(torch.ones(4, 4)).is_packed
    assert torch.equal(state, torch.get_rng_state())
    assert_layers_match_torch(torch.float32, 1e-5)


@pytest.mark.slow
def test_bf16_layers_work_with_onednn_limited_to_avx2():
    script = """
import torch
from noisyprompt.models.layers import Linear
from noisyprompt._internal.devices import has_fast_bfloat16
torch.cpu._is_avx512_bf16_supported = lambda: True
ones = torch.ones(8, 8, dtype=torch.bfloat16)
print(has_fast_bfloat16(torch.device("cpu")), Linear(ones)(ones).unique().tolist())
"""
    assert run_python("-c", script, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}).stdout == "False [8.0]\n"
    assert_layers_match_torch(torch.bfloat16, 0.02)
