"""Normalize uint8 images into a model's input."""

from collections.abc import Sequence

import torch
from torch import Tensor

OPENAI_MEAN, OPENAI_STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Normalizer:
    """Normalizes on `device`. `mean` and `std` have one value for each channel, for pixel values from 0 to 1."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], device: torch.device) -> None:
        self.mean, self.std = (255 * torch.tensor(values, device=device) for values in (mean, std))

    def __call__(self, images: Tensor) -> Tensor:
        """Return fp32 [batch, 3, height, width] on the device, for uint8 `images` [batch, height, width, 3]."""
        return ((images.to(self.mean.device, non_blocking=True) - self.mean) / self.std).permute(0, 3, 1, 2)
