"""Fit the weight of each kind of score to the likelihood of the given labels."""

import torch
from torch import Tensor

# Of the normal prior on each log weight.
PRIOR_PRECISION = 3.0
MAX_LOG_STEP = 0.5


def improve_weights(
    weights: Tensor, expected: Tensor, scores: Tensor, prior: Tensor, posterior: Tensor, sample_weights: Tensor
) -> Tensor:
    """One step of Fisher scoring on the log weights of `scores` [kind, sample, class].

    `prior` and `posterior` are [sample, class], without and with a sample's own labels.
    """
    # The softmax absorbs a shift of a row, and the bias a shift of a column.
    scores = scores - (scores * prior).sum(2, keepdim=True)
    prior, posterior = prior * sample_weights[:, None], posterior * sample_weights[:, None]
    scores -= (scores * prior).sum(1, keepdim=True) / prior.sum(0).clamp(min=1e-9)
    slopes = scores.flatten(1).mul_(weights[:, None])
    gradient = slopes @ (posterior - prior).flatten() - PRIOR_PRECISION * (weights / expected).log()
    information = (slopes * prior.flatten()) @ slopes.T
    information.diagonal().add_(PRIOR_PRECISION)
    return weights * torch.linalg.solve(information, gradient).clamp(-MAX_LOG_STEP, MAX_LOG_STEP).exp()
