"""Kernel ridge regression on one block of features, with exact held-out predictions.

With `A = (kernel + ridge * I)^-1`, what a fit to all samples but the group `g` predicts for them is
`targets[g] - A[g, g]^-1 (A @ targets)[g]`. So nothing is ever refitted.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.kernel_em.options import KernelEMOptions

# A dimension's variance is estimated as if this many more samples had the typical one.
VARIANCE_PRIOR_SAMPLES = 2
# Keeps the landmarks' kernel invertible in fp32 when some are nearly the same.
JITTER = 1e-3
ROWS_PER_BATCH = 4096


def sample_rows(count: int, limit: int, device: torch.device) -> Tensor:
    """All rows, or `limit` of them: the same ones every time, whatever pattern their order has."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:limit].sort().values.to(device)


def standardize(features: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """Unit rows. A few dimensions of a model's features vary far more than the rest, and would decide every angle."""
    return F.normalize((features - mean) / scale, dim=1)


def compute_kernel(cosines: Tensor, sharpness: Tensor | float) -> Tensor:
    """The Gaussian kernel of unit vectors."""
    return (cosines - 1).mul_(sharpness).exp_()


class BlockPredictor(NamedTuple):
    """A fitted ridge, for new samples."""

    mean: Tensor
    scale: Tensor
    sharpness: Tensor
    # [landmark, dim], standardised.
    landmarks: Tensor
    # [landmark, output]
    coefficients: Tensor
    # [dim, output] and [output]. Zero where every sample is a landmark.
    linear: Tensor
    constant: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """[sample, output]"""
        # An exported model cannot have a number of passes that depends on its batch.
        batches = [features] if torch.compiler.is_compiling() else features.split(ROWS_PER_BATCH)
        parts = (standardize(part, self.mean, self.scale) for part in batches)
        return self.constant + torch.cat(
            [
                compute_kernel(rows @ self.landmarks.T, self.sharpness) @ self.coefficients + rows @ self.linear
                for rows in parts
            ]
        )


class _ExactKernel:
    def __init__(self, rows: Tensor, options: KernelEMOptions) -> None:
        self.landmarks = rows
        # A sample at the mean has no direction, and still has a kernel of 1 with itself.
        matrix = compute_kernel(rows @ rows.T, options.sharpness).fill_diagonal_(1 + options.ridge)
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix))

    def solve(self, targets: Tensor) -> Tensor:
        return self.inverse @ targets

    def get_inverse_blocks(self, groups: Tensor) -> Tensor:
        return self.inverse[groups[:, :, None], groups[:, None, :]]

    def compute_coefficients(self, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        linear = targets.new_zeros(self.landmarks.shape[1], targets.shape[1])
        return self.solve(targets), linear, linear[0].clone()


class _LowRankKernel:
    """The kernel's constant and linear terms are exact, and Nyström's approximation gives the rest.

    The linear term holds most of the kernel, so a class loses little by having no landmark.
    """

    def __init__(self, rows: Tensor, options: KernelEMOptions) -> None:
        self.rows, self.sharpness = rows, options.sharpness
        self.constant, self.slope = math.exp(-options.sharpness), options.sharpness * math.exp(-options.sharpness)
        self.landmarks = rows[sample_rows(len(rows), options.landmarks, rows.device)]
        among_landmarks = self._compute_residual_kernel(self.landmarks).fill_diagonal_(
            1 - self.constant - self.slope + JITTER
        )
        self.landmark_factor = torch.linalg.cholesky(among_landmarks)
        basis = torch.cat([self._compute_basis(part) for part in rows.split(ROWS_PER_BATCH)])
        # What the basis misses of a sample's kernel with itself acts as more ridge.
        missed = (1 - basis.square().sum(1, keepdim=True)).clamp(min=0)
        self.precision = 1 / (options.ridge + missed)
        gram = torch.eye(basis.shape[1], dtype=torch.float64, device=rows.device)
        for part, precision in zip(basis.split(ROWS_PER_BATCH), self.precision.split(ROWS_PER_BATCH), strict=True):
            gram += part.T @ (part * precision)
        self.gram_factor = torch.linalg.cholesky(gram).float()
        # By Woodbury's identity, the inverse is `diag(precision) - correction @ correction.T`.
        self.correction = torch.linalg.solve_triangular(
            self.gram_factor.T, basis.mul_(self.precision), upper=True, left=False
        )

    def _compute_residual_kernel(self, rows: Tensor) -> Tensor:
        cosines = rows @ self.landmarks.T
        return compute_kernel(cosines, self.sharpness) - self.constant - self.slope * cosines

    def _compute_basis(self, rows: Tensor) -> Tensor:
        rest = torch.linalg.solve_triangular(
            self.landmark_factor.T, self._compute_residual_kernel(rows), upper=True, left=False
        )
        return torch.cat([rows.new_full((len(rows), 1), self.constant**0.5), self.slope**0.5 * rows, rest], 1)

    def solve(self, targets: Tensor) -> Tensor:
        return self.precision * targets - self.correction @ (self.correction.T @ targets)

    def get_inverse_blocks(self, groups: Tensor) -> Tensor:
        correction = self.correction[groups]
        return torch.diag_embed(self.precision[groups, 0]) - correction @ correction.mT

    def compute_coefficients(self, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weights = torch.linalg.solve_triangular(self.gram_factor.T, self.correction.T @ targets, upper=True)
        of_constant, of_linear, of_rest = weights.split([1, self.rows.shape[1], len(self.landmarks)])
        coefficients = torch.linalg.solve_triangular(self.landmark_factor.T, of_rest, upper=True)
        # The predictor applies the whole kernel to the landmarks, so its first two terms are taken out again.
        linear = self.slope**0.5 * of_linear - self.slope * self.landmarks.T @ coefficients
        return coefficients, linear, self.constant**0.5 * of_constant[0] - self.constant * coefficients.sum(0)


class StandardizedFeatures(NamedTuple):
    """A block's features as unit `rows`, and the statistics that made them."""

    rows: Tensor
    mean: Tensor
    scale: Tensor

    @classmethod
    def from_features(cls, features: Tensor) -> StandardizedFeatures:
        """Standardise by the features' own statistics."""
        variance, mean = torch.var_mean(features, 0, correction=0)
        typical = variance[variance > 0].median().nan_to_num(1)
        scale = (variance + VARIANCE_PRIOR_SAMPLES / len(features) * typical).sqrt()
        return cls(standardize(features, mean, scale), mean, scale)


class KernelRidge:
    """`groups` hold every sample once. Each is [group, member], for the groups of one size."""

    def __init__(self, block: StandardizedFeatures, groups: Sequence[Tensor], options: KernelEMOptions) -> None:
        self.block, self.groups, self.sharpness = block, groups, options.sharpness
        self.kernel = (_ExactKernel if len(block.rows) <= options.max_exact else _LowRankKernel)(block.rows, options)
        self.group_inverses = [torch.linalg.inv(self.kernel.get_inverse_blocks(members)) for members in groups]

    def predict_leave_group_out(self, targets: Tensor) -> Tensor:
        """For each sample, what a fit to all samples outside its group predicts. `targets` is [sample, output]."""
        solved = self.kernel.solve(targets)
        for members, inverse in zip(self.groups, self.group_inverses, strict=True):
            solved[members] = inverse * solved[members] if members.shape[1] == 1 else inverse @ solved[members]
        return targets - solved

    def build_predictor(self, targets: Tensor) -> BlockPredictor:
        """The fit to all samples."""
        statistics = self.block.mean, self.block.scale, targets.new_tensor(self.sharpness)
        return BlockPredictor(*statistics, self.kernel.landmarks, *self.kernel.compute_coefficients(targets))
