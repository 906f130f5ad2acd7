import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from noisyprompt.prompts.namvp import align_patches


@pytest.mark.parametrize("seed", range(3))
def test_align_patches_uot_matches_convex_solver(seed):
    cosines = np.random.default_rng(seed).uniform(-0.1, 0.5, (6, 3))

    def compute_objective(flat_plan):
        return flat_plan @ (1 - cosines.ravel()) + 0.1 * flat_plan @ (np.log(flat_plan) - 1)

    constraints = [
        {"type": "ineq", "fun": lambda flat_plan: 1 / 6 - flat_plan.reshape(6, 3).sum(1)},
        {"type": "eq", "fun": lambda flat_plan: flat_plan.reshape(6, 3).sum(0) - 0.8 / 3},
    ]
    initial_plan, bounds = np.full(18, 0.8 / 18), [(1e-9, 1)] * 18
    solution = minimize(
        compute_objective, initial_plan, method="SLSQP", bounds=bounds, constraints=constraints, tol=1e-13
    )
    expected_plan = solution.x.reshape(6, 3)
    assert expected_plan.sum(1).max() == pytest.approx(1 / 6)  # The inequality constraint is active.

    batch = torch.tensor(cosines)[..., None].requires_grad_()
    score = align_patches(batch, kind="uot", epsilon=0.1, mass=0.8, iteration_count=300)
    # The score is `<plan, cosines>` with a constant plan, so its gradient is the plan.
    np.testing.assert_allclose(torch.autograd.grad(score.sum(), batch)[0][..., 0], expected_plan, atol=1e-4)
    short_score = align_patches(batch, kind="uot", epsilon=0.1, mass=0.8, iteration_count=10)
    assert short_score.item() == pytest.approx((expected_plan * cosines).sum(), abs=1e-3)


@pytest.mark.parametrize("kind", ["uot", "ot", "kl"])
def test_align_patches_is_finite_under_bfloat16_autocast(kind):
    cosines = torch.rand(49, 4, 5).mul(2).sub(1).bfloat16().float()
    with torch.autocast("cpu", torch.bfloat16):
        assert align_patches(cosines, kind=kind, epsilon=0.03, mass=0.8, iteration_count=10).isfinite().all()
