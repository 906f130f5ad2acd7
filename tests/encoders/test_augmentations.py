import random

import numpy as np
import pytest
import torchvision.transforms.functional as TF
from PIL import Image

from noisyprompt.config.schema import AUGMENTATION_FIELDS, InputConfig
from noisyprompt.encoders.augmentations import AUGMENTATIONS, Augmentation, apply_operation
from noisyprompt.encoders.views import View, render_view

PIXELS = np.random.default_rng(0).integers(40, 200, (32, 32, 3), dtype=np.uint8)
IMAGE = Image.fromarray(PIXELS)


@pytest.mark.parametrize("name", AUGMENTATION_FIELDS)
def test_augmentation_depends_only_on_view_seed(name):
    augmentations = (Augmentation(name, tuple(getattr(InputConfig, field) for field in AUGMENTATION_FIELDS[name])),)
    views = [View(seed=(seed,), augmentations=augmentations) for seed in range(60)]
    images, repeated_images = ([render_view(IMAGE, view, 32) for view in views] for _ in range(2))
    np.testing.assert_array_equal(images, repeated_images)
    assert {(image.shape, image.dtype) for image in images} == {(PIXELS.shape, PIXELS.dtype)}
    assert len({image.tobytes() for image in images}) > 1
    assert views[0].to_cache_key() != View(seed=(0,)).to_cache_key()


@pytest.mark.parametrize(
    ("name", "magnitude", "expected_images"),
    [
        ("Brightness", 1.5, [TF.adjust_brightness(IMAGE, 1.5)]),
        ("Color", 0.5, [TF.adjust_saturation(IMAGE, 0.5)]),
        ("Posterize", 5.3, [PIXELS & 0b11111000]),
        ("Solarize", 100, [np.where(PIXELS < 100, PIXELS, 255 - PIXELS)]),
        ("SolarizeAdd", 10, [np.where(PIXELS < 118, PIXELS + 10, 245 - PIXELS)]),
        ("Rotate", 90, [np.rot90(PIXELS, turns) for turns in (1, -1)]),
        ("TranslateX", 0.25, [TF.affine(IMAGE, 0, [offset, 0], 1, [0]) for offset in (8, -8)]),
        ("TranslateY", 0.25, [TF.affine(IMAGE, 0, [0, offset], 1, [0]) for offset in (8, -8)]),
    ],
)
def test_operation_matches_reference_in_each_direction(name, magnitude, expected_images):
    actual = {apply_operation(IMAGE, random.Random(seed), name, magnitude).tobytes() for seed in range(10)}
    assert actual == {np.asarray(image).tobytes() for image in expected_images}


def test_gaussian_noise_has_std_of_normalized_pixels():
    differences = [
        np.subtract(AUGMENTATIONS["gaussian_noise"](IMAGE, random.Random(seed), 0, 0.1), PIXELS, dtype=float)
        for seed in range(9)
    ]
    assert max(difference.std() for difference in differences) == pytest.approx(0.1 * 0.269 * 255, rel=0.05)
