"""Scale images of more than 8 bits per channel to 8 bits, from the range that their values occupy."""

import sys

import numpy as np
from PIL import Image, ImageFile

# Pillow keeps the high byte of a 16-bit color value. Decoding in the opposite byte order gives the low byte.
_OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTE_RAW_MODES = {
    f"{bands};16{byte_order}": f"{bands};16{opposite}"
    for bands in ("RGB", "RGBA", "RGBX", "R", "G", "B", "A")
    for byte_order, opposite in _OPPOSITE_BYTE_ORDERS.items()
} | {"LA;16B": "RGBA"}  # The second channel is then the gray value's low byte.
# A value range below the first fraction of the default window is stretched fully, and above the second not at all.
NARROW_RANGE_FRACTIONS = (1 / 16, 1 / 8)


def has_high_bit_depth(image: Image.Image) -> bool:
    """Return whether `image` has integer or float gray values, or is a 16-bit color file that is not loaded yet."""
    return image.mode.startswith(("I", "F")) or _has_16_bit_color(image)


def convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Return `image`, for which `has_high_bit_depth` holds, in the mode L, RGB or RGBA.

    Pillow would clip gray values at 255 and divide color values by 256, and a file does not declare its sensor's range.
    """
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_scale_values(np.array(image, np.float32), is_float=image.mode == "F"))
    low_bytes = _decode_low_bytes(image)
    pixels = np.array(image)
    pixels[..., :3] = _scale_values(pixels[..., :3] * np.float32(256) + low_bytes, is_float=False)
    return Image.fromarray(pixels)


def _get_raw_mode(tile: ImageFile._Tile) -> object:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def _has_16_bit_color(image: Image.Image) -> bool:
    if not isinstance(image, ImageFile.ImageFile) or image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    return image.fp is not None and all(_get_raw_mode(tile) in LOW_BYTE_RAW_MODES for tile in image.tile)


def _decode_low_bytes(image: Image.Image) -> np.ndarray:
    """Return the low bytes [height, width, 3 or 1] of the color values of `image`, by decoding its file again."""
    assert isinstance(image, ImageFile.ImageFile) and image.fp and image.format
    is_gray = _get_raw_mode(image.tile[0]) == "LA;16B"
    with Image.open(image.fp, formats=[image.format]) as copy:
        copy.seek(image.tell())
        for index, tile in enumerate(copy.tile):
            raw_mode = LOW_BYTE_RAW_MODES[str(_get_raw_mode(tile))]
            copy.tile[index] = tile._replace(args=(raw_mode, *tile.args[1:]) if type(tile.args) is tuple else raw_mode)
        return np.asarray(copy)[..., slice(1, 2) if is_gray else slice(3)]


def _scale_values(values: np.ndarray, *, is_float: bool) -> np.ndarray:
    """Return the float32 `values`, which are overwritten, as uint8. NaN becomes black."""
    black_level, white_level = _select_window(*_compute_value_range(values), is_float=is_float)
    np.nan_to_num(values, copy=False, nan=black_level).clip(black_level, white_level, out=values)
    values -= black_level
    # The levels are equal for a constant image of a magnitude that absorbs the window's width.
    values *= 255 / (white_level - black_level or 1)
    return values.round(out=values).astype(np.uint8)


def _compute_value_range(values: np.ndarray) -> tuple[float, float]:
    """Return the 0.1th and 99.9th percentiles of the finite `values`, which hot and dead pixels do not affect.

    A negative minimum that is further below the other values than they span, such as -9999, is a no-data value.
    """
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 0.0
    minimum = float(values.min())
    if minimum < 0 and (other_values := values[values > minimum]).size:
        low, high = _compute_percentiles(other_values)
        if 0 < high - low < low - minimum:
            return low, high
    return _compute_percentiles(values)


def _compute_percentiles(values: np.ndarray) -> tuple[float, float]:
    """Return the 0.1th and 99.9th percentiles of `values` [value], which are reordered."""
    rank = min(1 + values.size // 1000, (values.size - 1) // 2)
    values.partition((rank, -1 - rank))
    return float(values[rank]), float(values[-1 - rank])


def _select_window(low: float, high: float, *, is_float: bool) -> tuple[float, float]:
    """Return the values that become black and white, as a continuous function of the range from `low` to `high`."""
    black_level = min(low, 0.0)
    peak = high - black_level
    # Floats are assumed to reach 1. Integers of up to 14 bits are stretched to white, and from 2**15 are full-range.
    width = max(peak, 1.0 if is_float else float(np.interp(peak, (255, 2**14, 2**15), (255, 2**14, 2**16 - 1))))
    if high == low:
        return black_level, black_level + width
    # A narrow range, such as temperatures in kelvin, would get few levels. An integer step never exceeds one level.
    narrow_black_level = low if is_float else max(black_level, min(low, high - 255))
    narrow_white_level = high if is_float else max(high, narrow_black_level + 255)
    fraction = (high - low) / width
    return (
        float(np.interp(fraction, NARROW_RANGE_FRACTIONS, (narrow_black_level, black_level))),
        float(np.interp(fraction, NARROW_RANGE_FRACTIONS, (narrow_white_level, black_level + width))),
    )
