"""Which intermediate layers of an image model give features, and under what names."""

from torch import Tensor

# The selected layers of a ViT, as fractions of its depth.
DEPTH_FRACTIONS = (1 / 2, 5 / 6)


def select_layers(depth: int) -> dict[int, str]:
    """Return the feature names of the selected layers of a ViT with `depth` layers, by layer number (from 1)."""
    numbers = (round(fraction * depth) for fraction in DEPTH_FRACTIONS)
    return {number: f"layer{number}" for number in numbers if 0 < number < depth}


def select_stages(stage_count: int) -> dict[int, str]:
    """Return the feature names of the two stages before the last of `stage_count`, by stage number (from 1)."""
    return {number: f"stage{number}" for number in (stage_count - 2, stage_count - 1) if number > 0}


def pool_positions(activations: Tensor, channel_axis: int) -> Tensor:
    """Return the fp32 mean [batch, channel] of `activations` over all axes but the first and `channel_axis`."""
    return activations.movedim(channel_axis, -1).flatten(1, -2).float().mean(1)
