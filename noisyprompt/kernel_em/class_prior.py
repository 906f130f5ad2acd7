"""The class prior, and the bias on the logits that pulls the predicted class frequencies toward it."""

from typing import Protocol

import torch
from torch import Tensor

from noisyprompt._internal.sinkhorn import solve_sinkhorn
from noisyprompt.kernel_em.dirichlet import shrink_counts

QUOTA_STEPS = 20
SOFT_STEPS = 10
# The bias is this times the log of a class's prior over its frequency. Without any, similar classes merge under heavy
# noise. As a quota, it would move any number of confident samples into a class.
PRIOR_STRENGTH = 5.0
PRIOR_STRENGTHS_PER_CLASS = [2.0**power for power in range(-4, 13)]


class ClassPrior(Protocol):
    """Each method takes tensors [sample, class]."""

    # The weight of the zero-shot probabilities in the initial posterior.
    initial_text_weight: float

    def compute_bias(self, logits: Tensor, previous_bias: Tensor) -> Tensor:
        """The bias [class] to add to the logits."""

    def compute_posterior(self, log_joint: Tensor) -> Tensor:
        """Turn each sample's log prior plus log likelihood into its posterior."""

    def update(self, posterior: Tensor) -> None:
        """Estimate the prior from `posterior`."""


class UniformClassPrior:
    """For a protocol that guarantees equally large classes. They hold the fit in place, so text may weigh more."""

    initial_text_weight = 0.75

    def _balance(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return solve_sinkhorn(logits, 1 / len(logits), 1 / logits.shape[1], max_iterations=QUOTA_STEPS)

    def compute_bias(self, logits: Tensor, previous_bias: Tensor) -> Tensor:
        change = self._balance(logits + previous_bias)[1]
        return previous_bias + change - change.mean()

    def compute_posterior(self, log_joint: Tensor) -> Tensor:
        plan = self._balance(log_joint)[0]
        return plan.div_(plan.sum(1, keepdim=True))

    def update(self, posterior: Tensor) -> None:
        pass


class EstimatedClassPrior:
    """For any other data."""

    initial_text_weight = 0.5

    def __init__(self, given_one_hot: Tensor) -> None:
        self.label_counts = given_one_hot.sum(0) + 0.5
        self.update(given_one_hot)

    def compute_bias(self, logits: Tensor, previous_bias: Tensor) -> Tensor:
        # One exponential serves all steps, as each only scales the columns.
        prior, change = (logits + previous_bias).softmax(1).clamp_(min=1e-20), torch.zeros_like(previous_bias)
        for _ in range(SOFT_STEPS):
            scales = change.exp()
            received = (1 / (prior @ scales)) @ prior * scales / len(prior)
            target_bias = PRIOR_STRENGTH * (self.probabilities / received.clamp(min=1e-9)).log()
            change += (target_bias - previous_bias - change) / (1 + PRIOR_STRENGTH)
        return previous_bias + change

    def compute_posterior(self, log_joint: Tensor) -> Tensor:
        return log_joint.softmax(1)

    def update(self, posterior: Tensor) -> None:
        # Halfway to the labels' frequencies. With the posterior's alone, a class slowly absorbs a similar one.
        counts = ((posterior.sum(0) + 0.5) * self.label_counts).sqrt()[None]
        strengths = [counts.numel() * strength for strength in PRIOR_STRENGTHS_PER_CLASS]
        self.probabilities = shrink_counts(counts, torch.full_like(counts, 1 / counts.numel()), strengths)[0]
