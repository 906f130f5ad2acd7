"""Detection of blank, very dark and very blurred images."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from noisyprompt._internal import file_metadata_cache
from noisyprompt.data.image_quality import classify_quality
from noisyprompt.data.image_validation import find_unreadable_images, load_quality_measures
from noisyprompt.data.samples import ImageSamples
from tests.support.encoded_images import encode_pixels


def draw_shapes(size, background="white"):
    image, generator = Image.new("RGB", size, background), np.random.default_rng(0)
    for _ in range(12):
        corner = generator.uniform(0.1, 0.7, 2) * size
        color = tuple(generator.integers(0, 256, 3).tolist())
        ImageDraw.Draw(image).ellipse([*corner, *(corner + min(size) / 4)], color)
    return image


def encode_samples(images):
    contents = {str(index): encode_pixels(np.asarray(image), "JPEG", quality=90) for index, image in enumerate(images)}
    return ImageSamples(list(contents), contents)


def classify_images(*images):
    return classify_quality(load_quality_measures(encode_samples(images)))


@pytest.mark.parametrize("size", [(64, 64), (300, 200), (400, 1200)])
def test_classify_quality_is_independent_of_size(size):
    image, side = draw_shapes(size), float(np.sqrt(np.prod(size)))
    assert classify_images(
        image,
        image.filter(ImageFilter.GaussianBlur(0.005 * side)),
        image.filter(ImageFilter.GaussianBlur(0.04 * side)),
        ImageEnhance.Brightness(image).enhance(0.3),
        ImageEnhance.Brightness(image).enhance(0.06),
        Image.new("RGB", size, (200, 30, 90)),
        Image.new("RGB", size),
    ) == ["", "", "blurry", "", "dark", "blank", "blank"]


def test_classify_quality_accepts_sparse_small_and_low_contrast_content():
    line_drawing = Image.new("RGB", (600, 600), "white")
    ImageDraw.Draw(line_drawing).line([300, 280, 310, 320], "black")
    water = np.random.default_rng(0).normal((40, 60, 80), 1.5, (64, 64, 3)).astype(np.uint8)
    strip = np.array([[0, 255] * 4000], np.uint8)
    assert classify_images(line_drawing, draw_shapes((28, 28), "black"), water, strip) == [""] * 4


def test_validation_caches_quality_measures_and_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("NOISYPROMPT_CACHE", str(tmp_path))
    samples = encode_samples([draw_shapes((50, 40)), draw_shapes((500, 500))])
    expected = load_quality_measures(samples)
    file_metadata_cache.clear_cache()
    find_unreadable_images(samples.names, samples.embedded)
    monkeypatch.setattr("noisyprompt.data.image_headers._headers_by_digest", {})
    monkeypatch.delattr(ImageSamples, "open")
    monkeypatch.setattr(ImageSamples, "read_header", None)
    np.testing.assert_array_equal(load_quality_measures(samples), expected)
