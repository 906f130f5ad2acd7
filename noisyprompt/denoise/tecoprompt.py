"""TecoPrompt: an optimal-transport pseudo-label replaces a label once it has been stable for several epochs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.config.method_options import TecoPromptOptions
from noisyprompt.denoise.losses import Labels, generalize
from noisyprompt.denoise.transport import transport_labels
from noisyprompt.denoise.verdict import Denoiser, Scorer, Scores, Verdict, full_batches, shuffled
from noisyprompt.plugins import ConfigNode, read_options

# The confidence groups. Each has its own loss.
CLEAN, MIDDLE, NOISY = range(3)


class TecoPrompt(Denoiser):
    """The verdict's `for_loss` is each sample's confidence group."""

    needs_class_names = True

    def judge(self, epoch: int, scores: Scorer) -> Verdict:
        options, state = read_options(TecoPromptOptions, self.options), self.state
        # Augmented views, so that a stable pseudo-label is also consistent across crops.
        probabilities = scores(training_views=True).logits.softmax(1)
        confidence, pseudo_labels = transport_labels(probabilities, self.evidence.class_shares(), options.epsilon).max(
            1
        )

        smoothed_confidence = torch.lerp(confidence, state.get("smoothed", confidence), options.smoothing)
        # The number of consecutive epochs with this pseudo-label at `rewrite_confidence` or more.
        stable_epochs = state.get("streak", 0) * (pseudo_labels == state.get("proposed", pseudo_labels)) + 1
        stable_epochs = stable_epochs * (confidence >= options.rewrite_confidence)
        labels = state.get("labels", self.given_labels)
        is_agreeing, is_stable = pseudo_labels == labels, stable_epochs >= options.window

        groups = torch.full_like(labels, NOISY)
        groups[is_stable | (is_agreeing & (smoothed_confidence >= options.middle_confidence))] = MIDDLE
        groups[is_agreeing & (smoothed_confidence >= options.clean_confidence)] = CLEAN
        labels = torch.where(is_stable, pseudo_labels, labels)
        # These keys are stored in `resume.pt`.
        state.update(smoothed=smoothed_confidence, streak=stable_epochs, proposed=pseudo_labels, labels=labels)

        return Verdict(
            keep=torch.ones_like(is_agreeing),
            target=labels,
            suspect=pseudo_labels != self.given_labels,
            score=self.at_given(probabilities),
            predicted_label=pseudo_labels,
            for_loss=groups,
        )

    def batches(self, verdict: Verdict, size: int, generator: torch.Generator) -> list[Tensor]:
        """Return one pass over each group of `verdict`. A middle group smaller than `size` joins the clean pass."""
        assert verdict.for_loss is not None
        indices = shuffled(verdict.keep, generator)
        groups = verdict.for_loss[indices]
        if (groups == MIDDLE).sum() < size:
            groups = torch.where(groups == MIDDLE, CLEAN, groups)
        return [batch for group in (CLEAN, MIDDLE, NOISY) for batch in full_batches(indices[groups == group], size)]


def compute_loss(options: ConfigNode, scores: Scores, labels: Labels) -> Tensor:
    """Return the mean loss of `scores`: cross-entropy, GCE or `1 - p` for the clean, middle or noisy `labels`."""
    exponent = read_options(TecoPromptOptions, options).gce_q
    losses = F.cross_entropy(scores.logits, labels.target, reduction="none")
    robust_losses = torch.where(labels.for_loss == MIDDLE, generalize(losses, exponent), generalize(losses, 1))
    return torch.where(labels.for_loss == CLEAN, losses, robust_losses).mean()
