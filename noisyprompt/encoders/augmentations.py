"""Dassl's training augmentations, on 8-bit images.

Images are decoded in threads while the model trains, so each function draws from its `generator` parameter.
The versions in Dassl, timm and torchvision all draw from a global generator, so they would not be reproducible.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

# The weakest and the strongest magnitude of each operation. Translations are fractions of the image's side.
type MagnitudeRanges = Mapping[str, tuple[float, float]]

TRANSLATION_PROBABILITY, TRANSLATION_SCALE = 0.5, 1.125
NOISE_PROBABILITY = 0.5
# The 8-bit levels in one unit of CLIP's normalized pixels, averaged over the channels.
PIXEL_STD = 68.5
BLUR_SIGMA_RANGE = 0.1, 2.0
RANDAUGMENT2_PROBABILITY = 0.6
MAX_RANDAUGMENT_MAGNITUDE = 30
MAX_POLICY_MAGNITUDE = 9
CUTOUT_FILL_COLOR = 125, 123, 114

_ENHANCEMENTS = "Brightness", "Color", "Contrast", "Sharpness"
_SIGNED_OPERATIONS = "Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"
_COMMON_RANGES = {
    **dict.fromkeys(("AutoContrast", "Equalize"), (0, 0)),
    **dict.fromkeys(_ENHANCEMENTS, (0.1, 1.9)),
    **dict.fromkeys(("ShearX", "ShearY", "TranslateX", "TranslateY"), (0, 0.3)),
    "Posterize": (4, 8),
    "Rotate": (0, 30),
    "Solarize": (0, 256),
}
_LONG_TRANSLATIONS = dict.fromkeys(("TranslateX", "TranslateY"), (0, 0.45))
RANDAUGMENT_RANGES = {
    **_COMMON_RANGES,
    **_LONG_TRANSLATIONS,
    "Invert": (0, 0),
    "SolarizeAdd": (0, 110),
    "Cutout": (0, 40),
}
RANDAUGMENT2_RANGES = {**_COMMON_RANGES, "Identity": (0, 0), "Invert": (0, 0)}
FIXMATCH_RANGES = {**_COMMON_RANGES, **dict.fromkeys(_ENHANCEMENTS, (0.05, 0.95)), "Identity": (0, 0)}
POLICY_RANGES = {
    **RANDAUGMENT_RANGES,
    **dict.fromkeys(_ENHANCEMENTS, (1, 1.9)),
    "Posterize": (8, 4),
    "Solarize": (256, 0),
}


class Augmentation(NamedTuple):
    """A `name` in `INPUT.TRANSFORMS`, and the `parameters` of its function in `AUGMENTATIONS`."""

    name: str
    parameters: tuple[float, ...]


def apply_operation(image: Image.Image, generator: Random, name: str, magnitude: float) -> Image.Image:
    """Return `image` after the RandAugment operation `name` at `magnitude`. Geometric operations get a random sign."""
    if name in _ENHANCEMENTS:
        return getattr(ImageEnhance, name)(image).enhance(magnitude)
    if name in _SIGNED_OPERATIONS:
        magnitude *= generator.choice((-1, 1))
    transform = partial(image.transform, image.size, Image.Transform.AFFINE)
    operations: dict[str, Callable[[], Image.Image]] = {
        "Identity": lambda: image,
        "AutoContrast": lambda: ImageOps.autocontrast(image),
        "Equalize": lambda: ImageOps.equalize(image),
        "Invert": lambda: ImageOps.invert(image),
        "Posterize": lambda: ImageOps.posterize(image, int(magnitude)),
        "Solarize": lambda: ImageOps.solarize(image, round(magnitude)),
        "SolarizeAdd": lambda: ImageOps.solarize(image.point(lambda value: min(value + round(magnitude), 255))),
        "Cutout": lambda: _cut_out(image, generator, 1, round(magnitude), CUTOUT_FILL_COLOR),
        "Rotate": lambda: image.rotate(magnitude),
        "ShearX": lambda: transform((1, magnitude, 0, 0, 1, 0)),
        "ShearY": lambda: transform((1, 0, 0, magnitude, 1, 0)),
        "TranslateX": lambda: transform((1, 0, magnitude * image.width, 0, 1, 0)),
        "TranslateY": lambda: transform((1, 0, 0, 0, 1, magnitude * image.height)),
    }
    return operations[name]()


def _apply_randaugment(
    ranges: MagnitudeRanges,
    probability: float,
    image: Image.Image,
    generator: Random,
    operation_count: int,
    magnitude: int | None = None,
) -> Image.Image:
    """Apply each of `operation_count` random operations with `probability`, at `magnitude` (random if None)."""
    for name in generator.choices(list(ranges), k=operation_count):
        if generator.random() < probability:
            low, high = ranges[name]
            level = generator.random() if magnitude is None else magnitude / MAX_RANDAUGMENT_MAGNITUDE
            image = apply_operation(image, generator, name, low + level * (high - low))
    return image


@cache
def _get_policy(dataset_name: str) -> list[Any]:
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy  # Slow to import.

    return AutoAugment(AutoAugmentPolicy(dataset_name)).policies


def _apply_policy(dataset_name: str, image: Image.Image, generator: Random) -> Image.Image:
    """Apply a random sub-policy of the AutoAugment policy that was learned on `dataset_name`."""
    for name, probability, level in generator.choice(_get_policy(dataset_name)):
        if generator.random() < probability:
            low, high = POLICY_RANGES[name]
            sign = generator.choice((-1, 1)) if name in _ENHANCEMENTS else 1
            image = apply_operation(
                image, generator, name, low + sign * (level or 0) / MAX_POLICY_MAGNITUDE * (high - low)
            )
    return image


def _crop_randomly(image: Image.Image, generator: Random, size: tuple[int, int]) -> Image.Image:
    left, top = generator.randint(0, image.width - size[0]), generator.randint(0, image.height - size[1])
    return image.crop((left, top, left + size[0], top + size[1]))


def _translate(image: Image.Image, generator: Random) -> Image.Image:
    if generator.random() >= TRANSLATION_PROBABILITY:
        return image
    return _crop_randomly(ImageOps.scale(image, TRANSLATION_SCALE, Image.Resampling.BILINEAR), generator, image.size)


def _pad_and_crop(image: Image.Image, generator: Random, padding: int) -> Image.Image:
    return _crop_randomly(ImageOps.expand(image, padding), generator, image.size)


def _jitter_colors(image: Image.Image, generator: Random, *strengths: float) -> Image.Image:
    """Jitter the brightness, contrast, saturation and hue of `image` by their `strengths`, in a random order."""
    adjustments = list(zip(("Brightness", "Contrast", "Color", "Hue"), strengths, strict=True))
    for name, strength in generator.sample(adjustments, len(adjustments)):
        if name != "Hue":
            image = apply_operation(image, generator, name, generator.uniform(max(0, 1 - strength), 1 + strength))
        elif strength:
            hue, saturation, value = image.convert("HSV").split()
            shifted_hues = np.roll(np.arange(256), round(255 * generator.uniform(-strength, strength)))
            image = Image.merge("HSV", (hue.point(shifted_hues.tolist()), saturation, value)).convert("RGB")
    return image


def _convert_to_grayscale(image: Image.Image, generator: Random, probability: float) -> Image.Image:
    return image.convert("L").convert("RGB") if generator.random() < probability else image


def _blur(image: Image.Image, generator: Random, probability: float) -> Image.Image:
    if generator.random() >= probability:
        return image
    return image.filter(ImageFilter.GaussianBlur(generator.uniform(*BLUR_SIGMA_RANGE)))


def _cut_out(
    image: Image.Image, generator: Random, hole_count: int, length: int, color: tuple[int, int, int] = (0, 0, 0)
) -> Image.Image:
    image = image.copy()
    for _ in range(hole_count):
        left, top = (generator.randrange(side) - length // 2 for side in image.size)
        image.paste(color, (left, top, left + length, top + length))
    return image


def _add_noise(image: Image.Image, generator: Random, mean: float, std: float) -> Image.Image:
    """Add Gaussian noise to `image`. As in Dassl, `mean` and `std` are in the units of normalized pixels."""
    if generator.random() >= NOISE_PROBABILITY:
        return image
    pixels = np.asarray(image)
    noise = np.random.default_rng(generator.getrandbits(64)).normal(mean, std, pixels.shape) * PIXEL_STD
    return Image.fromarray((pixels + noise).round().clip(0, 255).astype(np.uint8))


# Each function takes an RGB image, a generator and the augmentation's parameters, and returns an image of that size.
AUGMENTATIONS: Mapping[str, Callable[..., Image.Image]] = {
    "random_translation": _translate,
    "random_crop": _pad_and_crop,
    "imagenet_policy": partial(_apply_policy, "imagenet"),
    "cifar10_policy": partial(_apply_policy, "cifar10"),
    "svhn_policy": partial(_apply_policy, "svhn"),
    "randaugment": partial(_apply_randaugment, RANDAUGMENT_RANGES, 1),
    "randaugment_fixmatch": partial(_apply_randaugment, FIXMATCH_RANGES, 1),
    "randaugment2": partial(_apply_randaugment, RANDAUGMENT2_RANGES, RANDAUGMENT2_PROBABILITY),
    "colorjitter": _jitter_colors,
    "randomgrayscale": _convert_to_grayscale,
    "gaussian_blur": _blur,
    "cutout": _cut_out,
    "gaussian_noise": _add_noise,
}
