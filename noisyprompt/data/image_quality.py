"""Detect blank, very dark and very blurred images."""

import math

import numpy as np
from PIL import Image

QUALITY_ISSUES = ("blank", "dark", "blurry")
# The measures are cached, so a change to them needs another `QUALITY_KEY_PREFIX`. The thresholds are not.
QUALITY_DTYPE = np.dtype([("value_range", "u1"), ("peak_level", "u1"), ("sharpness", "<f2")])
# Blur is relative to the image's size, as an encoder sees it. A larger image is reduced to this many pixels.
MEASURED_PIXELS = 64 * 64
PEAK_QUANTILE = 0.999
MAX_BLANK_VALUE_RANGE = 2
MAX_DARK_PEAK_LEVEL = 24
MAX_BLURRY_SHARPNESS = 0.6


def measure_quality(image: Image.Image) -> bytes:
    """Return a `QUALITY_DTYPE` record of the RGB `image`.

    `value_range` and `peak_level` are the maxima, over the channels, of their range and of their `PEAK_QUANTILE`.
    """
    cumulative_counts = np.array(image.histogram()).reshape(3, 256).cumsum(1)
    pixel_count = image.width * image.height
    value_range = ((cumulative_counts > 0) & (cumulative_counts < pixel_count)).sum(1).max()
    peak_level = (cumulative_counts < PEAK_QUANTILE * pixel_count).sum(1).max()
    return np.array((value_range, peak_level, _compute_sharpness(image)), QUALITY_DTYPE).tobytes()


def _compute_sharpness(image: Image.Image) -> float:
    """Return the ratio of the norms of the second and first differences of `image`, or NaN if it has no edges.

    It depends on neither the contrast nor the area of a plain background. It is 1.4 for a step edge, and about
    0.7 / sigma after a Gaussian blur of sigma pixels.
    """
    scale = min(1.0, math.sqrt(MEASURED_PIXELS / (image.width * image.height)))
    size = math.ceil(scale * image.width), math.ceil(scale * image.height)
    # Averaging in floats removes the steps between 8-bit levels, which would count as edges.
    pixels = np.asarray(image.convert("F").resize(size, Image.Resampling.BOX))
    vertical, horizontal = pixels[1:] - pixels[:-1], pixels[:, 1:] - pixels[:, :-1]
    first_energy = np.square(vertical).sum() + np.square(horizontal).sum()
    second_energy = np.square(np.diff(vertical, axis=0)).sum() + np.square(np.diff(horizontal)).sum()
    return math.sqrt(second_energy / first_energy) if first_energy and min(size) > 2 else math.nan


def classify_quality(measures: np.ndarray) -> list[str]:
    """Return `blank`, `dark`, `blurry` or "" for each `QUALITY_DTYPE` record of `measures`: the first that applies."""
    conditions = [
        measures["value_range"] <= MAX_BLANK_VALUE_RANGE,
        measures["peak_level"] <= MAX_DARK_PEAK_LEVEL,
        measures["sharpness"] <= MAX_BLURRY_SHARPNESS,
    ]
    return np.select(conditions, QUALITY_ISSUES, "").tolist()
