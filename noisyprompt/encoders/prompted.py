"""The inputs of prompt learning from CLIP's frozen image tower: augmented views, patch features and pixels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.data.samples import Samples
from noisyprompt.encoders.decoding import DECODE_SIZE_FACTOR, decode_batches
from noisyprompt.encoders.features import FeatureSource
from noisyprompt.encoders.optimized_encoder import ClipEncoder
from noisyprompt.encoders.protocol import OUTPUT, LayerFeatures
from noisyprompt.encoders.views import View, render_view


class ClipFeatureSource(FeatureSource):
    """The feature source of a CLIP that supports prompt learning."""

    encoder: ClipEncoder

    def __init__(self, encoder: ClipEncoder) -> None:
        super().__init__(encoder)
        self.clip = encoder.clip

    def _load_view(self, samples: Samples, index: int, view: View) -> np.ndarray:
        size = self.clip.resolution
        return render_view(samples.open(index, DECODE_SIZE_FACTOR * size), view, size, samples.get_digest(index))

    def load_pixel_batches(self, samples: Samples, batches: Iterable[Sequence[tuple[int, View]]]) -> Iterator[Tensor]:
        """Yield normalized pixels [batch, 3, size, size] for each of `batches` of (index into `samples`, view)."""
        return map(self.encoder.normalize, decode_batches(batches, lambda item: self._load_view(samples, *item)))

    @torch.no_grad()
    def encode_pixels(self, pixels: Tensor, *, patches: bool = False) -> Tensor:
        """Return the unit-norm features [batch, dim] of `pixels` [batch, 3, size, size], without vision prompts.

        With `patches`, return [batch, 1 + patch, dim] in fp16.
        """
        features = F.normalize(self.clip.image_tower(pixels, patches=patches), dim=-1)
        return features.half() if patches else features

    def get_view_features(
        self, samples: Samples, view: View, *, patches: bool = False, use_cache: bool = True
    ) -> Tensor:
        """Return `encode_pixels` with `patches` of `view` of each of `samples`, on the CPU, cached if `use_cache`."""
        if view == self.encoder.test_view and not patches:
            return self.get_image_features(samples, use_cache=use_cache)[OUTPUT]

        def encode_batch(images: Tensor) -> LayerFeatures:
            return {OUTPUT: self.encode_pixels(self.encoder.normalize(images), patches=patches)}

        load_image = partial(self._load_view, samples, view=view)
        return self._get_features(samples, (view.to_cache_key(), patches), load_image, encode_batch, use_cache)[OUTPUT]
