"""Digests that identify a run's data. Run directories store them, so their inputs must never change."""

import hashlib
import os

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.data.classes import Classes
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.descriptions import Descriptions
from noisyprompt.data.images import ImageDecodeError


def compute_sample_hash(dataset: Dataset) -> str:
    """Return the first 16 hex digits of the SHA-256 of `dataset`'s relative training paths, one per line."""
    names = (os.path.relpath(path, dataset.image_root).replace(os.sep, "/") for path in dataset.train.paths)
    return hashlib.sha256(os.fsencode("\n".join(names))).hexdigest()[:16]


def compute_split_digest(dataset: Dataset, split: Split) -> str:
    """Return the hex digest of the image contents and labels of `split`, whose images belong to `dataset`."""
    samples = dataset.get_samples(split.paths)
    try:
        return compute_digest(b"".join(samples.get_digests()).hex(), split.labels).hex()
    except ImageDecodeError as error:
        if not dataset.is_benchmark or os.path.exists(error.path):
            raise
        missing_count = sum(not os.path.exists(path) for path in split.paths)
        raise UserError(
            f"{missing_count:,} images that the split lists are missing, such as {error.path}. Extract the dataset "
            "again with its original file names; `noisyprompt data check` verifies a copy."
        ) from error


def compute_dataset_digest(dataset: Dataset) -> str:
    """Return the hex digest of the three splits of `dataset`."""
    return compute_digest(_compute_split_digests(dataset)).hex()


def compute_task_fingerprint(dataset: Dataset, classes: Classes, descriptions: Descriptions) -> str:
    """Return the hex digest of `dataset`'s images, labels and annotations, of `classes` and of `descriptions`."""
    contents: list[object] = [*_compute_split_digests(dataset)]
    if dataset.annotations or dataset.unlabeled:
        annotations = [
            [(annotation.label, annotation.annotator, annotation.confirmed) for annotation in image_annotations]
            for image_annotations in dataset.get_annotations(dataset.train)
        ]
        contents += [annotations, compute_split_digest(dataset, Split(tuple(dataset.unlabeled)))]
    return compute_digest(contents, classes.to_dict(), descriptions.to_dict()).hex()


def _compute_split_digests(dataset: Dataset) -> list[str]:
    return [compute_split_digest(dataset, split) for split in (dataset.train, dataset.val, dataset.test)]
