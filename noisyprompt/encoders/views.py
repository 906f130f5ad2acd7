"""The views of an image: CLIP's center crop, and seeded training augmentations."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from noisyprompt.encoders.augmentations import AUGMENTATIONS, Augmentation

CROP_ASPECT_RANGE = (3 / 4, 4 / 3)
MAX_CROP_ATTEMPTS = 10
# A more elongated image is cropped before it is resized, as the resized image could take gigabytes.
MAX_ASPECT_RATIO = 50


@dataclass(frozen=True)
class View:
    """A transform of an image. The default is the test transform: resize the shorter side, then crop the center."""

    interpolation: str = "bicubic"
    mirrored: bool = False
    # Resize the whole image to a square, as Dassl does in training without random crops.
    squashed: bool = False
    # The range of a random crop's area, as a fraction of the image's.
    crop_scale: tuple[float, float] | None = None
    random_flip: bool = False
    seed: tuple[int, ...] = ()
    # Applied in this order, after the crop and the flip.
    augmentations: tuple[Augmentation, ...] = ()

    def to_cache_key(self) -> tuple[object, ...]:
        """Return the values that identify this view in the feature cache. Their order is part of the format."""
        geometry = self.interpolation, self.mirrored, self.squashed, self.crop_scale, self.random_flip
        return *geometry, self.seed, *self.augmentations


def render_view(image: Image.Image, view: View, size: int, content_digest: bytes = b"") -> np.ndarray:
    """Return `view` of `image` as uint8 [size, size, 3], seeded by the file's `content_digest` and `view.seed`."""
    generator = random.Random(f"{content_digest.hex()} {view.seed}")
    if view.crop_scale:
        image = image.crop(_sample_crop_box(image.width, image.height, view.crop_scale, generator))
    resample = Image.Resampling[view.interpolation.upper()]
    if view.crop_scale or view.squashed:
        image = image.resize((size, size), resample)
    else:
        image = _resize_and_center_crop(image, size, resample)
    is_flipped = view.mirrored or (view.random_flip and generator.random() < 0.5)
    if is_flipped:
        image = ImageOps.mirror(image)
    for name, parameters in view.augmentations:
        image = AUGMENTATIONS[name](image, generator, *parameters)
    return np.asarray(image)


def squash_image(image: Image.Image, size: Sequence[int], interpolation: str) -> np.ndarray:
    """Return all of `image` as uint8 [height, width, 3] of `size`, whatever its aspect ratio."""
    height, width = size
    return np.asarray(image.resize((width, height), Image.Resampling[interpolation.upper()]))


def limit_aspect_ratio(image: Image.Image) -> Image.Image:
    """Return `image`, center-cropped to `MAX_ASPECT_RATIO` if it exceeds that. Its central square is unchanged."""
    max_length = MAX_ASPECT_RATIO * min(image.size)
    if max(image.size) <= max_length:
        return image
    left, top = (max(length - max_length, 0) // 2 for length in image.size)
    return image.crop((left, top, min(left + max_length, image.width), min(top + max_length, image.height)))


def _resize_and_center_crop(image: Image.Image, size: int, resample: Image.Resampling) -> Image.Image:
    """Apply torchvision's `Resize` and `CenterCrop`, with their rounding, without the time it takes to import them."""
    image = limit_aspect_ratio(image)
    shorter_side = min(image.size)
    width, height = (int(size * length / shorter_side) for length in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return image.resize((width, height), resample).crop((left, top, left + size, top + size))


def _sample_crop_box(
    width: int, height: int, scale: tuple[float, float], generator: random.Random
) -> tuple[int, int, int, int]:
    """Sample a box as torchvision's `RandomResizedCrop` does, which itself can only use torch's global generator."""
    min_aspect, max_aspect = CROP_ASPECT_RANGE
    for _ in range(MAX_CROP_ATTEMPTS):
        area = width * height * generator.uniform(*scale)
        aspect = math.exp(generator.uniform(math.log(min_aspect), math.log(max_aspect)))
        crop_width, crop_height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < crop_width <= width and 0 < crop_height <= height:
            left, top = generator.randint(0, width - crop_width), generator.randint(0, height - crop_height)
            break
    else:
        crop_width, crop_height = min(width, round(height * max_aspect)), min(height, round(width / min_aspect))
        left, top = (width - crop_width) // 2, (height - crop_height) // 2
    return left, top, left + crop_width, top + crop_height
