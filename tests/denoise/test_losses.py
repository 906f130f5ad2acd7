import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt.denoise.losses import Labels, compute_gce, compute_namvp_loss, compute_nlprompt_loss
from noisyprompt.denoise.verdict import Scores
from tests.support.denoising import build_trainer_node

LABELS = Labels(
    target=torch.tensor([0, 2]),
    suspect=torch.tensor([False, True]),
    complementary_label=torch.tensor([1, 0]),
    for_loss=None,
)


@given(st.integers(0, 10**6))
def test_gce_matches_formula_and_tends_to_cross_entropy(seed):
    generator = torch.Generator().manual_seed(seed)
    logits, target = torch.randn(8, 5, generator=generator), torch.randint(5, (8,), generator=generator)
    expected = ((1 - logits.softmax(1)[range(8), target] ** 0.5) / 0.5).mean()
    torch.testing.assert_close(compute_gce(logits, target, 0.5), expected)
    torch.testing.assert_close(compute_gce(logits, target, 1e-7), F.cross_entropy(logits, target))


def test_nlprompt_loss_matches_formula():
    logits = torch.randn(2, 3)
    probabilities = logits.softmax(1)
    expected = (-probabilities[0, 0].log() + 1 - probabilities[1, 2]) / 2
    torch.testing.assert_close(compute_nlprompt_loss(build_trainer_node(), Scores(logits), LABELS), expected)


def test_namvp_loss_matches_formula_for_implicit_and_explicit_negatives():
    scores = Scores(*torch.randn(2, 2, 3))
    rejection_probabilities = scores.rejection_logits.sigmoid()
    positive_loss = -(1 - rejection_probabilities[[0, 1], [0, 2]]).log().mean()
    base_loss = compute_gce(scores.logits, LABELS.target, 0.25) + 0.1 * positive_loss

    expected = base_loss - 0.1 * rejection_probabilities[[0, 0, 1, 1], [1, 2, 0, 1]].log().mean()
    torch.testing.assert_close(compute_namvp_loss(build_trainer_node(), scores, LABELS), expected)
    expected = base_loss - 0.1 * rejection_probabilities[[0, 1], [1, 0]].log().mean()
    options = build_trainer_node({"NAMVP.NEGATIVES": "explicit"})
    torch.testing.assert_close(compute_namvp_loss(options, scores, LABELS), expected)
