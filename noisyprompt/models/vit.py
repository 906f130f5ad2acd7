"""CLIP's vision transformer, with support for deep prompts."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from noisyprompt.models.block import Block
from noisyprompt.models.intermediate_layers import pool_positions, select_layers
from noisyprompt.models.layers import LayerNorm, Linear
from noisyprompt.models.weights import Weights


def extract_patches(images: Tensor, patch_size: int) -> Tensor:
    """Return the flattened patches [batch, patch, 3 * patch_size**2] of `images` [batch, 3, size, size]."""
    patches = images.unfold(2, patch_size, patch_size).unfold(3, patch_size, patch_size)
    return patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)


def run_blocks(
    blocks: Sequence[Block],
    tokens: Tensor,
    *,
    all_tokens: bool = False,
    deep_prompts: Sequence[Tensor] = (),
    intermediates: dict[str, Tensor] | None = None,
) -> Tensor:
    """Pass `tokens` [batch, token, width] through `blocks`. Return only the class token, unless `all_tokens`.

    Before each layer from the second on, one of `deep_prompts` [token, width] overwrites the last tokens. The pooled
    intermediate layers are added to `intermediates`.
    """
    feature_names = select_layers(len(blocks))
    for number, block in enumerate(blocks, 1):
        if 2 <= number < 2 + len(deep_prompts):
            prompt = deep_prompts[number - 2]
            tokens = torch.cat([tokens[:, : -len(prompt)], prompt.expand(tokens.shape[0], -1, -1)], 1)
        tokens = block(tokens, output_indices=slice(1) if number == len(blocks) and not all_tokens else None)
        if intermediates is not None and number in feature_names:
            intermediates[feature_names[number]] = pool_positions(tokens, -1)
    return tokens


class VisionTransformer:
    """The frozen image tower of a CLIP ViT, which passes gradients to its prompts."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        tensors = weights.select_prefix("visual.")
        self.width, _, self.patch_size, _ = tensors["conv1.weight"].shape
        self.patch_embedding = Linear(tensors["conv1.weight"].flatten(1).to(device, dtype))
        positional_embedding = tensors["positional_embedding"].to(device, torch.float32)
        self.class_token = tensors["class_embedding"].to(device, torch.float32) + positional_embedding[0]
        self.positional_embedding = positional_embedding[1:]
        self.input_norm, self.final_norm = LayerNorm(tensors, "ln_pre", device), LayerNorm(tensors, "ln_post", device)
        layers = weights.list_layers("visual.transformer.resblocks")
        self.blocks = [Block(layer, weights.quick_gelu, device, dtype) for layer in layers]
        self.projection = tensors["proj"].to(device, torch.float32)

    @staticmethod
    def get_resolution(weights: Weights) -> int:
        """Return the input size in pixels that `weights` were trained for."""
        grid_size = math.isqrt(len(weights.tensors["visual.positional_embedding"]) - 1)
        return grid_size * weights.tensors["visual.conv1.weight"].shape[-1]

    def __call__(
        self,
        images: Tensor,
        *,
        patches: bool = False,
        prompts: Sequence[Tensor] = (),
        intermediates: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """Encode `images` [batch, 3, size, size] to [batch, dim], or with `patches` to [batch, 1 + patch, dim].

        The first of `prompts` [token, width] is appended to the input, and each of the others overwrites it in the
        next layer. The pooled intermediate layers are added to `intermediates`.
        """
        patch_tokens = self.patch_embedding(extract_patches(images, self.patch_size)) + self.positional_embedding
        batch_size = images.shape[0]  # `len` would fix the batch size of an exported model.
        prompt_tokens = [prompt.expand(batch_size, -1, -1) for prompt in prompts[:1]]
        tokens = torch.cat([self.class_token.expand(batch_size, 1, -1), patch_tokens, *prompt_tokens], 1)
        tokens = self.input_norm(tokens)
        tokens = run_blocks(
            self.blocks, tokens, all_tokens=patches, deep_prompts=prompts[1:], intermediates=intermediates
        )
        return self.final_norm(tokens if patches else tokens[:, 0]) @ self.projection
