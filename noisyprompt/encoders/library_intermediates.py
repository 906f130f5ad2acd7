"""The output and the pooled intermediate layers of an open_clip or timm model, from one forward pass."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from noisyprompt.encoders.model_factory import LibraryModel
from noisyprompt.encoders.protocol import LayerFeatures
from noisyprompt.models.intermediate_layers import pool_positions, select_layers, select_stages

# Some models also list their stem. Counting only the last four gives the stages the numbers that papers use.
MAX_STAGE_COUNT = 4


def encode_with_intermediates(model: LibraryModel, pixels: Tensor) -> tuple[Tensor, LayerFeatures]:
    """Return the output [batch, dim] of `model` for `pixels` [batch, 3, height, width], and its intermediate layers."""
    if model.timm_trunk is not None:
        return _encode_with_timm_trunk(model, pixels)
    from open_clip.modified_resnet import ModifiedResNet

    encode = _encode_with_resnet if isinstance(model.image_tower, ModifiedResNet) else _encode_with_vit
    return encode(model.image_tower, pixels)


def _encode_with_resnet(tower: Any, pixels: Tensor) -> tuple[Tensor, LayerFeatures]:
    names = select_stages(MAX_STAGE_COUNT)
    outputs = tower.forward_intermediates(pixels, list(names))  # Index 0 is the stem.
    stages = zip(names.values(), outputs["image_intermediates"], strict=True)
    return outputs["image_features"], {name: pool_positions(feature_maps, 1) for name, feature_maps in stages}


def _encode_with_vit(tower: Any, pixels: Tensor) -> tuple[Tensor, LayerFeatures]:
    names = select_layers(len(tower.transformer.resblocks))
    indices = [number - 1 for number in names] or None  # A model with one layer has none, and open_clip rejects [].
    outputs = tower.forward_intermediates(pixels, indices, output_fmt="NLC", output_extra_tokens=True)
    layers = zip(names.values(), outputs["image_intermediates_prefix"], outputs["image_intermediates"], strict=False)
    return outputs["image_features"], {
        name: pool_positions(torch.cat([class_token, patch_tokens], 1), -1)
        for name, class_token, patch_tokens in layers
    }


def _encode_with_timm_trunk(model: LibraryModel, pixels: Tensor) -> tuple[Tensor, LayerFeatures]:
    """Hook the modules that the trunk's `feature_info` lists.

    timm's `forward_intermediates` would not give the features that are in caches and in trained runs: it omits a ViT's
    class and register tokens from the mean, and adds stages for models such as PiT and HRNet.
    """
    intermediates: LayerFeatures = {}

    def record_output(name: str, channel_count: int, module: Any, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim > 2:
            is_channels_first = output.ndim == 4 and output.shape[1] == channel_count
            intermediates[name] = pool_positions(output, 1 if is_channels_first else -1)

    modules = dict(model.timm_trunk.named_modules())
    with ExitStack() as hooks:
        for name, info in _select_feature_info(model.timm_trunk).items():
            if info["module"] in modules:
                hook = partial(record_output, name, info["num_chs"])
                hooks.enter_context(modules[info["module"]].register_forward_hook(hook))
        return model.encode_image(pixels), intermediates


def _select_feature_info(trunk: Any) -> dict[str, dict[str, Any]]:
    """Return the selected entries of `trunk.feature_info` by feature name."""
    entries = list(getattr(trunk, "feature_info", ()))
    if len({entry["reduction"] for entry in entries}) == 1:  # One resolution throughout, as in a ViT.
        names = select_layers(len(entries))
    else:
        entries = entries[-MAX_STAGE_COUNT:]
        names = select_stages(len(entries))
    return {name: entries[number - 1] for number, name in names.items()}
