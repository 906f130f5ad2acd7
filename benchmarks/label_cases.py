"""The cases of `label_errors.py`: label files with their true labels, and synthetic corruptions of them."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from noisyprompt.config.audit import resolve_audit_options
from noisyprompt.data.annotations import Annotations
from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.class_text import encode_mean_prompts
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.kernel_em.class_diagnostics import Vocabulary
from noisyprompt.kernel_em.ensemble import compute_text_scores
from noisyprompt.kernel_em.fit import fit_kernel_em
from noisyprompt.kernel_em.ridge import StandardizedFeatures
from noisyprompt.label_model.vocabulary import build_vocabulary
from noisyprompt.tasks.building import build_task
from noisyprompt.tasks.sampling import sample_dataset

# The true label of an image that is of none of the given classes.
NO_CLASS = -2
# Name, class count (at most), images per class (or the largest and smallest of a long tail), noise type, noise rate.
CORRUPTIONS = [
    ("clean, 8 a class", 20, (8, 8), "symmetric", 0),
    ("clean, long tail", 20, (60, 4), "symmetric", 0),
    ("clean, 2 classes", 2, (120, 20), "symmetric", 0),
    ("symmetric 5%", 20, (30, 30), "symmetric", 0.05),
    ("symmetric 20%, 2 classes", 2, (60, 60), "symmetric", 0.2),
    ("symmetric 20%, long tail", 20, (60, 4), "symmetric", 0.2),
    ("symmetric 50%", 20, (16, 16), "symmetric", 0.5),
    ("nearest class 25%", 20, (30, 30), "nearest", 0.25),
    ("hard images 20%, 5 classes", 5, (60, 60), "hard", 0.2),
    ("missing class", 20, (16, 16), "missing", 0),
]


@dataclass(frozen=True)
class Case:
    """The features of some images, with their given and true labels as class indices."""

    dataset: str
    name: str
    class_names: tuple[str, ...]
    # For each encoder, its blocks [image, dim]. The first encoder reads text.
    features: list[dict[str, torch.Tensor]]
    # [prompt, class, dim]
    text_features: torch.Tensor
    vocabulary: Vocabulary
    given_labels: np.ndarray
    true_labels: np.ndarray

    @property
    def is_wrong(self):
        return self.given_labels != self.true_labels

    def get_standardized_blocks(self):
        return [StandardizedFeatures.from_features(block).rows for blocks in self.features for block in blocks.values()]

    def fit(self):
        """Return KernelEM's fit to the given labels."""
        text_scores = compute_text_scores(self.vocabulary.image_features, self.text_features)
        annotations = Annotations.from_labels(self.given_labels, len(self.class_names))
        return fit_kernel_em(self.features, annotations, [text_scores], vocabulary=self.vocabulary)

    def select(self, name, indices, classes, given_labels, true_labels):
        """Return the case `name` of the images at `indices`, whose labels index `classes`."""
        vocabulary = Vocabulary(
            self.vocabulary.image_features[indices], self.vocabulary.class_features[classes], self.vocabulary.load_names
        )
        features = [{block_name: block[indices] for block_name, block in blocks.items()} for blocks in self.features]
        class_names = tuple(self.class_names[label] for label in classes)
        return Case(
            self.dataset,
            name,
            class_names,
            features,
            self.text_features[:, classes],
            vocabulary,
            given_labels,
            true_labels,
        )


def list_label_files(directory):
    """Yield each label file in `directory` with its true labels: `NAME.truth.csv`, or else `truth.csv`."""
    for path in sorted(directory.glob("*.csv")):
        truth_path = next(filter(Path.exists, (path.with_suffix(".truth.csv"), directory / "truth.csv")), None)
        if (
            truth_path
            and not path.name.endswith(".truth.csv")
            and read_labels(path).keys() == read_labels(truth_path).keys()
        ):
            yield path, truth_path


