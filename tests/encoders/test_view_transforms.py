"""Image views, compared with torchvision's transforms."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from noisyprompt.encoders.views import View, _sample_crop_box, render_view


@given(st.integers(20, 300), st.integers(20, 300))
def test_render_view_matches_torchvision_center_crop(tmp_path_factory, width, height):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    image.save(path := tmp_path_factory.getbasetemp() / "view.png")
    expected = transforms.CenterCrop(64)(transforms.Resize(64, transforms.InterpolationMode.BICUBIC)(image))
    np.testing.assert_array_equal(render_view(Image.open(path), View(), 64), np.array(expected))


@pytest.mark.parametrize("size", [(300, 200), (40, 900)])
def test_sample_crop_box_matches_torchvision_mean(size):
    generator, image = random.Random(0), Image.new("L", size)
    actual = np.array([_sample_crop_box(*size, (0.08, 1), generator) for _ in range(2000)])
    top, left, height, width = np.array(
        [transforms.RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3]) for _ in actual]
    ).T
    np.testing.assert_allclose(actual.mean(0), np.mean([left, top, left + width, top + height], 1), atol=8)
