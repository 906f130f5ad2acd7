"""JoAPR (Guo and Gu, 2024): partition the labels by two thresholds on a loss mixture, and refurbish them."""

import math
import warnings
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from torch import Tensor

from noisyprompt.config.method_options import JoAPROptions
from noisyprompt.denoise.losses import Labels
from noisyprompt.denoise.verdict import Denoiser, Scorer, Scores, Verdict, cycled_batches
from noisyprompt.plugins import ConfigNode, read_options

LOSS_WINDOW_EPOCHS = 5
INITIAL_POSTERIOR_THRESHOLD = 0.5
# In `for_loss`, selects the warm-up loss. Real label weights are from 0 to 1.
WARMUP_SENTINEL = -1.0


def compute_entropy(logits: Tensor) -> Tensor:
    """Return the entropy [sample] of the softmax of `logits` [sample, class]."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def compute_loss_threshold(means: np.ndarray, standard_deviations: np.ndarray) -> float:
    """Return the loss above the clean mean at which the clean density falls to twice the noisy density, or NaN.

    `means` and `standard_deviations` hold the clean component's value, then the noisy component's.
    """
    (clean_mean, noisy_mean), (clean_variance, noisy_variance) = means, standard_deviations**2
    quadratic = noisy_variance - clean_variance
    linear = 2 * (noisy_mean * clean_variance - clean_mean * noisy_variance)
    constant = (
        clean_mean**2 * noisy_variance
        - noisy_mean**2 * clean_variance
        + clean_variance * noisy_variance * math.log(4 * clean_variance / noisy_variance)
    )
    with np.errstate(all="ignore"):
        # This form of the quadratic formula also holds for equal variances, where `quadratic` is 0.
        return float(-2 * constant / (linear + np.sqrt(linear**2 - 4 * quadratic * constant)))


class JoAPR(Denoiser):
    """The verdict's `for_loss` is the weight of each given label in its mix with the model's prediction."""

    needs_class_names = True

    def judge(self, epoch: int, scores: Scorer) -> Verdict:
        if epoch >= read_options(JoAPROptions, self.options).supervised_epochs:
            return self.report(epoch, scores)
        verdict = super().judge(epoch, scores)
        return replace(verdict, for_loss=torch.full_like(verdict.score, WARMUP_SENTINEL))

    def report(self, epoch: int, scores: Scorer) -> Verdict:
        logits = scores().logits
        losses = F.cross_entropy(logits, self.given_labels, reduction="none") + compute_entropy(logits)
        scaled_losses = (losses - losses.min()) / (losses.max() - losses.min()).clamp(min=1e-12)
        previous_losses = self.state.get("losses", [])
        self.state["losses"] = [*previous_losses, scaled_losses][-LOSS_WINDOW_EPOCHS:]
        clean_posterior, is_clean = self._partition_samples(torch.stack(self.state["losses"]).mean(0))

        label_weights = clean_posterior * self.at_given(logits.softmax(1)) if previous_losses else clean_posterior
        predicted_labels = logits.argmax(1)
        target = torch.where(is_clean, self.given_labels, predicted_labels)
        return Verdict(
            keep=torch.ones_like(is_clean),
            target=target,
            suspect=target != self.given_labels,
            score=clean_posterior,
            predicted_label=predicted_labels,
            for_loss=label_weights * is_clean,
        )

    def _partition_samples(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the clean posterior [sample] of `losses`, and a bool mask of samples that pass either threshold."""
        values = losses.cpu().double().numpy()[:, None]
        mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=self.seed)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The method specifies at most ten iterations.
            mixture.fit(values)
        order = mixture.means_.ravel().argsort()
        posterior = mixture.predict_proba(values)[:, order[0]]
        # The authors' code passes the variances as standard deviations, and their results come from that code.
        loss_threshold = compute_loss_threshold(mixture.means_.ravel()[order], mixture.covariances_.ravel()[order])
        # The posterior threshold is the noise rate, as estimated with the previous posterior threshold.
        self.state["threshold"] = float(np.mean(posterior <= self.state.get("threshold", INITIAL_POSTERIOR_THRESHOLD)))
        is_clean = (values[:, 0] < loss_threshold) | (posterior > self.state["threshold"])
        return torch.from_numpy(posterior).to(losses), torch.from_numpy(is_clean).to(losses.device)

    def batches(self, verdict: Verdict, size: int, generator: torch.Generator) -> list[Tensor]:
        """Concatenate `size` clean and `size` noisy samples for each step. The smaller partition is cycled."""
        assert verdict.for_loss is not None
        masks = [mask for mask in (verdict.for_loss != 0, verdict.for_loss == 0) if mask.any()]
        step_count = max(max(int(mask.sum()) // size, 1) for mask in masks)
        partition_batches = [cycled_batches(mask, size, step_count, generator) for mask in masks]
        return [torch.cat(batches) for batches in zip(*partition_batches, strict=True)]


def compute_loss(options: ConfigNode, scores: Scores, labels: Labels) -> Tensor:
    """Return the cross-entropy on a sharpened mix of `labels` and `scores`, plus a uniform-prior regularizer.

    During the warm-up it is the cross-entropy on `labels` with a confidence penalty. `options` is the `TRAINER` node.
    """
    joapr = read_options(JoAPROptions, options)
    logits, label_weights = scores.logits, labels.for_loss[:, None]
    warmup_loss = F.cross_entropy(logits, labels.target) - joapr.entropy_weight * compute_entropy(logits).mean()

    one_hot_labels = torch.zeros_like(logits).scatter(1, labels.target[:, None], 1.0)
    mixed_labels = torch.lerp(logits.detach().softmax(1), one_hot_labels, label_weights.clamp(min=0))
    soft_target = (joapr.sharpening * mixed_labels.log()).softmax(1)
    log_mean_prediction = logits.log_softmax(1).logsumexp(0) - math.log(len(logits))
    prior_divergence = -log_mean_prediction.mean() - math.log(logits.shape[1])
    refurbished_loss = F.cross_entropy(logits, soft_target) + joapr.prior_weight * prior_divergence
    # A Python branch on a tensor's value could not be captured in a CUDA graph.
    return torch.where(labels.for_loss[0] == WARMUP_SENTINEL, warmup_loss, refurbished_loss)
