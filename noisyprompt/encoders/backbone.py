"""Open the encoders that a backbone name lists."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import torch

from noisyprompt._internal.devices import select_device
from noisyprompt.data.samples import Samples
from noisyprompt.encoders.features import FeatureSource
from noisyprompt.encoders.library_encoder import LibraryClipEncoder, LibraryEncoder
from noisyprompt.encoders.names import make_unsupported_backbone_error, split_backbone
from noisyprompt.encoders.optimized_encoder import ClipEncoder, DinoEncoder
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.encoders.protocol import OUTPUT, EncoderOptions, LayerFeatures, TextCapableEncoder
from noisyprompt.encoders.sources import ModelSource, locate_model


@dataclass(frozen=True)
class Backbone:
    """One or more encoders. `sources` has the feature source of each, by encoder name."""

    name: str
    sources: Mapping[str, FeatureSource]
    device: torch.device

    @property
    def encode_seconds(self) -> float:
        """The total time spent on encoding and on reading the cache."""
        return sum(source.encode_seconds for source in self.sources.values())

    @property
    def text_sources(self) -> dict[str, FeatureSource]:
        """The sources whose encoder has a text tower."""
        return {name: source for name, source in self.sources.items() if isinstance(source.encoder, TextCapableEncoder)}

    @property
    def squash(self) -> bool:
        """Whether the sources resize whole images instead of cropping them."""
        return all(source.squash for source in self.sources.values())

    def with_squash(self, squash: bool) -> Backbone:
        """Return a backbone of the same encoders, whose sources have that value of `squash`."""
        if squash == self.squash:
            return self
        return replace(self, sources={name: source.with_squash(squash) for name, source in self.sources.items()})

    def get_clip_source(self) -> ClipFeatureSource:
        """Return the only source, for prompt learning. Raise `UserError` unless the backbone is one promptable CLIP."""
        first, *others = self.sources.values()
        if others or not isinstance(first, ClipFeatureSource):
            raise make_unsupported_backbone_error(self.name)
        return first

    def get_image_features(
        self, samples: Samples, *, intermediate_layers: bool = True, use_cache: bool = True
    ) -> list[LayerFeatures]:
        """Return each encoder's features [sample, dim] of `samples` by layer name, on the device.

        `OUTPUT` comes first, and is the only layer unless `intermediate_layers`. Without `use_cache`, the cache is
        neither read nor written.
        """
        encoder_features = [source.get_image_features(samples, use_cache=use_cache) for source in self.sources.values()]
        return [
            {name: layer.to(self.device) for name, layer in features.items() if intermediate_layers or name == OUTPUT}
            for features in encoder_features
        ]


def open_backbone(name: str, options: EncoderOptions) -> Backbone:
    """Return the backbone `name`, as `resolve_backbone` spells it, with `options`. The last one stays in memory."""
    models = tuple(locate_model(encoder_name) for encoder_name in split_backbone(name))
    return _load_backbone(name, models, select_device(options.use_cuda), options)


def open_encoder(name: str, options: EncoderOptions) -> FeatureSource:
    """Return the single encoder `name` with `options`, without evicting the backbone that is in memory."""
    return _create_feature_source(locate_model(name), select_device(options.use_cuda), options)


@lru_cache(maxsize=1)
def _load_backbone(
    name: str, models: tuple[ModelSource, ...], device: torch.device, options: EncoderOptions
) -> Backbone:
    return Backbone(name, {model.name: _create_feature_source(model, device, options) for model in models}, device)


def _create_feature_source(model: ModelSource, device: torch.device, options: EncoderOptions) -> FeatureSource:
    if model.has_openai_towers:
        return ClipFeatureSource(ClipEncoder(model, device, options))
    if model.kind == "dinov2":
        return FeatureSource(DinoEncoder(model, device, options))
    encoder_class = LibraryClipEncoder if model.kind == "open_clip" else LibraryEncoder
    return FeatureSource(encoder_class(model, device, options))
