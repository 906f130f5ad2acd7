"""Pseudo-labels by entropic optimal transport between the samples and the classes."""

from torch import Tensor

from noisyprompt._internal.sinkhorn import solve_sinkhorn

MAX_ITERATIONS = 1000
TOLERANCE = 1e-6


def transport_labels(affinity: Tensor, class_shares: Tensor, epsilon: float) -> Tensor:
    """Return soft pseudo-labels [sample, class], whose rows sum to 1 and whose mean is the class prior.

    Args:
        affinity: The negated transport cost [sample, class].
        class_shares: The class prior [class].
        epsilon: The weight of the entropic regularization.
    """
    class_prior = class_shares.double().clamp(min=1e-12)
    row_mass, column_mass = 1 / len(affinity), class_prior / class_prior.sum()
    log_kernel = affinity.double() / epsilon
    plan = solve_sinkhorn(log_kernel, row_mass, column_mass, max_iterations=MAX_ITERATIONS, tolerance=TOLERANCE).plan
    return plan.div_(plan.sum(1, keepdim=True)).float()
