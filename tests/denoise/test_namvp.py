import pytest
import torch
import torch.nn.functional as F

from noisyprompt.denoise.namvp import NAMVP
from noisyprompt.denoise.verdict import Scores
from tests.support.denoising import GIVEN_LABELS, TRUE_LABELS, build_denoiser_context, build_trainer_node


def test_judge_relabels_only_rejected_samples_after_warmup():
    logits, is_rejected = 5.0 * F.one_hot(TRUE_LABELS), torch.arange(24) % 2 == 0
    scores = Scores(logits, torch.where(is_rejected, 0.0, -20.0)[:, None].expand(24, 3), logits)
    denoiser = NAMVP(build_trainer_node(), build_denoiser_context(), 0)
    assert denoiser.judge(9, lambda: scores).target.tolist() == GIVEN_LABELS.tolist()
    expected = torch.where(is_rejected, TRUE_LABELS, GIVEN_LABELS)
    assert denoiser.judge(10, lambda: scores).target.tolist() == expected.tolist()


@pytest.mark.parametrize(("cost", "label_offset"), [("aligned", 0), ("probability", 1), ("log_cosine", 1)])
def test_relabel_cost_selects_aligned_or_global_logits(cost, label_offset):
    scores = Scores(5.0 * F.one_hot(TRUE_LABELS), global_logits=5.0 * F.one_hot((TRUE_LABELS + 1) % 3))
    denoiser = NAMVP(build_trainer_node({"NAMVP.RELABEL_COST": cost}), build_denoiser_context(), 0)
    assert denoiser.judge(30, lambda: scores).target.tolist() == ((TRUE_LABELS + label_offset) % 3).tolist()