def read_labels(path):
    """Return the label of each image in the CSV file at `path`, by absolute path."""
    with path.open(newline="", encoding="utf-8") as file:
        return {os.path.abspath(path.parent / row["filepath"]): row["label"] for row in csv.DictReader(file)}


def load_case(path, truth_path, backbone_name):
    """Return the case of the label file at `path`, with all splits together. The features come from the cache."""
    options = resolve_audit_options({"DATASET.NAME": str(path.absolute()), "MODEL.BACKBONE.NAME": backbone_name})
    task = build_task(options.task, sample_dataset(options.task), for_audit=True)
    backbone = open_backbone(options.backbone, EncoderOptions(options.precision, False, options.interpolation))
    backbone = backbone.with_squash(options.squash)
    given, truth, classes = read_labels(path), read_labels(truth_path), task.classes
    features = [dict(blocks) for blocks in backbone.get_image_features(task.dataset.get_samples(list(given)))]
    source, indices = next(iter(backbone.text_sources.values())), {label: i for i, label in enumerate(classes.labels)}
    return Case(
        dataset=path.parent.name,
        name=path.stem,
        class_names=classes.labels,
        features=features,
        text_features=encode_mean_prompts(source, classes, task.descriptions),
        vocabulary=build_vocabulary(source, classes, features[0]["output"]),
        given_labels=np.array([indices[label] for label in given.values()]),
        true_labels=np.array([indices.get(truth[image], NO_CLASS) for image in given]),
    )


def remove_classless_images(case):
    """Return `case`, whose labels are the true ones, without the class `outlier`."""
    classes = np.array([label for label, name in enumerate(case.class_names) if name != "outlier"])
    indices = np.flatnonzero(np.isin(case.true_labels, classes))
    labels = np.searchsorted(classes, case.true_labels[indices])
    return case.select(case.name, indices, classes, labels, labels)


def generate_corruptions(case):
    """Yield a case for each of `CORRUPTIONS`, drawn from the true labels of `case`."""
    generator, class_count = np.random.default_rng(0), len(case.class_names)
    rows = torch.cat(case.get_standardized_blocks(), 1)
    centroids = F.normalize(torch.stack([rows[case.true_labels == label].mean(0) for label in range(class_count)]))
    class_similarity = (centroids @ centroids.T).fill_diagonal_(-2).numpy()
    for name, max_classes, sizes, noise_type, rate in CORRUPTIONS:
        classes = np.sort(generator.permutation(class_count)[:max_classes])
        if max_classes == 2:
            classes = np.sort(np.unravel_index(class_similarity.argmax(), class_similarity.shape))
        members = (generator.permutation(np.flatnonzero(case.true_labels == label)) for label in classes)
        indices = np.concatenate(
            [each[: round(size)] for each, size in zip(members, np.geomspace(*sizes, len(classes)), strict=True)]
        )
        truth = np.searchsorted(classes, case.true_labels[indices])
        is_flipped, others = (
            generator.random(len(truth)) < rate,
            (truth + generator.integers(1, len(classes), len(truth))) % len(classes),
        )
        if noise_type == "nearest":
            others = class_similarity[np.ix_(classes, classes)].argmax(1)[truth]
        elif noise_type == "hard":
            similarity = (rows[indices] @ centroids[classes].T).numpy()
            margins = similarity - similarity[np.arange(len(truth)), truth, None]
            margins[np.arange(len(truth)), truth] = -np.inf
            difficulty = margins.max(1) / margins.max(1).std() + generator.gumbel(size=len(truth))
            is_flipped, others = difficulty > np.quantile(difficulty, 1 - rate), margins.argmax(1)
        elif noise_type == "missing":
            classes = classes[:-1]
            is_flipped, others = truth == len(classes), generator.integers(len(classes), size=len(truth))
            truth = np.where(is_flipped, NO_CLASS, truth)
        yield case.select(name, indices, classes, np.where(is_flipped, others, truth), truth)
