"""The data of one run: a dataset after sampling, with its label noise. The package `tasks` builds it."""

import operator
from dataclasses import dataclass

from noisyprompt.data.classes import Classes
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.descriptions import Descriptions


@dataclass(frozen=True)
class Task:
    """A sampled dataset, the text of its classes, and the training labels that a method receives."""

    dataset: Dataset
    classes: Classes
    descriptions: Descriptions
    given_labels: tuple[int, ...]
    # For metrics only. None if they are unknown.
    true_labels: tuple[int, ...] | None
    # Whether few-shot sampling is known to have given every true class the same number of training images.
    has_equal_class_sizes: bool
    # Changes with any image, label, class name or description.
    fingerprint: str

    @property
    def actual_noise_rate(self) -> float | None:
        """The fraction of `given_labels` that differ from `true_labels`, or None without `true_labels`."""
        if not self.true_labels:
            return None
        return sum(map(operator.ne, self.given_labels, self.true_labels, strict=True)) / len(self.true_labels)

    @property
    def has_meaningful_names(self) -> bool:
        """Whether the class names carry information for a text encoder."""
        return self.dataset.is_benchmark or not self.classes.has_opaque_names
