"""Split a dataset's images into partitions that have no image in common. Does not import torch."""

from dataclasses import dataclass

from noisyprompt.config.options import get_task_options
from noisyprompt.config.schema import Config
from noisyprompt.data.classes import Classes
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.descriptions import Descriptions
from noisyprompt.tasks.building import build_task


@dataclass(frozen=True)
class EncodingPartition:
    """The images that one process encodes."""

    config: Config
    train_paths: list[str]
    # Validation, test and unlabeled images, which need no augmented views.
    other_paths: list[str]
    # The lengths of `train_paths` and `other_paths`, summed over all partitions.
    total_train_count: int
    total_other_count: int
    # Whether some images are stored inside the dataset's table instead of in files.
    has_embedded_images: bool
    classes: Classes
    # None except in the one partition that encodes the class prompts.
    descriptions: Descriptions | None

    @property
    def total_image_count(self) -> int:
        """The number of images in all partitions."""
        return self.total_train_count + self.total_other_count


def partition_dataset(config: Config, dataset: Dataset, partition_count: int) -> list[EncodingPartition]:
    """Split `dataset` into at most `partition_count` partitions of equal size, to be encoded as `config` specifies.

    Of several files with identical content, only the first is included.
    """
    task = build_task(get_task_options(config), dataset, for_training=False)
    paths = [*dataset.train.paths, *dataset.val.paths, *dataset.test.paths, *dataset.unlabeled]
    first_indices: dict[bytes, int] = {}
    for index, digest in enumerate(dataset.get_samples(paths).get_digests()):
        first_indices.setdefault(digest, index)
    train_paths = [paths[index] for index in first_indices.values() if index < len(dataset.train)]
    other_paths = [paths[index] for index in first_indices.values() if index >= len(dataset.train)]
    partition_count = min(partition_count, max(len(train_paths), len(other_paths), 1))

    def slice_paths(paths: list[str], index: int) -> list[str]:
        # Contiguous slices, so that a later audit finds adjacent images in few cache files.
        return paths[index * len(paths) // partition_count : (index + 1) * len(paths) // partition_count]

    return [
        EncodingPartition(
            config,
            train_paths=slice_paths(train_paths, index),
            other_paths=slice_paths(other_paths, index),
            total_train_count=len(train_paths),
            total_other_count=len(other_paths),
            has_embedded_images=bool(dataset.storage.embedded),
            classes=task.classes,
            descriptions=task.descriptions if index == 0 else None,
        )
        for index in range(partition_count)
    ]
