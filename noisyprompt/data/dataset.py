"""A set of labeled images, independent of the format that it was read from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from pathlib import Path

from noisyprompt.data.annotations import Annotation
from noisyprompt.data.samples import ImageSamples
from noisyprompt.data.source import DatasetSource

DEFAULT_TEMPLATE = "a photo of a {}."


@dataclass(frozen=True)
class Split:
    """Absolute image paths, and their labels as indices into the dataset's `class_names`.

    An image occurs once in a split, with its confirmed label or else its most frequent one.
    """

    paths: tuple[str, ...] = ()
    labels: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.paths)

    def select(self, indices: Iterable[int]) -> Split:
        """Return the images at `indices`, in that order."""
        indices = list(indices)
        return Split(tuple(self.paths[index] for index in indices), tuple(self.labels[index] for index in indices))


class DatasetOrigin(Enum):
    """Who defines a dataset."""

    # A benchmark of `catalog.specs.CATALOG`.
    CATALOG = auto()
    # A user's directory, label file or in-memory data.
    USER = auto()
    # A dataset that a Dassl project's loader provides and that the catalog does not have.
    DASSL = auto()


@dataclass(frozen=True)
class Provenance:
    """Where a dataset comes from, and whether its labels are trusted."""

    origin: DatasetOrigin = DatasetOrigin.USER
    # Whether the training labels are ground truth. True for the benchmarks except Food101N.
    has_true_labels: bool = False
    # The digest of a user's images and labels before sampling. Set by `sample_dataset`, and for user data only.
    digest: str = ""


@dataclass(frozen=True)
class ImageStorage:
    """Access to the images' bytes. Shared by a dataset and its subsets, so that no file is hashed twice."""

    # The encoded images that are not files, by the names that serve as their paths.
    embedded: Mapping[str, bytes] = field(default_factory=dict)
    # The content digests computed so far, by path.
    digests: dict[str, bytes] = field(default_factory=dict, repr=False, compare=False)


@dataclass(frozen=True)
class ReadReport:
    """The reader's diagnostics for the user."""

    # The reason for each excluded image, by path.
    unreadable: dict[str, str] = field(default_factory=dict)
    # Sentences on what the reader merged, assumed or treated as unlabeled.
    notes: tuple[str, ...] = ()
    # The options that a user's data was read with. `source.name` is empty for in-memory data.
    source: DatasetSource | None = None
    # The column or <Choices> tag that the labels were read from, and all column names. Empty without a table.
    label_column: str = ""
    column_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReviewHistory:
    """The changes that reviews made to the labels."""

    # The validation and test images whose label a review changed. These changes bias the measured accuracy.
    relabeled_paths: frozenset[str] = frozenset()
    # By path, the label before the first review that changed or confirmed it. Empty if the image was unlabeled.
    original_labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OpenSetNoise:
    """The changes that open-set noise made to the images and classes."""

    # The training images that belong to a held-out class.
    paths: frozenset[str] = frozenset()
    held_out_classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    """Classes, splits and annotations, followed by the records of how they were obtained."""

    # A name in the catalog, or the absolute path of a user's directory or label file.
    name: str
    class_names: tuple[str, ...]
    # The base directory of the relative paths in the sample hash and in noise files.
    image_root: Path
    train: Split
    val: Split = Split()
    test: Split = Split()
    _: KW_ONLY
    template: str = DEFAULT_TEMPLATE
    # The split name of each unlabeled image, by path. The label model uses these images too.
    unlabeled: dict[str, str] = field(default_factory=dict)
    # By path, all annotations of the images that have several, a named annotator or a confirmed label.
    annotations: dict[str, tuple[Annotation, ...]] = field(default_factory=dict)

    provenance: Provenance = Provenance()
    storage: ImageStorage = field(default_factory=ImageStorage)
    read_report: ReadReport = field(default_factory=ReadReport)
    review: ReviewHistory = field(default_factory=ReviewHistory)
    open_set: OpenSetNoise = OpenSetNoise()

    @property
    def is_benchmark(self) -> bool:
        """Whether `name` is a key of the catalog."""
        return self.provenance.origin is DatasetOrigin.CATALOG

    @property
    def is_user_data(self) -> bool:
        """Whether the dataset is a user's directory, label file or in-memory data."""
        return self.provenance.origin is DatasetOrigin.USER

    @property
    def splits(self) -> dict[str, Split]:
        """The three splits by name."""
        return {"train": self.train, "val": self.val, "test": self.test}

    def get_samples(self, paths: Sequence[str]) -> ImageSamples:
        """Return the images at `paths`."""
        return ImageSamples(paths, self.storage.embedded, self.storage.digests)

    def get_annotations(self, split: Split) -> list[tuple[Annotation, ...]]:
        """Return all annotations of each image in `split`."""
        pairs = zip(split.paths, split.labels, strict=True)
        return [self.annotations.get(path) or (Annotation(label),) for path, label in pairs]
