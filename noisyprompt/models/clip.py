"""A frozen CLIP on one device, whose towers are built on first use."""

from functools import cached_property

import torch

from noisyprompt.models.resnet import ResNet
from noisyprompt.models.text_tower import TextTower
from noisyprompt.models.vit import VisionTransformer
from noisyprompt.models.weights import Weights


class Clip:
    """Towers that pass gradients multiply in `dtype`, and the inference-only image tower in `image_dtype`."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype, image_dtype: torch.dtype) -> None:
        self.weights, self.device, self.dtype, self.image_dtype = weights, device, dtype, image_dtype
        self.is_vit = "visual.proj" in weights.tensors
        self.resolution = (VisionTransformer if self.is_vit else ResNet).get_resolution(weights)
        self.logit_scale = float(weights.tensors["logit_scale"].float().exp())

    @cached_property
    def text_tower(self) -> TextTower:
        """The text tower for training."""
        return TextTower(self.weights, self.device, self.dtype)

    @cached_property
    def fp32_text_tower(self) -> TextTower:
        """The text tower for prediction, where bf16 rounding of a class's feature would bias all of its scores."""
        return self.text_tower if self.dtype == torch.float32 else TextTower(self.weights, self.device, torch.float32)

    @cached_property
    def image_tower(self) -> ResNet | VisionTransformer:
        """The image tower for inference."""
        return (VisionTransformer if self.is_vit else ResNet)(self.weights, self.device, self.image_dtype)

    @cached_property
    def training_image_tower(self) -> VisionTransformer:
        """The image tower that passes gradients to vision prompts."""
        if self.dtype == self.image_dtype and isinstance(self.image_tower, VisionTransformer):
            return self.image_tower
        return VisionTransformer(self.weights, self.device, self.dtype)
