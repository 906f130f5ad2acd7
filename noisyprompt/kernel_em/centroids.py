"""A nearest-centroid learner: the cosine with each class's mean.

A ridge learns which directions to discount, which takes many samples. Where they are too few for that, as with a
handful in each of a thousand classes, plain means do better.
"""

from collections.abc import Sequence

from torch import Tensor

from noisyprompt.kernel_em.ridge import BlockPredictor

# A mean is shrunk as if the class had this many more samples at the centre.
PRIOR_SAMPLES = 1


class ClassCentroids:
    """`rows` are standardised. `groups` hold every sample once, and each is [group, member] for one size of group."""

    def __init__(self, rows: Tensor, groups: Sequence[Tensor]) -> None:
        self.rows, self.groups = rows, groups

    def predict_leave_group_out(self, posterior: Tensor) -> Tensor:
        """[sample, class], by the means of the samples outside each one's group."""
        sums = self.rows @ (self.rows.T @ posterior)
        sizes = (posterior.sum(0) + PRIOR_SAMPLES).repeat(len(sums), 1)
        for members in self.groups:
            rows, group_posterior = self.rows[members], posterior[members]
            sums[members] -= rows @ rows.mT @ group_posterior
            sizes[members] -= group_posterior.sum(1, keepdim=True)
        return sums.div_(sizes)

    def add_to_predictor(self, predictor: BlockPredictor, posterior: Tensor, weight: Tensor) -> BlockPredictor:
        """A predictor of the same block that also gives these predictions for new samples."""
        means = self.rows.T @ posterior / (posterior.sum(0) + PRIOR_SAMPLES)
        return predictor._replace(linear=predictor.linear + weight * means)
