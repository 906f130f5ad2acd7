"""Decide from their pixels whether two images are copies of one photograph.

Every pixel of the overlap must match, so that two images which differ only in a scratch or a stain do not.
"""

from enum import IntEnum

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from noisyprompt.data.alignment import refine_transforms, warp_images

# ITU-R BT.601, which Pillow, torchvision and OpenCV use for grayscale.
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# The longest side at which pixels are compared.
MAX_COMPARISON_SIDE = 1024
# The longest sides at which a transform is refined, in turn.
ALIGNMENT_SIDES = (32, 128)
# The limit on the error of `refine_transforms` at each of `ALIGNMENT_SIDES`.
MAX_ALIGNMENT_ERROR = 0.3
# The overlap must cover this fraction of each image.
MIN_OVERLAP = 0.35
# With fewer pixels, a free transform and color map make different objects of one shape equal.
MIN_ALIGNED_PIXELS = 40 * 40
# In pixels. The blur suppresses the artifacts of resampling and JPEG compression.
BLUR_SIGMA = 1.5
# A pixel may differ by this much out of 255, plus the effect of a misalignment by `MAX_SHIFT_PIXELS`.
PIXEL_TOLERANCE = 7
MAX_SHIFT_PIXELS = 0.3
# Compression spreads its errors, and a defect does not. So an error over this fraction of the tolerance is a defect too
# if it exceeds the 95th percentile by this factor.
MIN_DEFECT_RATIO = 0.4
MAX_PEAK_FACTOR = 4
# JPEG stores color at half the resolution of brightness.
CHROMA_WEIGHT = 0.5
# The RMS difference relative to the contrast: two images of open sea are close in absolute terms, but are not copies.
MAX_RELATIVE_DIFFERENCE = 0.08
# Values this close to 0 or 255 may have been clipped.
CLIPPING_MARGIN = 6
# Scales the errors where only one image is clipped. No color map explains the effect of compression on clipped pixels.
CLIPPED_WEIGHT = 0.4
MAX_COLOR_FIT_PIXELS = 20_000


class Match(IntEnum):
    """How two images are related. The values are stored in the cache."""

    NONE = 0
    # Equal after cropping, rotation, mirroring or a change of color.
    TRANSFORMED = 1
    # Equal but for size and compression.
    PLAIN = 2


def compare_images(source: Image.Image, target: Image.Image, transform: Tensor | None) -> Match:
    """Return how the RGB images `source` and `target` match.

    `transform` [3, 3] is an estimate of their alignment (see `alignment.py`). With None, only a plain match is tested.
    """
    if transform is None or torch.allclose(transform, torch.eye(3), atol=0.02):
        size = _limit_size(np.minimum(source.size, target.size), MAX_COMPARISON_SIDE)
        first, second = (_blur(_resize_to_array(image, size)) for image in (source, target))
        if _is_within_tolerance(first - second, first, second, np.ones(first.shape[1:], bool)):
            return Match.PLAIN
    if transform is None or min(source.width * source.height, target.width * target.height) < MIN_ALIGNED_PIXELS:
        return Match.NONE
    gray_images = source.convert("L"), target.convert("L")
    for side in ALIGNMENT_SIDES:
        sources, targets = _resize_to_common_scale(*gray_images, transform, side)
        (transform,), (error,) = refine_transforms(sources, targets, transform[None])
        if not error < MAX_ALIGNMENT_ERROR:
            return Match.NONE
    return Match.TRANSFORMED if _is_aligned_match(source, target, transform) else Match.NONE


def _is_aligned_match(source: Image.Image, target: Image.Image, transform: Tensor) -> bool:
    """Whether `source`, warped by `transform`, equals `target` up to a change of color."""
    sources, targets = _resize_to_common_scale(source, target, transform, MAX_COMPARISON_SIDE)
    warped, is_inside = warp_images(sources, transform[None], (targets.shape[2], targets.shape[3]))
    overlap = float(is_inside.float().mean())
    # The outermost pixels of the overlap are blended with whatever fills a rotated image's corners.
    mask = ndimage.minimum_filter(is_inside[0, 0].numpy(), 7, mode="constant")
    if min(overlap, overlap * abs(float(transform.det()))) < MIN_OVERLAP or mask.sum() < MIN_ALIGNED_PIXELS:
        return False
    first, second = (images[0].clamp(0, 255).numpy() for images in (warped, targets))
    if _is_grayscale_copy(first, second, mask) or _is_grayscale_copy(second, first, mask):
        first, second = _convert_to_luma(first), _convert_to_luma(second)
    first_blurred, second_blurred = _blur(first), _blur(second)
    # In both directions, because a color map can erase a defect of a unique color, but cannot create one.
    return all(
        _is_within_tolerance(_compute_color_residuals(inputs, outputs, mask), first_blurred, second_blurred, mask)
        for inputs, outputs in ((first, second), (second, first))
    )


def _limit_size(size: np.ndarray, max_side: int) -> tuple[int, int]:
    width, height = size
    scale = min(1, max_side / max(width, height))
    return max(2, round(scale * width)), max(2, round(scale * height))


