"""Labels that annotators assigned to samples. This module does not import torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Annotation(NamedTuple):
    """One label of one image."""

    label: int
    # Empty if the annotator is anonymous.
    annotator: str = ""
    # Whether a reviewer inspected the image and accepted this label.
    confirmed: bool = False


@dataclass(frozen=True)
class Annotations:
    """Parallel arrays [annotation]. A sample with no annotation is unlabeled."""

    # The index of the annotated sample.
    sample: np.ndarray
    label: np.ndarray
    # An index into `annotator_names`.
    annotator: np.ndarray
    confirmed: np.ndarray
    class_count: int
    annotator_names: tuple[str, ...] = ("",)

    @classmethod
    def from_labels(cls, labels: Sequence[int] | np.ndarray, class_count: int) -> Annotations:
        """Return one anonymous annotation per sample, from `labels` [sample] in `range(class_count)`."""
        count = len(labels)
        return cls(np.arange(count), np.array(labels, int), np.zeros(count, int), np.zeros(count, bool), class_count)

    @classmethod
    def from_samples(cls, annotations_by_sample: Iterable[Sequence[Annotation]], class_count: int) -> Annotations:
        """Return `annotations_by_sample`, whose labels are in `range(class_count)`, flattened into arrays."""
        annotator_indices: dict[str, int] = {}
        rows = [
            (sample, label, annotator_indices.setdefault(annotator, len(annotator_indices)), confirmed)
            for sample, annotations in enumerate(annotations_by_sample)
            for label, annotator, confirmed in annotations
        ]
        sample, label, annotator, confirmed = np.array(rows, int).reshape(-1, 4).T.copy()
        return cls(sample, label, annotator, confirmed.astype(bool), class_count, tuple(annotator_indices))

    def select(self, samples: Sequence[int]) -> Annotations:
        """Return the annotations of `samples`, which are ascending indices, with the samples renumbered from 0."""
        in_range = np.flatnonzero((self.sample >= samples[0]) & (self.sample <= samples[-1]))
        selected = in_range[np.isin(self.sample[in_range], samples)]
        columns = self.label[selected], self.annotator[selected], self.confirmed[selected]
        return Annotations(
            np.searchsorted(samples, self.sample[selected]), *columns, self.class_count, self.annotator_names
        )
