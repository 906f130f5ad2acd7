import numpy as np
import pytest
import torch
import torch.nn.functional as F

from noisyprompt.denoise.pond import PoND
from noisyprompt.denoise.verdict import Scores
from tests.support.denoising import GIVEN_LABELS, IS_MISLABELED, TRUE_LABELS, build_denoiser_context, build_trainer_node


def test_judge_selects_informative_expert_and_relabels_only_confident_samples():
    is_confident = torch.arange(24) % 2 == 0
    scores = Scores(F.one_hot(TRUE_LABELS) * torch.where(is_confident, 9.0, 1.0)[:, None])
    options = build_trainer_node({"POND.PROMPTS": ["human", "description"]})
    verdict = PoND(options, build_denoiser_context(), 0).judge(0, lambda: scores)
    assert verdict.notes["expert_shares"] == {"human": 1, "description": 0}
    assert verdict.keep.tolist() == (~IS_MISLABELED | is_confident).tolist()
    assert verdict.target[verdict.keep].tolist() == TRUE_LABELS[verdict.keep].tolist()
    assert verdict.suspect.tolist() == IS_MISLABELED.tolist()


@pytest.mark.parametrize(
    ("settings", "kept_count", "relabeled_count"),
    [({"POND.SELECT": False}, 24, 0), ({"POND.RELABEL": False}, 18, 0), ({"POND.RELABEL_THRESHOLD": 0}, 24, 6)],
)
def test_judge_follows_ablation_settings(settings, kept_count, relabeled_count):
    denoiser = PoND(build_trainer_node(settings), build_denoiser_context(), 0)
    verdict = denoiser.judge(0, lambda: Scores(F.one_hot(TRUE_LABELS).float()))
    assert (verdict.keep.sum(), (verdict.target != GIVEN_LABELS).sum()) == (kept_count, relabeled_count)


def test_fixed_prompt_loss_averages_probabilities_over_sentences():
    context, text_features = build_denoiser_context(), F.normalize(torch.randn(4, 3, 32), dim=-1)
    context.text_features = {"description": text_features}.get
    losses = -(10 * context.image_features() @ text_features.mT).softmax(-1).mean(0)[range(24), GIVEN_LABELS].log()
    verdict = PoND(build_trainer_node(), context, 0).judge(0, lambda: Scores(torch.zeros(24, 3)))
    expected = (losses - losses.min()) / (losses.max() - losses.min())
    np.testing.assert_allclose(verdict.losses["description"], expected, atol=1e-5)
