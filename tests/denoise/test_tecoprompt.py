from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from noisyprompt.denoise.losses import Labels
from noisyprompt.denoise.tecoprompt import CLEAN, MIDDLE, NOISY, TecoPrompt, compute_loss
from noisyprompt.denoise.verdict import Scores, build_agreement_verdict
from tests.support.denoising import GIVEN_LABELS, IS_MISLABELED, TRUE_LABELS, build_denoiser_context, build_trainer_node


def test_judge_relabels_only_after_stable_window():
    correct_logits = 5.0 * F.one_hot(TRUE_LABELS)
    swapped_logits = correct_logits.clone()
    swapped_logits[[0, 8]] = correct_logits[[8, 0]]  # Two mislabeled samples get another pseudo-label for one epoch.
    denoiser = TecoPrompt(build_trainer_node({"TECOPROMPT.WINDOW": 3}), build_denoiser_context(), 0)

    def run_epoch(logits):
        return denoiser.judge(0, lambda training_views: Scores(logits))

    run_epoch(swapped_logits)
    verdict = run_epoch(correct_logits)
    assert verdict.target.tolist() == GIVEN_LABELS.tolist()
    assert verdict.for_loss[2:8].tolist() == [CLEAN] * 6
    assert verdict.for_loss[1] == NOISY
    verdict = run_epoch(correct_logits)
    assert (verdict.target != TRUE_LABELS).nonzero().flatten().tolist() == [0, 8]
    assert verdict.for_loss[[0, 1]].tolist() == [NOISY, MIDDLE]
    verdict = run_epoch(correct_logits)
    assert verdict.for_loss[1] == CLEAN
    assert (verdict.target.tolist(), verdict.suspect.tolist()) == (TRUE_LABELS.tolist(), IS_MISLABELED.tolist())


@pytest.mark.parametrize(
    ("batch_size", "expected_groups"),
    [(4, [{CLEAN}] * 3 + [{MIDDLE}, {NOISY}]), (6, [{CLEAN, MIDDLE}] * 3 + [{NOISY}])],
)
def test_batches_are_ordered_by_group(batch_size, expected_groups):
    groups = torch.tensor([CLEAN] * 13 + [MIDDLE] * 5 + [NOISY] * 6)
    verdict = replace(build_agreement_verdict(F.one_hot(TRUE_LABELS).float(), GIVEN_LABELS), for_loss=groups)
    denoiser = TecoPrompt(build_trainer_node(), build_denoiser_context(), 0)
    batches = denoiser.batches(verdict, batch_size, torch.Generator().manual_seed(0))
    for indices, allowed_groups in zip(batches, expected_groups, strict=True):
        assert set(groups[indices].tolist()) <= allowed_groups


def test_loss_matches_formula():
    logits = torch.randn(3, 4)
    labels = Labels(torch.tensor([0, 2, 3]), None, None, for_loss=torch.tensor([CLEAN, MIDDLE, NOISY]))
    clean, middle, noisy = logits.softmax(1)[range(3), labels.target]
    expected = (-clean.log() + (1 - middle.sqrt()) / 0.5 + 1 - noisy) / 3
    torch.testing.assert_close(compute_loss(build_trainer_node(), Scores(logits), labels), expected)
