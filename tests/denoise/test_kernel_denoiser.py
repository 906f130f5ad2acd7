from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from noisyprompt.denoise.kernel_denoiser import KernelEMDenoiser, build_kernel_em_verdict
from noisyprompt.kernel_em.result import LabelPosterior
from tests.support.denoising import GIVEN_LABELS, IS_MISLABELED, TRUE_LABELS, build_denoiser_context, build_trainer_node


@pytest.mark.parametrize(
    ("can_miss_errors", "has_equal_class_sizes", "dropped_count"),
    [(True, False, 6), (False, False, 0), (True, True, 0)],
)
def test_verdict_drops_targets_without_out_of_sample_support(can_miss_errors, has_equal_class_sizes, dropped_count):
    no_samples = torch.zeros(24, dtype=torch.bool)
    label_posterior = LabelPosterior(
        posterior=F.one_hot(GIVEN_LABELS).float(),
        given_labels=GIVEN_LABELS,
        is_confirmed=no_samples,
        is_outlier=no_samples,
        is_label_issue=no_samples,
        is_foreign=no_samples,
        outlier_scores=torch.ones(24),
        cluster_ids=torch.zeros(24),
        out_of_sample_labels=TRUE_LABELS,
    )
    fit = SimpleNamespace(can_miss_errors=can_miss_errors)
    label_model = SimpleNamespace(label_posterior=label_posterior, fit=fit, error_rate_range=(0, 0.5), warnings=())
    task = SimpleNamespace(given_labels=GIVEN_LABELS, has_equal_class_sizes=has_equal_class_sizes)
    verdict = build_kernel_em_verdict(label_model, task)
    assert ((~verdict.keep).sum(), (~verdict.keep & IS_MISLABELED).sum()) == (dropped_count, dropped_count)
    denoiser = KernelEMDenoiser(build_trainer_node(), build_denoiser_context(), 0)
    batches = denoiser.batches(verdict, 4, torch.Generator().manual_seed(0))
    assert [int(verdict.keep[indices].sum()) for indices in batches] == [4] * 32
