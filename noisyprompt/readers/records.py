"""The record type that every reader returns, and the recognition of split names and image file names."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from noisyprompt.readers.image_spool import ImageSpool

MAX_IMAGES = 2_000_000
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
# AutoML and Vertex AI leave the split of an `UNASSIGNED` image to the trainer.
UNASSIGNED_SPLIT = "unassigned"
SPLIT_VALUES = SPLIT_ALIASES | {UNASSIGNED_SPLIT: "train"}
IMAGE_EXTENSION_REGEX = r"\.(?:jpe?g|jpe|jfif|png|webp|bmp|gif|tiff?|avif|hei[cf]|hif|p[bgnp]m|jp2|tga|ico|mpo)"
IMAGE_EXTENSION_PATTERN = re.compile(IMAGE_EXTENSION_REGEX + "$", re.IGNORECASE)
# A directory, column, split or label with this name (CVAT's is `no_label`) holds unlabelled images.
UNLABELED_PATTERN = re.compile("_?unlabell?ed|no_label", re.IGNORECASE)


class LabelRecord(NamedTuple):
    """One annotation of one image."""

    path: str
    # Empty for an unlabelled image.
    label: str
    split: str = "train"
    annotator: str = ""
    confirmed: bool = False
    # The label is a directory name or comes from a class list, so it is never interpreted as a missing value.
    is_declared: bool = False
    # The label before a review changed or confirmed it. Empty if the image was not reviewed.
    original_label: str = ""


@dataclass
class ReaderContext:
    """What readers collect besides their records."""

    # Images that are stored inside a table or in memory.
    embedded: ImageSpool = field(default_factory=ImageSpool)
    # Messages for the user on each assumption that a reader made.
    notes: list[str] = field(default_factory=list)


def is_image_name(name: str) -> bool:
    """Return whether `name` ends with an image file extension."""
    return IMAGE_EXTENSION_PATTERN.search(name) is not None


@lru_cache(maxsize=4096)
def parse_split_name(name: str) -> str | None:
    """Return the split in a `name` such as `seg_train`, `TestSet` or `dev-00001.parquet`. None unless there is one."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {SPLIT_ALIASES.get(re.sub("(set|data|images)$", "", word)) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None