def _resize_to_array(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Return the pixels [channel, height, width] of `image` at `size` (width, height)."""
    return np.array(image.resize(size, Image.Resampling.BICUBIC).split(), np.float32)


def _resize_to_common_scale(
    source: Image.Image, target: Image.Image, transform: Tensor, max_side: int
) -> tuple[Tensor, Tensor]:
    """Return both images as [1, channel, height, width], reduced so that neither has detail that the other lacks."""
    matrix = transform[:2, :2].numpy()
    source_pixels_along_target = np.linalg.norm(np.array(source.size)[:, None] * matrix, axis=0)
    target_size = _limit_size(np.minimum(target.size, source_pixels_along_target), max_side)
    target_pixels_along_source = np.linalg.norm(np.array(target_size)[:, None] * np.linalg.pinv(matrix), axis=0)
    source_size = _limit_size(np.minimum(source.size, target_pixels_along_source), 2 * max_side)
    sources, targets = (
        torch.from_numpy(_resize_to_array(image, size))[None]
        for image, size in ((source, source_size), (target, target_size))
    )
    return sources, targets


def _convert_to_luma(pixels: np.ndarray) -> np.ndarray:
    """Return the brightness [1, height, width] of `pixels` [channel, height, width]."""
    return pixels if len(pixels) == 1 else np.tensordot(np.array([LUMA_WEIGHTS], np.float32), pixels, 1)


def _is_grayscale_copy(copy: np.ndarray, original: np.ndarray, mask: np.ndarray) -> bool:
    """Whether `copy` [channel, height, width] is gray within `mask`, while `original` has more than a spot of color."""
    return bool(np.ptp(copy, 0)[mask].max() < 1 and np.mean(np.ptp(original, 0)[mask] > 2) > 0.2)


def _compute_color_residuals(inputs: np.ndarray, outputs: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the blurred difference of `outputs` from `inputs` under the best color map, all [channel, height, width].

    The map is quadratic in each channel and fitted within `mask`. It covers brightness, contrast, gamma and hue.
    """

    def make_features(pixels: np.ndarray) -> np.ndarray:
        values = pixels / 255 - 0.5
        return np.concatenate([np.ones_like(values[:1]), values, values**2])

    is_dark, is_bright = inputs < CLIPPING_MARGIN, inputs > 255 - CLIPPING_MARGIN
    is_output_clipped = (outputs < CLIPPING_MARGIN) | (outputs > 255 - CLIPPING_MARGIN)
    is_clipped = (is_dark | is_bright | is_output_clipped).any(0)
    indices = np.flatnonzero(mask & ~is_clipped)
    indices = indices[:: 1 + len(indices) // MAX_COLOR_FIT_PIXELS]
    # Fitted to blurred pixels, or the map would mistake a loss of sharpness for a loss of contrast.
    input_colors, output_colors = (
        _blur(pixels * ~is_clipped * mask).reshape(len(pixels), -1)[:, indices].astype(float)
        for pixels in (inputs, outputs)
    )
    coverage = _blur((mask & ~is_clipped)[None].astype(np.float32)).ravel()[indices]
    design, changes = make_features(input_colors / coverage), (output_colors - input_colors) / coverage
    # The penalty keeps colors that do not occur unchanged.
    gram = design @ design.T + (1e-5 * len(indices) + 1e-3) * np.eye(len(design))
    coefficients = np.linalg.solve(gram, design @ changes.T).T.astype(np.float32)
    predictions = np.clip(inputs + np.tensordot(coefficients, make_features(inputs), 1), 0, 255)
    residuals = _blur((outputs - predictions) * mask)
    # For a clipped input, the output may be anywhere between the prediction and the end of the range.
    residuals -= residuals.clip(-_blur(is_dark * predictions), _blur(is_bright * (255 - predictions)))
    is_clipped_in_one = ndimage.maximum_filter(((is_dark | is_bright) != is_output_clipped).any(0), 5)
    return np.where(is_clipped_in_one, CLIPPED_WEIGHT * residuals, residuals)


def _is_within_tolerance(residuals: np.ndarray, first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> bool:
    """Whether the `residuals` of the blurred `first` and `second` [channel, height, width] are small within `mask`."""
    luma_residuals = _convert_to_luma(residuals)
    errors = np.maximum(np.abs(luma_residuals[0]), CHROMA_WEIGHT * np.abs(residuals - luma_residuals).max(0))[mask]
    variance = min(pixels.var((1, 2), where=mask).mean() for pixels in (first, second))
    if not np.mean(errors**2) < MAX_RELATIVE_DIFFERENCE**2 * variance:
        return False
    if errors.max() <= MIN_DEFECT_RATIO * PIXEL_TOLERANCE:
        return True
    # The lower of the two slopes, so that a defect's own edges do not widen its tolerance.
    slopes = np.minimum(_compute_slopes(first), _compute_slopes(second))[mask]
    ratios = errors / (PIXEL_TOLERANCE + MAX_SHIFT_PIXELS * slopes)
    return bool(ratios.max() <= np.clip(MAX_PEAK_FACTOR * np.quantile(ratios, 0.95), MIN_DEFECT_RATIO, 1))


def _blur(pixels: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(pixels, BLUR_SIGMA, truncate=2, axes=(1, 2))


def _compute_slopes(pixels: np.ndarray) -> np.ndarray:
    """Return the steepest gradient [height, width] of any channel of `pixels` near each pixel."""
    vertical, horizontal = np.gradient(pixels, axis=(1, 2))
    return ndimage.maximum_filter(np.sqrt((vertical**2 + horizontal**2).max(0)), 5)
