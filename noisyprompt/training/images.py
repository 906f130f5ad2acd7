"""Load batches of images for a prompt model, as cached features or as pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from noisyprompt.config.schema import AUGMENTATION_FIELDS, Config
from noisyprompt.data.samples import Samples, Subset
from noisyprompt.encoders.augmentations import Augmentation
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.encoders.views import View
from noisyprompt.training.batches import gather_batches

# By device type. Larger training features are read from the cache batch by batch.
MAX_RESIDENT_BYTES = {"cpu": 1_500_000_000, "cuda": 4_000_000_000}
IMAGES_PER_READ = 2048

# A sample's index, and the view of it to load.
type SampleView = tuple[int, View]


class ImageLoader:
    """Loads the center crops of `samples` through `source`, in the form `input_kind` (a model's `image_input`)."""

    def __init__(self, config: Config, source: ClipFeatureSource, samples: Samples, input_kind: str) -> None:
        self.config, self.source, self.samples, self.input_kind = config, source, samples, input_kind
        self.device = source.clip.device
        self.center_view = source.encoder.test_view
        self.uses_patches = input_kind == "patches"

    @cached_property
    def features(self) -> Tensor:
        """The frozen CLIP's pooled features [image, dim] of the center crops."""
        return torch.cat(
            [chunk[:, 0].float() if self.uses_patches else chunk for chunk in self._read_center_features()]
        )

    def read_features(self, view: View) -> Iterator[Tensor]:
        """Yield the features of `view` of all images in chunks, from the cache. Cache misses are encoded."""
        for indices in self._split_indices(IMAGES_PER_READ if self.uses_patches else len(self.samples)):
            yield self.source.get_view_features(Subset(self.samples, indices), view, patches=self.uses_patches)

    def iterate_evaluation_batches(self, *, has_linear_head: bool = False) -> Iterator[Tensor]:
        """Yield the model's input for the center crops in sample order, at most `TEST.BATCH_SIZE` at a time.

        A model that `has_linear_head` gets larger batches, which need fewer kernel launches.
        """
        batch_size = self.config.dataloader.test.batch_size
        if self.input_kind == "features":
            return iter(self.features.split(IMAGES_PER_READ if has_linear_head else batch_size))
        if self.uses_patches:
            return (batch for chunk in self._read_center_features() for batch in chunk.split(batch_size))
        batch_indices = self._split_indices(min(batch_size, self.source.batch_size))
        return self._load_uncached([(index, self.center_view) for index in indices] for indices in batch_indices)

    def iterate_uncached_images(self) -> Iterator[Tensor]:
        """Yield the model's input for each center crop as a batch of one, bypassing the cache."""
        return self._load_uncached([(index, self.center_view)] for index in range(len(self.samples)))

    def _split_indices(self, chunk_size: int) -> list[range]:
        indices = range(len(self.samples))
        return [indices[start : start + chunk_size] for start in indices[::chunk_size]]

    def _read_center_features(self) -> Iterator[Tensor]:
        return (chunk.to(self.device) for chunk in self.read_features(self.center_view))

    def _load_uncached(self, batches: Iterable[list[SampleView]]) -> Iterator[Tensor]:
        pixel_batches = self.source.load_pixel_batches(self.samples, batches)
        if self.input_kind == "pixels":
            return pixel_batches
        return (self.source.encode_pixels(pixels, patches=self.uses_patches) for pixels in pixel_batches)


class TrainingImageLoader(ImageLoader):
    """Also loads the augmented views that `config.input` specifies, with its strong transforms if `is_strong`."""

    def __init__(
        self, config: Config, source: ClipFeatureSource, samples: Samples, input_kind: str, *, is_strong: bool = False
    ) -> None:
        super().__init__(config, source, samples, input_kind)
        options = config.input
        transforms = options.transforms + (options.strong_transforms if is_strong else ())
        uses_crops, uses_flips = "random_resized_crop" in transforms, "random_flip" in transforms
        augmentations = tuple(
            Augmentation(name, tuple(getattr(options, field) for field in fields))
            for name, fields in AUGMENTATION_FIELDS.items()
            if name in transforms
        )
        base_view = replace(self.center_view, squashed=options.views == "fresh" and not uses_crops)
        crop_scale = options.rrcrop_scale if uses_crops else None
        self.random_view = replace(
            base_view, crop_scale=crop_scale, random_flip=uses_flips, augmentations=augmentations
        )
        # The fixed views, from which each epoch draws one for each sample. Empty for a fresh crop in each epoch.
        self.views: list[View] = []
        if not uses_crops and not augmentations:
            self.views = [base_view, replace(base_view, mirrored=True)] if uses_flips else [base_view]
        elif isinstance(options.views, int):
            random_views = [replace(self.random_view, seed=(index,)) for index in range(options.views)]
            self.views = random_views if is_strong else [self.center_view, *random_views]
        # Loads every view of an image except the first.
        self.other_view_loader = self
        if options.strong_transforms and not is_strong:
            self.other_view_loader = TrainingImageLoader(config, source, samples, input_kind, is_strong=True)

    @cached_property
    def resident_features(self) -> Tensor | None:
        """The features [view, image, ...] of `views` on the device, or None if they exceed `MAX_RESIDENT_BYTES`.

        In both cases, the first access writes the features to the cache. Also None for pixels and for fresh crops.
        """
        if self.input_kind == "pixels" or not self.views:
            return None
        features, offset, row_count = None, 0, len(self.views) * len(self.samples)
        for chunk in (chunk for view in self.views for chunk in self.read_features(view)):
            if not offset and row_count * chunk[0].nbytes <= MAX_RESIDENT_BYTES[self.device.type]:
                features = chunk.new_empty(row_count, *chunk.shape[1:], device=self.device)
            if features is not None:
                features[offset : offset + len(chunk)] = chunk
            offset += len(chunk)
        return None if features is None else features.unflatten(0, (len(self.views), -1))

    def iterate_training_batches(
        self, batch_indices: list[Tensor], epoch: int, generator: torch.Generator
    ) -> Iterator[Tensor]:
        """Yield the model's input for each of `batch_indices`, which are on the device.

        `generator` draws each sample's view, and `epoch` seeds fresh crops.
        """
        return self._load_view_batches(batch_indices, (self.config.seed, epoch), self._draw_view_indices(generator))

    def iterate_training_views(
        self, batch_indices: list[Tensor], epoch: int, generator: torch.Generator
    ) -> Iterator[Tensor | list[Tensor]]:
        """Like `iterate_training_batches`, but yield lists of `DATALOADER.K_TRANSFORMS` views if it exceeds 1."""
        seed, loader, view_indices = (
            (self.config.seed, epoch),
            self.other_view_loader,
            self._draw_view_indices(generator),
        )
        first_views = self._load_view_batches(batch_indices, seed, view_indices)
        if self.config.dataloader.k_transforms == 1:
            return first_views
        if loader is not self:
            view_indices = loader._draw_view_indices(generator)
        # With offsets, the views of an image are distinct as long as there are enough fixed views.
        other_views = [
            loader._load_view_batches(
                batch_indices, (*seed, offset), (view_indices + offset) % max(len(loader.views), 1)
            )
            for offset in range(1, self.config.dataloader.k_transforms)
        ]
        return map(list, zip(first_views, *other_views, strict=True))

    def _draw_view_indices(self, generator: torch.Generator) -> Tensor:
        return torch.randint(max(len(self.views), 1), (len(self.samples),), generator=generator)

    def _load_view_batches(
        self, batch_indices: list[Tensor], seed: tuple[int, ...], view_indices: Tensor
    ) -> Iterator[Tensor]:
        """`view_indices` [sample] selects from `views`. Without fixed views, `seed` seeds a fresh view."""
        views = self.views or [replace(self.random_view, seed=seed)]
        if (features := self.resident_features) is not None:
            view_indices = view_indices.to(self.device)

            def gather_rows(indices: Tensor) -> Tensor:
                return features[view_indices[indices], indices]

            # The patches of many batches would use too much memory.
            return map(gather_rows, batch_indices) if self.uses_patches else gather_batches(gather_rows, batch_indices)
        sample_views = [views[index] for index in view_indices.tolist()]
        batches = [[(index, sample_views[index]) for index in indices.tolist()] for indices in batch_indices]
        is_cached = self.views and self.input_kind != "pixels"
        return map(self._read_cached_batch, batches) if is_cached else self._load_uncached(batches)

    def _read_center_features(self) -> Iterator[Tensor]:
        if self.views[:1] == [self.center_view] and self.resident_features is not None:
            return iter([self.resident_features[0]])
        return super()._read_center_features()

    def _read_cached_batch(self, batch: list[SampleView]) -> Tensor:
        features: dict[SampleView, Tensor] = {}
        for view in {view for _, view in batch}:
            indices = [index for index, sample_view in batch if sample_view == view]
            rows = self.source.get_view_features(Subset(self.samples, indices), view, patches=self.uses_patches)
            features |= {(index, view): row for index, row in zip(indices, rows, strict=True)}
        return torch.stack([features[item] for item in batch]).to(self.device)
