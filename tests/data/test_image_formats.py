"""Decoding and validation of image files in different formats and color modes."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from noisyprompt.data.image_validation import find_unreadable_images
from noisyprompt.data.images import decode_image


def test_decode_image_gives_same_pixels_for_every_mode(tmp_path):
    pixels = np.repeat(np.array([[0] * 16 + [128] * 8 + [255] * 8], np.uint8), 16, 0)
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "rotated.JPG", exif=exif, quality=98)
    image.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=98)
    image.save(tmp_path / "lossless.webp", lossless=True)
    image.convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "16bit.png")
    Image.fromarray(pixels.astype(np.float32) / 255).save(tmp_path / "float.tif")
    Image.merge("LA", [Image.new("L", image.size), Image.fromarray(255 - pixels)]).save(tmp_path / "transparent.png")
    for path in tmp_path.iterdir():
        actual = np.array(decode_image(path.read_bytes(), str(path)), float)
        np.testing.assert_allclose(actual, np.dstack([pixels] * 3), atol=4, err_msg=path.name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_find_unreadable_images_reports_oversized_and_truncated_files(tmp_path):
    Image.new("1", (12_000, 12_000)).save(oversized := tmp_path / "oversized.png")
    Image.effect_noise((64, 64), 50).save(truncated := tmp_path / "noise.jpg")
    paths = [str(oversized), str(truncated)]
    assert list(find_unreadable_images(paths)) == paths[:1]
    truncated.write_bytes(truncated.read_bytes()[:900])
    oversized_reason, truncated_reason = find_unreadable_images(paths).values()
    assert "120 megapixels" in oversized_reason
    assert "truncated" in truncated_reason
