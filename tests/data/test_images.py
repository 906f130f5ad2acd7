"""Image decoding."""

import io
import struct
import sys

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from noisyprompt.data.images import ImageDecodeError, convert_to_upright_rgb, decode_image
from tests.support.encoded_images import RANDOM_PIXELS, UNUSUAL_IMAGES, encode_pixels


def decode_pixels(content):
    return np.array(decode_image(content, "x"), int)


def decode_16_bit_gray_level(peak, hot_pixel=0):
    """Return the 8-bit value of the level 800 in an image whose lower half is `peak`."""
    pixels = np.full((8, 8), 800, np.uint16)
    pixels[4:], pixels[0, 0] = peak, hot_pixel
    return decode_pixels(encode_pixels(pixels, "PNG"))[1, 1, 0]


@pytest.mark.parametrize(("peak", "expected"), [(1023, 199), (4095, 50), (2**14, 12), (2**15, 3)])
def test_decode_image_scales_16_bit_grayscale_continuously_and_ignores_hot_pixel(peak, expected):
    assert decode_16_bit_gray_level(peak) == expected
    assert abs(decode_16_bit_gray_level(peak + 1) - expected) <= 1
    assert decode_16_bit_gray_level(peak, hot_pixel=65535) == expected


@pytest.mark.parametrize("name", UNUSUAL_IMAGES)
def test_decode_image_shows_content_of_unusual_image(name):
    content, expected = UNUSUAL_IMAGES[name]
    np.testing.assert_array_equal(decode_pixels(content), expected)
    np.testing.assert_array_equal(convert_to_upright_rgb(Image.open(io.BytesIO(content))), expected)


@given(offset=st.floats(-1e6, 1e6), exponent=st.integers(-6, 6))
def test_decode_image_keeps_order_and_contrast_of_any_float_range(offset, exponent):
    scale = max(10.0**exponent, abs(offset) / 1000)  # float32 must resolve the steps.
    pixels = (offset + scale * np.linspace(0, 1, 64).repeat(2)).astype(np.float32)
    levels = decode_pixels(encode_pixels(pixels[None], "TIFF"))[0, :, 0]
    assert (np.diff(levels) >= 0).all()
    assert np.ptp(levels) >= 28


def test_decode_image_keeps_white_background_behind_outlined_content():
    pixels = np.zeros((40, 40, 4), np.uint8)
    pixels[4:36, 4:36, 3], pixels[5:35, 5:35] = 255, 255
    assert decode_pixels(encode_pixels(pixels, "PNG"))[20, 3:6, 0].tolist() == [255, 0, 255]


def test_decode_image_reduces_large_image_to_min_side(monkeypatch):
    monkeypatch.setattr("noisyprompt.data.images.LARGE_IMAGE_PIXELS", 1000)
    content = encode_pixels(RANDOM_PIXELS.repeat(10, 0).repeat(10, 1), "PNG")
    np.testing.assert_array_equal(decode_image(content, "x", min_side=6), RANDOM_PIXELS)
    assert decode_image(content, "x").size == (80, 60)


def test_decode_image_scales_floats_slightly_above_one():
    pixels = np.array([[0.5, 1.02, 1.02, np.inf, np.nan]], np.float32)
    assert decode_pixels(encode_pixels(pixels, "TIFF"))[0, :, 0].tolist() == [125, 255, 255, 255, 0]


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP"])
@given(orientation=st.integers(1, 8))
def test_decode_image_matches_exif_transpose(image_format, orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    content = encode_pixels(RANDOM_PIXELS, image_format, exif=exif, lossless=True)
    assert np.array_equal(decode_pixels(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def test_decode_image_tolerates_corrupt_exif():
    def decode_with_options(image_format, **options):
        return decode_pixels(encode_pixels(RANDOM_PIXELS, image_format, **options))

    # The orientation (180 degrees) is valid, but the resolution is a string.
    tags = struct.pack("<HHII", 0x0112, 3, 1, 3) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    assert np.array_equal(decode_with_options("PNG", exif=exif), RANDOM_PIXELS[::-1, ::-1])
    assert np.array_equal(decode_with_options("JPEG", exif=exif), decode_with_options("JPEG")[::-1, ::-1])
    assert np.array_equal(decode_with_options("PNG", exif=b"Exif\0\0no tags at all"), RANDOM_PIXELS)


def test_decode_image_reads_heic_without_registering_plugin(monkeypatch):
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[:, :64] = 200, 30, 30
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(stream := io.BytesIO(), quality=95, exif=exif.tobytes())
    assert np.abs(decode_pixels(stream.getvalue()) - np.rot90(pixels, -1)).mean() < 3
    assert "HEIF" not in Image.ID
    with pytest.raises(ImageDecodeError):
        decode_pixels(stream.getvalue()[:200])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageDecodeError, match=r"\.\[formats\]"):
        decode_pixels(stream.getvalue())
