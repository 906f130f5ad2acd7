"""DINOv2 (Oquab et al., 2024) on CLIP's transformer block, from timm's weights. For inference only."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.models.block import Block
from noisyprompt.models.layers import LayerNorm, Linear
from noisyprompt.models.vit import extract_patches, run_blocks
from noisyprompt.models.weights import Weights

# DINOv2 was trained at this size, and only briefly at the 518 pixels that its weights are published for.
RESOLUTION = 224
NORM_EPSILON = 1e-6


def _convert_to_clip_block(layer: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give the tensors of `layer` CLIP's names, and fold each LayerScale into the linear layer before it."""
    tensors: dict[str, Tensor] = {}
    for part in ("weight", "bias"):
        scale_shape = (-1, 1) if part == "weight" else (-1,)
        tensors |= {
            f"ln_1.{part}": layer[f"norm1.{part}"],
            f"attn.in_proj_{part}": layer[f"attn.qkv.{part}"],
            f"attn.out_proj.{part}": layer[f"attn.proj.{part}"] * layer["ls1.gamma"].view(scale_shape),
            f"ln_2.{part}": layer[f"norm2.{part}"],
            f"mlp.c_fc.{part}": layer[f"mlp.fc1.{part}"],
            f"mlp.c_proj.{part}": layer[f"mlp.fc2.{part}"] * layer["ls2.gamma"].view(scale_shape),
        }
    return tensors


def _resize_positional_embedding(embedding: Tensor, grid_size: int) -> Tensor:
    """Resample `embedding` [patch, width] of a square grid to `grid_size` patches a side, as timm does."""
    grid = embedding.unflatten(0, (math.isqrt(len(embedding)), -1)).permute(2, 0, 1)
    return F.interpolate(grid[None], (grid_size, grid_size), mode="bicubic", antialias=True)[0].flatten(1).T


class DinoV2:
    """DINOv2's vision transformer at `RESOLUTION` pixels."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        tensors = weights.tensors
        kernel, bias = (tensors[f"patch_embed.proj.{part}"].to(device, dtype) for part in ("weight", "bias"))
        self.patch_size = kernel.shape[-1]
        self.patch_embedding = Linear(kernel.flatten(1), bias)
        positional_embedding = tensors["pos_embed"][0].float()
        self.class_token = (tensors["cls_token"] + positional_embedding[0]).to(device)
        resized = _resize_positional_embedding(positional_embedding[1:], RESOLUTION // self.patch_size)
        self.positional_embedding = resized.contiguous().to(device)
        layers = map(_convert_to_clip_block, weights.list_layers("blocks"))
        self.blocks = [Block(layer, False, device, dtype, NORM_EPSILON) for layer in layers]
        self.final_norm = LayerNorm(tensors, "norm", device, NORM_EPSILON)

    def __call__(self, images: Tensor, *, intermediates: dict[str, Tensor] | None = None) -> Tensor:
        """Return the class token [batch, width] of `images` [batch, 3, size, size].

        The pooled intermediate layers are added to `intermediates`.
        """
        patch_tokens = self.patch_embedding(extract_patches(images, self.patch_size)) + self.positional_embedding
        tokens = torch.cat([self.class_token.expand(images.shape[0], 1, -1), patch_tokens], 1)
        return self.final_norm(run_blocks(self.blocks, tokens, intermediates=intermediates)[:, 0])
