"""The trainers' losses.

Each `compute_*_loss` takes `options` (the config's `TRAINER` node), the model's `scores` and the batch's `labels`,
and returns the scalar mean over the batch.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.config.method_options import NAMVPOptions, PoNDOptions, PTNLOptions
from noisyprompt.denoise.verdict import Scores, convert_to_hard_labels
from noisyprompt.plugins import ConfigNode, read_options


class Labels(NamedTuple):
    """The training targets and per-sample loss inputs of one batch, gathered from the epoch's `Verdict`."""

    # Class indices [batch] or soft labels [batch, class].
    target: Tensor
    # Bool mask [batch] of the given labels that are flagged as noisy (detected label errors).
    suspect: Tensor
    # The index [batch] of a random class other than the target, redrawn in each epoch.
    complementary_label: Tensor
    # The auxiliary per-sample loss input `Verdict.for_loss`, such as sample weights, or zeros.
    for_loss: Tensor
    # The index [batch] of each sample in the training set. The trainer always sets it.
    sample_index: Tensor | None = None

    @property
    def target_label(self) -> Tensor:
        """`target` as class indices [batch]."""
        return convert_to_hard_labels(self.target)


def generalize(cross_entropies: Tensor, exponent: float) -> Tensor:
    """Convert `cross_entropies` `-log p` into generalized cross-entropies `(1 - p^q) / q` (Zhang and Sabuncu, 2018).

    `exponent` is q. At 0 the result is the cross-entropy, and at 1 it is `1 - p`, half the mean absolute error.
    """
    return torch.expm1(-exponent * cross_entropies) / -exponent if exponent else cross_entropies


def compute_gce(logits: Tensor, target: Tensor, exponent: float) -> Tensor:
    """Return the mean generalized cross-entropy (GCE) of `logits` [batch, class] and `target`, with q = `exponent`."""
    return generalize(F.cross_entropy(logits, target, reduction="none"), exponent).mean()


def compute_cross_entropy_loss(options: ConfigNode, scores: Scores, labels: Labels) -> Tensor:
    """Return the cross-entropy of `scores.logits` and `labels.target`."""
    return F.cross_entropy(scores.logits, labels.target)


def compute_ptnl_loss(options: ConfigNode, scores: Scores, labels: Labels) -> Tensor:
    """Return the GCE of `scores.logits` and `labels.target`, with `PTNL.GCE_Q` of `options`."""
    return compute_gce(scores.logits, labels.target, read_options(PTNLOptions, options).gce_q)


def compute_pond_loss(options: ConfigNode, scores: Scores, labels: Labels) -> Tensor:
    """Return the GCE of `scores.logits` and `labels.target`, or the cross-entropy if `POND.LOSS` of `options` is ce."""
    pond = read_options(PoNDOptions, options)
    if pond.loss == "ce":
        return compute_cross_entropy_loss(options, scores, labels)
    return compute_gce(scores.logits, labels.target, pond.gce_q)


def compute_nlprompt_loss(options: ConfigNode, scores: Scores, labels: Labels) -> Tensor:
    """Return the cross-entropy of `scores.logits`, replaced by `1 - p` where `labels.suspect` is true."""
    losses = F.cross_entropy(scores.logits, labels.target, reduction="none")
    return torch.where(labels.suspect, generalize(losses, 1), losses).mean()


def compute_namvp_loss(options: ConfigNode, scores: Scores, labels: Labels) -> Tensor:
    """Return the GCE, plus NA-MVP's ITBP loss (Eq. 19) if `scores` has rejection logits.

    ITBP is a binary cross-entropy that accepts `labels.target` and rejects the other classes.
    """
    namvp = read_options(NAMVPOptions, options)
    gce_loss = compute_gce(scores.logits, labels.target, namvp.gce_q)
    if scores.rejection_logits is None:
        return gce_loss
    target = labels.target_label[:, None]
    positive_loss = F.softplus(scores.rejection_logits.gather(1, target))
    negative_losses = F.softplus(-scores.rejection_logits)
    if namvp.negatives == "explicit":
        negative_loss = negative_losses.gather(1, labels.complementary_label[:, None])
    else:
        negative_loss = negative_losses.scatter(1, target, 0.0).sum(1, keepdim=True) / (negative_losses.shape[1] - 1)
    return gce_loss + namvp.itbp_weight * (positive_loss + negative_loss).mean()
