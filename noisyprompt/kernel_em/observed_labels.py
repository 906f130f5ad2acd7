"""The given labels as noisy observations of the samples' true classes."""

import numpy as np
import torch
from torch import Tensor

from noisyprompt.data.annotations import Annotations

NO_LABEL = -1


def sum_rows(rows: Tensor, into: Tensor, count: int) -> Tensor:
    """Return `count` sums of `rows` by their index in `into`, added in a fixed order on any device."""
    sums = rows.new_zeros(count, *rows.shape[1:])
    return sums.index_put_((into,), rows, accumulate=True) if rows.is_cuda else sums.index_add_(0, into, rows)


def _get_majority_labels(samples: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return each sample's most frequent label. In a tie, the one that came first."""
    pairs, first, repeats = np.unique(np.stack([samples, labels]), axis=1, return_index=True, return_counts=True)
    best_first = np.lexsort((first, -repeats))
    labeled_samples, best = np.unique(pairs[0, best_first], return_index=True)
    majority_labels = np.full(count, NO_LABEL)
    majority_labels[labeled_samples] = pairs[1, best_first][best]
    return majority_labels


class ObservedLabels:
    """Every annotation but the confirmed ones, which are not noisy: they give the true class.

    Near-duplicates share their observations, and together they count as one sample.
    """

    def __init__(self, annotations: Annotations, duplicate_group_ids: np.ndarray, device: torch.device) -> None:
        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        count, is_observed = len(duplicate_group_ids), ~annotations.confirmed
        samples, labels = annotations.sample[is_observed], annotations.label[is_observed]
        self.class_count, self.annotator_count = annotations.class_count, len(annotations.annotator_names)
        # For each observation.
        self.sample, self.label = to_tensor(samples), to_tensor(labels)
        self.annotator = to_tensor(annotations.annotator[is_observed])
        # For each sample, with `NO_LABEL` where there is none.
        self.majority_labels = to_tensor(_get_majority_labels(samples, labels, count))
        self.confirmed = to_tensor(
            _get_majority_labels(annotations.sample[~is_observed], annotations.label[~is_observed], count)
        )
        self.given = torch.where(self.confirmed == NO_LABEL, self.majority_labels, self.confirmed)

        _, first, group_ids, sizes = np.unique(
            duplicate_group_ids, return_index=True, return_inverse=True, return_counts=True
        )
        self.is_group_representative = to_tensor(first[group_ids] == np.arange(count))
        self.group_ids, self.sample_weight = to_tensor(group_ids), to_tensor(1 / sizes[group_ids]).float()
        # A label that every copy repeats was given once.
        carriers = np.unique(np.stack([group_ids[samples], labels, samples]), axis=1)
        pairs, repeats = np.unique(carriers[:2], axis=1, return_counts=True)
        most_repeats = np.ones(count)
        np.maximum.at(most_repeats, pairs[0], repeats)
        self.weight = to_tensor(1 / most_repeats[group_ids[samples]]).float()

    def sum_per_sample(self, values: Tensor) -> Tensor:
        """Turn values [observation, class] into the weighted sum over each sample's observations."""
        return sum_rows(values * self.weight[:, None], self.group_ids[self.sample], len(self.group_ids))[self.group_ids]

    def count_confusions(self, posterior: Tensor) -> Tensor:
        """The expected number of observations [true class, given label]."""
        return sum_rows(posterior[self.sample].mul_(self.weight[:, None]), self.label, self.class_count).T

    def get_one_hot_labels(self) -> Tensor:
        """[sample, class], with zeros for an unlabelled sample."""
        return (self.given[:, None] == torch.arange(self.class_count, device=self.given.device)).float()
