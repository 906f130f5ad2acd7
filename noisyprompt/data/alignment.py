"""Estimate the affine transforms between pairs of grayscale images.

A transform [3, 3] maps the target's coordinates to the source's. Both run from -1 to 1, as in `F.affine_grid`.
"""

import math
from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

# The coarse search tries every combination of these values. `refine_transforms` converges from the nearest.
SEARCH_ANGLES_DEGREES = (0, -8, 8, -16, 16)
SEARCH_CROP_SCALES = (1.0, 0.88, 0.76, 0.64)
# The side in pixels of the target's central patch that the search compares. A rotation leaves no empty corner in it.
PATCH_SIDE = 8
PATCH_SCALE = 0.8
REFINEMENT_ITERATIONS = 6


def warp_images(images: Tensor, transforms: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Resample `images` [pair, channel, height, width] with `transforms` [pair, 3, 3] to `size` (height, width).

    Returns the result, and the bool mask [pair, 1, *size] of its pixels that lie inside `images`.
    """
    grid = F.affine_grid(transforms[:, :2], [len(images), 1, *size], align_corners=False)
    limits = 1 - 1 / grid.new_tensor([images.shape[3], images.shape[2]])
    is_inside = (grid.abs() <= limits + 1e-4).all(-1)[:, None]
    return F.grid_sample(images, grid, "bicubic", "border", align_corners=False), is_inside


def _make_transform(degrees: float, scale: float = 1.0, x: float = 0.0, y: float = 0.0) -> Tensor:
    cosine, sine = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
    return torch.tensor([[cosine, -sine, x], [sine, cosine, y], [0, 0, 1]])


@cache
def _make_search_space(side: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the crops and the orientations [count, 3, 3], each with the matrix that samples its patches."""
    crops = torch.stack(
        [
            _make_transform(degrees, scale, x, y)
            for degrees, scale in product(SEARCH_ANGLES_DEGREES, SEARCH_CROP_SCALES)
            for x, y in product(sorted({0.0, 0.7 * (scale - 1), 0.7 * (1 - scale)}), repeat=2)
        ]
    )
    mirror = torch.diag(torch.tensor([-1.0, 1, 1]))
    rotations = [_make_transform(degrees) for degrees in (0, 90, 180, 270)]
    orientations = torch.stack(rotations + [rotation @ mirror for rotation in rotations])

    def make_sampling_matrix(transforms: Tensor) -> Tensor:
        # Resampling is linear, so its matrix is the result for each image with a single nonzero pixel.
        basis = torch.eye(side**2).view(1, -1, side, side).expand(len(transforms), -1, -1, -1)
        patches, _ = warp_images(basis, transforms @ _make_transform(0, PATCH_SCALE), (PATCH_SIDE, PATCH_SIDE))
        patches = patches.flatten(2)
        return (patches - patches.mean(2, keepdim=True)).transpose(0, 1).flatten(1)

    return crops, make_sampling_matrix(crops), orientations, make_sampling_matrix(orientations)


def search_transforms(sources: Tensor, targets: Tensor) -> Tensor:
    """Return the crop, rotation and mirroring [pair, 3, 3] of each of `sources` that correlates best with its target.

    `sources` and `targets` are square thumbnails [pair, 1, side, side].
    """
    crops, crop_matrix, orientations, orientation_matrix = _make_search_space(sources.shape[-1])
    source_patches, target_patches = (
        F.normalize((images.flatten(1) @ matrix).unflatten(1, (-1, PATCH_SIDE**2)), dim=2)
        for images, matrix in ((sources, crop_matrix), (targets, orientation_matrix))
    )
    best_indices = (source_patches @ target_patches.mT).flatten(1).argmax(1)
    return crops[best_indices // len(orientations)] @ orientations[best_indices % len(orientations)].mT


def refine_transforms(sources: Tensor, targets: Tensor, transforms: Tensor) -> tuple[Tensor, Tensor]:
    """Improve `transforms` [pair, 3, 3] by Gauss-Newton steps (Lucas-Kanade, with a free gain and bias).

    `sources` and `targets` are [pair, 1, height, width], at least 2 pixels a side. Returns the transforms, and for each
    pair the RMS residual over the overlap relative to the target's standard deviation there.
    """
    size = height, width = targets.shape[2], targets.shape[3]
    x, y = F.affine_grid(torch.eye(2, 3)[None], [1, 1, *size], align_corners=False).flatten(1, 2).unbind(2)
    coordinates = torch.stack([x, y, torch.ones_like(x)], 1)
    for iteration in range(REFINEMENT_ITERATIONS + 1):
        warped, is_inside = warp_images(sources, transforms, size)
        # The outermost pixels of the overlap are blended with whatever fills a rotated image's corners.
        weights = (-F.max_pool2d(-is_inside.float(), 3, 1, 1)).flatten(1)
        count = weights.sum(1, keepdim=True).clamp(min=1)
        source_values, source_scale = _standardize(warped.flatten(1), weights, count)
        target_values, _ = _standardize(targets.flatten(1), weights, count)
        residuals = target_values - source_values
        if iteration == REFINEMENT_ITERATIONS:
            break
        y_slopes, x_slopes = torch.gradient(warped, spacing=(2 / height, 2 / width), dim=(2, 3))
        slopes = torch.cat([x_slopes, y_slopes], 1).flatten(2) * (weights / source_scale)[:, None]
        motion_columns = (slopes[:, :, None] * coordinates[:, None]).flatten(1, 2)
        jacobian = torch.cat([motion_columns, source_values[:, None], weights[:, None]], 1)
        hessian = jacobian @ jacobian.mT + 1e-3 * count[:, :, None] * torch.eye(8)
        steps = torch.linalg.solve_ex(hessian, jacobian @ residuals[:, :, None])[0][:, :6].nan_to_num()
        transforms = transforms @ (torch.eye(3) + F.pad(steps.view(-1, 2, 3).clamp(-0.2, 0.2), (0, 0, 0, 1)))
    errors = (residuals.square().sum(1) / count[:, 0]).sqrt()
    # Two flat images, or two without an overlap, have no residual either.
    return transforms, torch.where(target_values.square().sum(1) > count[:, 0] / 2, errors, torch.inf)


def _standardize(values: Tensor, weights: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Return `values` [pair, pixel] with mean 0 and variance 1 where `weights` is 1, else 0, and their scale."""
    centered = (values - (values * weights).sum(1, keepdim=True) / count) * weights
    scale = (centered.square().sum(1, keepdim=True) / count).sqrt().clamp(min=1)
    return centered / scale, scale
