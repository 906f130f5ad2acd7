"""Entropic optimal transport by Sinkhorn iterations, for NA-MVP, NLPrompt and KernelEM."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

CONVERGENCE_CHECK_INTERVAL = 10


class TransportSolution(NamedTuple):
    """`plan` is [row, column, *batch], and `column_bias` [column, *batch]."""

    plan: Tensor
    # Each row of the plan is proportional to `exp(scores + column_bias)`.
    column_bias: Tensor


@torch.no_grad()
def solve_sinkhorn(
    scores: Tensor,
    row_mass: float,
    column_mass: Tensor | float,
    *,
    max_iterations: int,
    tolerance: float = 0.0,
    rows_are_upper_bounds: bool = False,
) -> TransportSolution:
    """Maximize `<plan, scores> + entropy(plan)` for `scores` [row, column, *batch], which are `-cost / epsilon`.

    Columns sum to `column_mass`. Rows sum to `row_mass`, or with `rows_are_upper_bounds` to at most `row_mass`. The
    solver stops before `max_iterations` once the relative change of every column's scale is below `tolerance`.
    Without a tolerance, every problem in a batch runs the same iterations, so none depends on the others.
    `scores` is overwritten. Use float64 if its range exceeds 60.

    >>> scores = torch.tensor([[9.0, 0.0], [8.0, 7.0]])
    >>> solve_sinkhorn(scores, 0.5, 0.5, max_iterations=100).plan.argmax(1).tolist()
    [0, 1]
    """
    # The shifts put a 1 into every row and column of the kernel, so that none underflows entirely.
    if not rows_are_upper_bounds:
        scores.sub_(scores.amax(1, keepdim=True))
    column_shift = scores.amax(0)
    # The clamp avoids subnormal numbers, on which processors are many times slower.
    kernel = scores.sub_(column_shift).clamp_(min=0.7 * math.log(torch.finfo(scores.dtype).tiny)).exp_()
    is_batched = kernel.ndim > 2
    row_scale = torch.ones_like(kernel[:, 0])
    column_scale = torch.ones_like(column_shift)
    for iteration in range(max_iterations):
        if iteration or not rows_are_upper_bounds:
            row_scale = row_mass / ((kernel * column_scale).sum(1) if is_batched else kernel @ column_scale)
            if rows_are_upper_bounds:
                row_scale.clamp_(max=1)  # Under an upper bound, a row is only ever scaled down.
        previous_scale = column_scale
        column_scale = column_mass / ((kernel * row_scale[:, None]).sum(0) if is_batched else row_scale @ kernel)
        checks_convergence = tolerance and iteration % CONVERGENCE_CHECK_INTERVAL == 0
        if checks_convergence and (column_scale / previous_scale - 1).abs().max() < tolerance:
            break
        if rows_are_upper_bounds and iteration and column_scale.is_cpu and torch.equal(column_scale, previous_scale):
            break  # No bound is active, so further iterations would change nothing.
    return TransportSolution(kernel.mul_(row_scale[:, None]).mul_(column_scale), column_scale.log() - column_shift)
