"""NLPrompt (Pan et al., 2025): a label is clean if it equals the optimal-transport pseudo-label."""

import torch
from torch import Tensor

from noisyprompt.config.method_options import NLPromptOptions
from noisyprompt.denoise.transport import transport_labels
from noisyprompt.denoise.verdict import Denoiser, Scorer, Verdict, shuffled
from noisyprompt.plugins import read_options


class NLPrompt(Denoiser):
    """Flags noisy labels as `suspect`, for which the loss is `1 - p`. It neither drops nor relabels a sample."""

    needs_class_names = True

    def judge(self, epoch: int, scores: Scorer) -> Verdict:
        # The cost is -log p, as the method is described. The authors' code applies the softmax twice, which gives -p.
        affinity = scores().logits.log_softmax(1)
        epsilon = read_options(NLPromptOptions, self.options).epsilon
        return self.by_agreement(transport_labels(affinity, self.evidence.class_shares(), epsilon))

    def batches(self, verdict: Verdict, size: int, generator: torch.Generator) -> list[Tensor]:
        """Return a pass over the clean samples of `verdict`, then over its noisy samples, with partial batches."""
        indices = shuffled(verdict.keep, generator)
        partitions = indices[~verdict.suspect[indices]], indices[verdict.suspect[indices]]
        return [batch for partition in partitions if len(partition) for batch in partition.split(size)]
