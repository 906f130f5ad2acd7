"""A synthetic training set for denoisers: three classes of eight samples, of which two have the next class's label."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from noisyprompt.config.run_config import build_config
from noisyprompt.data.annotations import Annotations
from noisyprompt.denoise.verdict import DenoiserContext, build_agreement_verdict
from noisyprompt.kernel_em.fit import fit_kernel_em

TRUE_LABELS = torch.arange(3).repeat_interleave(8)
GIVEN_LABELS = torch.where(torch.arange(24) % 8 < 2, (TRUE_LABELS + 1) % 3, TRUE_LABELS)
IS_MISLABELED = GIVEN_LABELS != TRUE_LABELS


def build_trainer_node(settings=()):
    """Return a config's `TRAINER` node, with `settings` by key below it, such as `POND.SELECT`."""
    trainer_settings = {f"TRAINER.{key}": value for key, value in dict(settings).items()}
    return build_config({"DATASET.NAME": "demo"} | trainer_settings).to_node().TRAINER


def build_denoiser_context(true_labels=TRUE_LABELS, given_labels=GIVEN_LABELS, *, has_equal_class_sizes=True):
    """Image features lie near their class's axis. The `human` prompts are the axes; `description` is uninformative."""
    noise = 0.03 * torch.randn(len(true_labels), 32, generator=torch.Generator().manual_seed(0))
    image_features = F.normalize(torch.eye(32)[true_labels] + noise)
    text_features = {"human": torch.eye(32)[None, :3], "description": torch.eye(32)[None, [9, 9, 9]]}

    def get_kernel_em_verdict():
        fit = fit_kernel_em([image_features], Annotations.from_labels(given_labels.tolist(), 3))
        posterior = fit.label_posterior.posterior
        return replace(build_agreement_verdict(posterior, given_labels), target=posterior)

    return DenoiserContext(
        given_labels=given_labels,
        class_names="abc",
        has_equal_class_sizes=has_equal_class_sizes,
        logit_scale=10.0,
        image_features=lambda: image_features,
        text_features=text_features.get,
        get_kernel_em_verdict=get_kernel_em_verdict,
    )
