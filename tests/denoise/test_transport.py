import numpy as np
import ot
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt._internal.sinkhorn import solve_sinkhorn
from noisyprompt.denoise.namvp import NAMVP
from noisyprompt.denoise.nlprompt import NLPrompt
from noisyprompt.denoise.transport import transport_labels
from noisyprompt.denoise.verdict import Scores
from tests.support.denoising import build_denoiser_context, build_trainer_node


@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.1]))
def test_solve_sinkhorn_matches_pot(seed, epsilon):
    generator = np.random.default_rng(seed)
    affinity, class_prior = generator.random((20, 4)), generator.dirichlet([5] * 4)
    expected_plan = ot.sinkhorn(np.full(20, 1 / 20), class_prior, -affinity, epsilon, numItermax=20000)
    log_kernel = torch.tensor(affinity / epsilon)
    solution = solve_sinkhorn(
        log_kernel.clone(), 1 / 20, torch.tensor(class_prior), max_iterations=20000, tolerance=1e-10
    )
    np.testing.assert_allclose(solution.plan, expected_plan, atol=1e-6)
    np.testing.assert_allclose((log_kernel + solution.column_bias).softmax(1), 20 * expected_plan, atol=1e-4)


def test_transport_labels_matches_prior_on_collapsed_bfloat16_predictions():
    with torch.autocast("cpu", torch.bfloat16):
        collapsed_predictions = (100 * torch.eye(5)[[0] * 20]).bfloat16().log_softmax(1)
        pseudo_labels = transport_labels(collapsed_predictions, torch.full((5,), 0.2), 0.1)
    torch.testing.assert_close(pseudo_labels.mean(0), torch.full((5,), 0.2), atol=1e-3, rtol=0)


@pytest.mark.parametrize("denoiser_class", [NLPrompt, NAMVP])
def test_transport_denoiser_keeps_imbalanced_labels(denoiser_class):
    labels = torch.tensor([0] * 40 + [1] * 8 + [2] * 4)
    logits = 3.0 * F.one_hot(labels)
    scores = Scores(logits, torch.full((52, 3), 9.0), logits + 0.1 * torch.randn(52, 3))
    context = build_denoiser_context(labels, labels, has_equal_class_sizes=False)
    assert not denoiser_class(build_trainer_node(), context, 0).judge(30, lambda: scores).suspect.any()
