"""NA-MVP's label refinement: the noise-aware prompts select noisy labels, and optimal transport replaces them."""

import torch

from noisyprompt.config.method_options import NAMVPOptions
from noisyprompt.denoise.transport import transport_labels
from noisyprompt.denoise.verdict import Denoiser, Scorer, Verdict
from noisyprompt.plugins import read_options

# The entropic regularization of the transport, for each `RELABEL_COST`.
ALIGNED_EPSILON = 0.1
PROBABILITY_EPSILON = 0.01
# For cosines near 0.25, this is equivalent to CLIP's temperature.
LOG_COSINE_EPSILON = 0.04
MIN_COSINE = 1e-6


class NAMVP(Denoiser):
    """Trains on the given labels for `SUPERVISED_EPOCHS`, then on refined labels. It drops no sample."""

    needs_class_names = True

    def judge(self, epoch: int, scores: Scorer) -> Verdict:
        options = read_options(NAMVPOptions, self.options)
        if epoch < options.supervised_epochs or options.relabel == "none":
            return super().judge(epoch, scores)
        return self.report(epoch, scores)

    def report(self, epoch: int, scores: Scorer) -> Verdict:
        options = read_options(NAMVPOptions, self.options)
        logits, rejection_logits, global_logits = scores()
        assert global_logits is not None
        if options.relabel_cost == "aligned":
            # No loss trains the global logits, so they are much less accurate than the aligned logits.
            affinity, epsilon = logits.log_softmax(1), ALIGNED_EPSILON
        elif options.relabel_cost == "probability":
            affinity, epsilon = global_logits.softmax(1), PROBABILITY_EPSILON
        else:
            cosines = global_logits / self.evidence.logit_scale
            affinity, epsilon = cosines.clamp(min=MIN_COSINE).log(), LOG_COSINE_EPSILON
        pseudo_labels = transport_labels(affinity, self.evidence.class_shares(), epsilon).argmax(1)

        label_scores = self.at_given(logits.softmax(1))
        all_samples = torch.ones_like(label_scores, dtype=torch.bool)
        if rejection_logits is None or options.relabel == "all":
            is_noisy = all_samples
        else:
            # Eq. 17: a label is noisy if its clean probability is below its rejection probability.
            is_noisy = label_scores < self.at_given(rejection_logits).sigmoid()
        target = torch.where(is_noisy, pseudo_labels, self.given_labels)
        return Verdict(
            keep=all_samples,
            target=target,
            suspect=target != self.given_labels,
            score=label_scores,
            predicted_label=target,
        )
