"""Arrays encoded as image files in memory."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

RANDOM_PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def encode_pixels(pixels, image_format, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), image_format, **options)
    return stream.getvalue()


def encode_16_bit_png(pixels):
    """Return a PNG of `pixels` [height, width, 2, 3 or 4], which Pillow cannot write."""
    height, width, channel_count = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channel_count], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def encode_16_bit_tiff(pixels, byte_order, *, compressed=False):
    """Return a TIFF of `pixels` [height, width, 3], which Pillow cannot write. `byte_order` is `<` or `>`."""
    strip = pixels.astype(f"{byte_order}u2").tobytes()
    strip = zlib.compress(strip) if compressed else strip
    height, width, _ = pixels.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 110, 277: 3, 279: len(strip)}
    header = (b"II" if byte_order == "<" else b"MM") + struct.pack(f"{byte_order}HIH", 42, 8, len(tags))
    entries = b"".join(struct.pack(f"{byte_order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return header + entries + bytes(4) + strip


def make_unusual_images():
    """Return (file content, expected pixels [8, 12, 3]) by name, for images that `convert("RGB")` does not show."""
    # Every channel spans the range, and both extremes cover more than the percentiles exclude.
    color = np.random.default_rng(0).integers(0, 256, (8, 12, 3))
    color[0], color[1] = 0, 255
    gray = color[..., 0]
    gray_rgb, white, opaque = np.dstack([gray] * 3), np.full_like(color, 255), np.full_like(gray, 65535)
    ten_bit = np.rint(color * 1023 / 255)

    def encode_floats(low, high):
        return encode_pixels((low + gray * (high - low) / 255).astype(np.float32), "TIFF")

    def encode_rgba(colors, alpha):
        return encode_pixels(np.dstack([colors, alpha]).astype(np.uint8), "PNG")

    elevations = np.vstack([np.full((2, 12), -9999), gray[2:] * 4, [[0] * 6 + [1020] * 6]])[1:].astype(np.float32)
    return {
        "negative_float": (encode_floats(-25, 0), gray_rgb),
        "signed_float": (encode_floats(-1, 1), gray_rgb),
        "small_float": (encode_floats(0, 0.001), gray_rgb),
        "kelvin_float": (encode_floats(290, 300), gray_rgb),
        "no_data_float": (encode_pixels(elevations, "TIFF"), np.dstack([elevations.clip(0) / 4] * 3)),
        "nan_float": (encode_pixels(np.full((8, 12), np.nan, np.float32), "TIFF"), 0 * color),
        "only_no_data_float": (encode_pixels(np.full((8, 12), -3.4e38, np.float32), "TIFF"), 0 * color),
        "signed_integer": (encode_pixels((gray * 8 - 1024).astype(np.int32), "TIFF"), gray_rgb),
        "offset_16_bit": (encode_pixels((gray * 2 + 30_000).astype(np.uint16), "PNG"), gray_rgb),
        "10_bit_rgb_png": (encode_16_bit_png(ten_bit), color),
        "10_bit_rgba_png": (encode_16_bit_png(np.dstack([ten_bit, opaque])), color),
        "10_bit_gray_alpha_png": (encode_16_bit_png(np.dstack([ten_bit[..., 0], opaque])), gray_rgb),
        "16_bit_rgb_png": (encode_16_bit_png(color * 257), color),
        "10_bit_little_endian_tiff": (encode_16_bit_tiff(ten_bit, "<"), color),
        "10_bit_big_endian_tiff": (encode_16_bit_tiff(ten_bit, ">"), color),
        "10_bit_compressed_tiff": (encode_16_bit_tiff(ten_bit, ">", compressed=True), color),
        "white_on_transparent": (encode_rgba(white, gray), gray_rgb),
        "black_on_transparent": (encode_rgba(0 * color, gray), 255 - gray_rgb),
        "white_on_transparent_palette": (
            encode_pixels(np.where(gray > 128, 255, 7).astype(np.uint8), "GIF", transparency=7, optimize=False),
            255 * (gray_rgb > 128),
        ),
        "unused_alpha": (encode_rgba(color, 0 * gray), color),
    }


UNUSUAL_IMAGES = make_unusual_images()
