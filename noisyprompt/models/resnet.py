"""CLIP's ResNet for inference, in channels-last layout and with batch norm folded into the convolutions."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.models.attention import compute_attention
from noisyprompt.models.intermediate_layers import pool_positions, select_stages
from noisyprompt.models.layers import Convolution
from noisyprompt.models.weights import HEAD_DIM, Weights

OUTPUT_STRIDE = 32


class _Bottleneck:
    def __init__(
        self, tensors: Mapping[str, Tensor], downsamples: bool, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.downsamples = downsamples
        self.conv1, self.conv2, self.conv3 = (
            Convolution(tensors, f"conv{number}", f"bn{number}", device, dtype, 1) for number in (1, 2, 3)
        )
        self.shortcut = None
        if "downsample.0.weight" in tensors:
            self.shortcut = Convolution(tensors, "downsample.0", "downsample.1", device, dtype, 1)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.conv1.weight.dtype)
        branch = self.conv2(self.conv1(inputs))
        if self.downsamples:
            branch, inputs = F.avg_pool2d(branch, 2), F.avg_pool2d(inputs, 2)
        return self.conv3(branch, residual=self.shortcut(inputs, relu=False) if self.shortcut else inputs)


class ResNet:
    """CLIP's modified ResNet, which ends in attention pooling."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        tensors = weights.select_prefix("visual.")
        self.dtype = dtype
        # The stem and the first stage cause most of bf16's error: a tenth of the feature's norm on satellite images.
        early_dtype = torch.float32 if dtype == torch.bfloat16 else dtype
        self.stem = [
            Convolution(tensors, f"conv{number}", f"bn{number}", device, early_dtype, stride)
            for number, stride in ((1, 2), (2, 1), (3, 1))
        ]
        self.stages = [
            [
                _Bottleneck(layer, stage > 1 and index == 0, device, dtype if stage > 1 else early_dtype)
                for index, layer in enumerate(weights.list_layers(f"visual.layer{stage}"))
            ]
            for stage in (1, 2, 3, 4)
        ]
        pooling = weights.select_prefix("visual.attnpool.")
        self.positional_embedding = pooling["positional_embedding"].to(device, torch.float32)
        # Each projection is (weight, bias).
        self.query_projection, self.key_projection, self.value_projection, self.output_projection = (
            (pooling[f"{name}_proj.weight"].to(device, dtype), pooling[f"{name}_proj.bias"].to(device, dtype))
            for name in "qkvc"
        )

    @staticmethod
    def get_resolution(weights: Weights) -> int:
        """Return the input size in pixels that `weights` were trained for."""
        return OUTPUT_STRIDE * math.isqrt(len(weights.tensors["visual.attnpool.positional_embedding"]) - 1)

    def __call__(
        self, images: Tensor, *, patches: bool = False, intermediates: dict[str, Tensor] | None = None
    ) -> Tensor:
        """Encode `images` [batch, 3, size, size] to [batch, dim], or with `patches` to [batch, 1 + patch, dim].

        The pooled intermediate stages are added to `intermediates`.
        """
        feature_maps = images.to(self.stem[0].weight.dtype, memory_format=torch.channels_last)
        for convolution in self.stem:
            feature_maps = convolution(feature_maps)
        feature_maps = F.avg_pool2d(feature_maps, 2)
        feature_names = select_stages(len(self.stages))
        for number, stage in enumerate(self.stages, 1):
            for bottleneck in stage:
                feature_maps = bottleneck(feature_maps)
            if intermediates is not None and number in feature_names:
                intermediates[feature_names[number]] = pool_positions(feature_maps, 1)
        patch_tokens = feature_maps.flatten(2).transpose(1, 2).float()
        tokens = torch.cat([patch_tokens.mean(1, keepdim=True), patch_tokens], 1) + self.positional_embedding
        tokens = tokens.to(self.dtype)
        attended = self._attend_from_all_tokens(tokens) if patches else self._attend_from_first_token(tokens)
        return F.linear(attended, *self.output_projection).float()

    def _attend_from_all_tokens(self, tokens: Tensor) -> Tensor:
        projections = self.query_projection, self.key_projection, self.value_projection
        return compute_attention(torch.cat([F.linear(tokens, *projection) for projection in projections], -1))

    def _attend_from_first_token(self, tokens: Tensor) -> Tensor:
        """With one query, applying the key projection to the query is far cheaper than applying it to every token."""
        (key_weight, _), (value_weight, value_bias) = self.key_projection, self.value_projection
        head_shape = -1, HEAD_DIM, tokens.shape[-1]
        query = F.linear(tokens[:, 0], *self.query_projection).unflatten(-1, (-1, HEAD_DIM))
        # The key bias adds a constant to every score of a head, which the softmax cancels.
        projected_query = torch.einsum("bhd,hdw->bhw", query, key_weight.view(head_shape))
        attention_weights = (projected_query.float() @ tokens.float().mT / math.sqrt(HEAD_DIM)).softmax(-1)
        pooled = (attention_weights @ tokens.float()).to(self.dtype)
        return torch.einsum("bhw,hdw->bhd", pooled, value_weight.view(head_shape)).flatten(1) + value_bias
