"""Frozen layers. On an x86 CPU their weights are prepacked for oneDNN, as `torch.compile` would do.

`F.linear` repacks the weights on every call in bf16, and in fp32 uses MKL, which runs at half speed on AMD processors.
The oneDNN operators are private to torch, so only this module calls them, and it falls back to the public operators
if they fail a self-test.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

BATCH_NORM_EPSILON = 1e-5
# The number of input rows for which oneDNN optimizes a packed matrix.
ROW_COUNT_HINT = 256

_is_onednn_disabled = ContextVar("is_onednn_disabled", default=False)


@contextmanager
def disable_onednn() -> Iterator[None]:
    """Run every layer on torch's public operators, which tracers and FLOP counters support.

    Run a model once in this context before tracing it, because the first call unpacks its weights.
    """
    token = _is_onednn_disabled.set(True)
    try:
        yield
    finally:
        _is_onednn_disabled.reset(token)


def _can_pack(weight: Tensor) -> bool:
    return weight.is_cpu and "AVX" in torch.backends.cpu.get_cpu_capability() and _is_onednn_usable(weight.dtype)


@cache
def _is_onednn_usable(dtype: torch.dtype) -> bool:
    """Compare each private operator with its public version, on small integers, which are exact in every `dtype`."""

    def make_integers(*shape: int) -> Tensor:
        return (torch.arange(math.prod(shape), device="cpu") % 5 - 2).view(shape).to(dtype)

    inputs, matrix, bias = make_integers(2, 4), make_integers(4, 4), make_integers(4)
    feature_maps = make_integers(1, 4, 4, 4).to(memory_format=torch.channels_last)
    kernel = make_integers(4, 4, 3, 3).to(memory_format=torch.channels_last)
    geometry = [1, 1], [1, 1], [1, 1], 1
    convolved = F.conv2d(feature_maps.float(), kernel.float(), bias.float(), padding=1)
    try:
        packed_matrix, packed_kernel = _pack_matrix(matrix), _pack_kernel(kernel, geometry, feature_maps.shape)
        operands = feature_maps, packed_kernel, bias, *geometry
        comparisons = [
            (packed_matrix.to_dense(), matrix),
            (_multiply_packed(inputs, packed_matrix, bias), F.linear(inputs, matrix, bias)),
            # Far from 0, GELU equals ReLU.
            (_multiply_packed(16 * inputs, packed_matrix, None, "none"), F.linear(16 * inputs, matrix).relu()),
            (_convolve_packed(operands, relu=False, residual=None), convolved),
            (_convolve_packed(operands, relu=True, residual=feature_maps.clone()), (convolved + feature_maps).relu()),
        ]
    except AttributeError, RuntimeError, TypeError:
        return False
    return all(torch.equal(actual.float(), expected.float()) for actual, expected in comparisons)


def _pack_matrix(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), ROW_COUNT_HINT)


def _multiply_packed(inputs: Tensor, weight: Tensor, bias: Tensor | None, gelu_approximation: str = "") -> Tensor:
    """Apply a linear layer, and then GELU if `gelu_approximation` is given: "none" or "tanh"."""
    activation = "gelu" if gelu_approximation else "none"
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], gelu_approximation)


def _pack_kernel(weight: Tensor, geometry: tuple[Any, ...], input_shape: torch.Size) -> Tensor:
    """Pack a convolution's `weight`. `geometry` is (padding, stride, dilation, groups)."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, input_shape)


def _convolve_packed(operands: tuple[Any, ...], *, relu: bool, residual: Tensor | None) -> Tensor:
    """Apply a convolution to `operands`: (input, packed weight, bias, *geometry). `residual` is overwritten."""
    onednn = torch.ops.mkldnn
    if residual is None:
        return onednn._convolution_pointwise(*operands, "relu" if relu else "none", [], "")
    return onednn._convolution_pointwise_.binary(residual, *operands, "add", None, "relu" if relu else None, [], None)


class LayerNorm:
    """A layer norm in fp32, from the weight and bias under `name` in `tensors`."""

    def __init__(self, tensors: Mapping[str, Tensor], name: str, device: torch.device, epsilon: float = 1e-5) -> None:
        self.epsilon = epsilon
        self.weight, self.bias = (tensors[f"{name}.{part}"].to(device, torch.float32) for part in ("weight", "bias"))

    def __call__(self, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens, self.weight.shape, self.weight, self.bias, self.epsilon)


class Linear:
    """A linear layer with `weight` [out, in] and `bias` [out], which passes gradients to its input only."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.is_packed = _can_pack(weight)
        self.weight = _pack_matrix(weight) if self.is_packed else weight
        self.bias = bias

    @cached_property
    def dense_weight(self) -> Tensor:
        """The weight as an ordinary strided tensor."""
        return self.weight.to_dense() if self.is_packed else self.weight

    @cached_property
    def transposed(self) -> Linear:
        """The layer that computes the backward pass."""
        return Linear(self.weight.to_dense().T)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype).contiguous()
        if not self.is_packed or _is_onednn_disabled.get():
            return F.linear(inputs, self.dense_weight, self.bias)
        if inputs.requires_grad and torch.is_grad_enabled():
            return _PackedLinear.apply(inputs, self)
        return _multiply_packed(inputs, self.weight, self.bias)

    def forward_with_gelu(self, inputs: Tensor, approximate: str = "none") -> Tensor:
        """Return `F.gelu(self(inputs), approximate)`, fused into one pass over memory where oneDNN can."""
        if not self.is_packed or _is_onednn_disabled.get() or (inputs.requires_grad and torch.is_grad_enabled()):
            return F.gelu(self(inputs), approximate=approximate)
        return _multiply_packed(inputs.to(self.weight.dtype).contiguous(), self.weight, self.bias, approximate)


class _PackedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: Linear) -> Tensor:
        ctx.layer = layer
        return layer(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradient), None


class Convolution:
    """The convolution `conv_name` in `tensors`, with the batch norm `norm_name` folded in. For inference only."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        conv_name: str,
        norm_name: str,
        device: torch.device,
        dtype: torch.dtype,
        stride: int,
    ) -> None:
        norm_weight, norm_bias, mean, variance = (
            tensors[f"{norm_name}.{part}"].float() for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = norm_weight / (variance + BATCH_NORM_EPSILON).sqrt()
        weight = tensors[f"{conv_name}.weight"].float() * scale.view(-1, 1, 1, 1)
        self.weight = weight.to(device, dtype, memory_format=torch.channels_last)
        self.bias = (norm_bias - mean * scale).to(device, dtype)
        self.padding, self.stride = [weight.shape[-1] // 2] * 2, [stride] * 2
        # By input shape, on which oneDNN's layout depends.
        self.packed_weights: dict[torch.Size, Tensor] | None = {} if _can_pack(self.weight) else None

    def __call__(self, inputs: Tensor, *, relu: bool = True, residual: Tensor | None = None) -> Tensor:
        """Return `relu(convolution(inputs) + residual)` for channels-last `inputs`. May overwrite `residual`."""
        if self.packed_weights is None or _is_onednn_disabled.get():
            output = F.conv2d(inputs, self.weight, self.bias, self.stride, self.padding)
            output = output if residual is None else output.add_(residual)
            return output.relu_() if relu else output
        geometry = self.padding, self.stride, [1, 1], 1
        if inputs.shape not in self.packed_weights:
            self.packed_weights[inputs.shape] = _pack_kernel(self.weight, geometry, inputs.shape)
        operands = inputs, self.packed_weights[inputs.shape], self.bias, *geometry
        return _convolve_packed(operands, relu=relu, residual=residual)
