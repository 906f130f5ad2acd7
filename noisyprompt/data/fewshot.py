"""CoOp's few-shot sampling, and its division of the classes into base and new."""

import math
import random
from dataclasses import replace

from noisyprompt.data.dataset import Dataset, Split

MAX_VALIDATION_SHOTS = 4


def sample_shots(dataset: Dataset, shots: int, seed: int, *, with_val: bool = True) -> Dataset:
    """Return `dataset` with the `shots` training images per class that CoOp samples for `seed`.

    A smaller class keeps all its images. The validation split is sampled too if `with_val`.
    """
    generator = random.Random(seed)
    train = _sample_split(dataset.train, shots, generator)
    val = _sample_split(dataset.val, min(shots, MAX_VALIDATION_SHOTS), generator) if with_val else dataset.val
    return replace(dataset, train=train, val=val)


def _sample_split(split: Split, shots: int, generator: random.Random) -> Split:
    indices_by_label: dict[int, list[int]] = {}
    for index, label in enumerate(split.labels):
        indices_by_label.setdefault(label, []).append(index)
    return split.select(
        index
        for indices in indices_by_label.values()
        for index in (generator.sample(indices, shots) if len(indices) >= shots else indices)
    )


def subsample_classes(dataset: Dataset, class_subset: str) -> Dataset:
    """Return `dataset` with the classes of `class_subset`: `all`, `base` (the first half) or `new` (the rest)."""
    if class_subset == "all":
        return dataset
    class_count = len(dataset.class_names)
    base_count = math.ceil(class_count / 2)
    return select_classes(dataset, range(base_count) if class_subset == "base" else range(base_count, class_count))


def select_classes(dataset: Dataset, labels: range) -> Dataset:
    """Return `dataset` with only the classes in `labels`, renumbered from 0."""

    def filter_split(split: Split) -> Split:
        selected = split.select(index for index, label in enumerate(split.labels) if label in labels)
        return Split(selected.paths, tuple(label - labels.start for label in selected.labels))

    annotations = {
        path: tuple(
            annotation._replace(label=annotation.label - labels.start)
            for annotation in image_annotations
            if annotation.label in labels
        )
        for path, image_annotations in dataset.annotations.items()
    }
    return replace(
        dataset,
        class_names=dataset.class_names[labels.start : labels.stop],
        train=filter_split(dataset.train),
        val=filter_split(dataset.val),
        test=filter_split(dataset.test),
        unlabeled={},  # Unlabeled images may belong to the removed classes.
        annotations=annotations,
    )
