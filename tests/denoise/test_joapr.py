import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import norm

from noisyprompt.denoise.joapr import WARMUP_SENTINEL, JoAPR, compute_loss, compute_loss_threshold
from noisyprompt.denoise.losses import Labels
from noisyprompt.denoise.verdict import Scores
from tests.support.denoising import GIVEN_LABELS, IS_MISLABELED, TRUE_LABELS, build_denoiser_context, build_trainer_node

TARGET = torch.tensor([0, 2, 3])


def test_warmup_loss_matches_formula():
    logits = torch.randn(3, 4)
    probabilities = logits.softmax(1)
    expected = F.cross_entropy(logits, TARGET) + 0.5 * (probabilities * probabilities.log()).sum(1).mean()
    labels = Labels(TARGET, None, None, for_loss=torch.full((3,), WARMUP_SENTINEL))
    torch.testing.assert_close(compute_loss(build_trainer_node(), Scores(logits), labels), expected)


def test_refurbished_loss_matches_formula():
    logits, label_weights = torch.randn(3, 4), torch.tensor([[1.0], [0.3], [0.0]])
    probabilities = logits.softmax(1)
    sharpened = (label_weights * F.one_hot(TARGET, 4) + (1 - label_weights) * probabilities) ** 2
    cross_entropy = -(sharpened / sharpened.sum(1, keepdim=True) * probabilities.log()).sum(1).mean()
    expected = cross_entropy + 0.5 * (0.25 * (0.25 / probabilities.mean(0)).log()).sum()
    labels = Labels(TARGET, None, None, for_loss=label_weights[:, 0])
    torch.testing.assert_close(compute_loss(build_trainer_node(), Scores(logits), labels), expected)


@pytest.mark.parametrize("deviations", [(0.05, 0.2), (0.2, 0.05), (0.1, 0.1)])
def test_loss_threshold_has_density_ratio_of_two(deviations):
    threshold = compute_loss_threshold(np.array([0.1, 0.7]), np.array(deviations))
    assert 0.1 < threshold < 0.7
    assert norm.pdf(threshold, 0.1, deviations[0]) == pytest.approx(2 * norm.pdf(threshold, 0.7, deviations[1]))


def test_judge_partitions_after_warmup_and_batches_pair_partitions():
    noise = 0.3 * torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
    scores = Scores(5.0 * F.one_hot(TRUE_LABELS) + noise)
    denoiser = JoAPR(build_trainer_node(), build_denoiser_context(), 0)
    assert denoiser.judge(0, lambda: scores).target.tolist() == GIVEN_LABELS.tolist()
    verdict = denoiser.judge(1, lambda: scores)
    assert (verdict.for_loss > 0.99).tolist() == (~verdict.suspect).tolist() == (~IS_MISLABELED).tolist()
    batches = denoiser.batches(verdict, 4, torch.Generator().manual_seed(0))
    assert [IS_MISLABELED[indices].tolist() for indices in batches] == [[False] * 4 + [True] * 4] * 4
    assert denoiser.judge(2, lambda: Scores(torch.zeros(24, 3))).score.isfinite().all()
