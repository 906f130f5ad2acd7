"""KernelEM's label posterior as a verdict. It needs no prompt model, and is the same in every epoch."""

import torch
from torch import Tensor

from noisyprompt.data.task import Task
from noisyprompt.denoise.verdict import Denoiser, Scorer, Verdict, cycled_batches
from noisyprompt.label_model.fitting import LabelModel

# A prompt needs about as many steps for few classes as for many, and with few classes each step is cheap.
MIN_STEPS_PER_EPOCH = 32


def build_kernel_em_verdict(label_model: LabelModel, task: Task) -> Verdict:
    """Return the verdict on the labeled training images of `task`, which are the first samples of `label_model`."""
    labeled = label_model.label_posterior.select(slice(len(task.given_labels)))
    keep = ~(labeled.is_outlier | labeled.is_foreign)
    if not task.has_equal_class_sizes and label_model.fit.can_miss_errors:
        # Many posteriors then just follow the given label, as they do for a cluster of out-of-distribution samples. A
        # prompt would memorize those, so keep only the targets that the out-of-sample prediction or a review confirms.
        keep &= (labeled.out_of_sample_labels == labeled.predicted_labels) | labeled.is_confirmed
    return Verdict(
        keep=keep,
        target=labeled.posterior,
        suspect=labeled.is_label_issue,
        score=labeled.label_scores,
        predicted_label=labeled.predicted_labels,
        outlier=labeled.is_outlier,
        notes={"estimated_noise_rate": labeled.error_rate, "noise_rate_range": list(label_model.error_rate_range)},
        warnings=label_model.warnings,
    )


class KernelEMDenoiser(Denoiser):
    """Uses KernelEM's posterior as soft labels."""

    def judge(self, epoch: int, scores: Scorer) -> Verdict:
        return self.evidence.get_kernel_em_verdict()

    def batches(self, verdict: Verdict, size: int, generator: torch.Generator) -> list[Tensor]:
        """Return as many batches as if `verdict` dropped no sample, since fewer would undertrain the prompt."""
        return cycled_batches(verdict.keep, size, max(len(verdict.keep) // size, MIN_STEPS_PER_EPOCH), generator)
