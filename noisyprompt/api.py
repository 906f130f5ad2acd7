"""The Python interface: `fit`, `load` and `audit`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from noisyprompt._internal.errors import UserError
from noisyprompt.auditing.findings import Audit
from noisyprompt.auditing.run_audit import audit_task
from noisyprompt.config.audit import AuditOptions, resolve_audit_options
from noisyprompt.config.options import get_task_options
from noisyprompt.config.run_config import DEFAULT_TRAINER, build_config, expand_shortcuts
from noisyprompt.config.settings import Settings
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.samples import Samples
from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.plugins import load_plugins
from noisyprompt.readers.in_memory import make_dataset, make_image_samples
from noisyprompt.review.decisions import apply_decisions
from noisyprompt.review.report import write_report
from noisyprompt.review.report_directory import check_report_directory
from noisyprompt.runs.trained_run import load_prediction_config, read_classes, read_finished_run
from noisyprompt.tasks.building import build_task
from noisyprompt.tasks.sampling import sample_dataset
from noisyprompt.training.predictors import Prediction
from noisyprompt.training.run import create_run, load_run_predictor

PathLike = str | os.PathLike[str]
# The cache encodes full batches and writes a file for each call, which is too slow for single images.
MAX_UNCACHED_IMAGES = 4


class Classifier:
    """The finished run in `run_dir`. `classes` are the class labels in order, and `result` is the parsed `result.json`.

    `images` is one image or several, each a path, a PIL image, a NumPy array or the bytes of an image file.
    An image that cannot be decoded raises `UserError`.
    """

    def __init__(self, run_dir: PathLike) -> None:
        self.run_dir = Path(run_dir)
        run_record, self.result = read_finished_run(self.run_dir)
        config, classes = load_prediction_config(run_record), read_classes(run_record)
        self.classes: tuple[str, ...] = classes.labels
        self.predictor = load_run_predictor(config, classes, Path(run_record["evaluated_checkpoint"] or self.run_dir))

    def classify(self, samples: Samples) -> Prediction:
        """Return the class probabilities and the out-of-distribution flags of `samples`, as tensors."""
        return self.predictor.predict(samples, use_cache=len(samples) > MAX_UNCACHED_IMAGES)

    def predict_proba(self, images: Any) -> np.ndarray:
        """Return the probabilities [image, class] of `images`, with the columns in the order of `classes`."""
        samples = make_image_samples(images)
        if not len(samples):
            return np.empty((0, len(self.classes)), np.float32)
        return self.classify(samples).probabilities.numpy()

    def predict(self, images: Any) -> list[str]:
        """Return the most probable class of each of `images`. A single image gives a list of length 1."""
        return [self.classes[label] for label in self.predict_proba(images).argmax(1)]

    def is_unknown(self, images: Any) -> list[bool]:
        """Return whether each of `images` is out of distribution. Raises `UserError` unless the trainer is KernelEM."""
        samples = make_image_samples(images)
        if not len(samples):
            return []
        is_unknown = self.classify(samples).is_unknown
        if is_unknown is None:
            raise UserError(f"The run in {self.run_dir} cannot detect unknown images. Train one with KernelEM.")
        return is_unknown.tolist()


def fit(
    dataset: Any,
    labels: Any = None,
    *,
    trainer: str = DEFAULT_TRAINER,
    backbone: PathLike | None = None,
    shots: int | None = None,
    noise: float | None = None,
    noise_type: str | None = None,
    seed: int | None = None,
    root: PathLike | None = None,
    output_dir: PathLike | None = None,
    images: PathLike | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    decisions: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    verbose: bool = False,
) -> Classifier:
    """Train a classifier on noisy labels, as `noisyprompt train` does. A finished run is not repeated.

    Args:
        dataset: A directory, a label file, a benchmark's name, a list of images, a list of (image, label) pairs,
            a pandas DataFrame or a Hugging Face dataset.
        labels: One label for each image, if `dataset` is a list of images.
        trainer: The method, from `docs/methods.md`.
        backbone: The encoders. By default `vit_b32+dinov2_s` for KernelEM on your own data, and otherwise the
            backbone of the method's paper.
        shots: The number of training images in each class, or -1 for all. By default 16 for a benchmark, else all.
        noise: The rate of synthetic label noise, from 0 to 1. By default 0.
        noise_type: The type of the synthetic label noise. By default `sym`.
        seed: The seed of the shots, the noise and the training. By default 1.
        root: The directory of the benchmarks. By default `$DATA`, or else `./data`.
        output_dir: The run's directory. By default one under `./output`.
        images: The base directory of a label file's paths. By default, the file's directory.
        path_column: The name of a table's image column. By default it is detected.
        label_column: The name of a table's label column. By default it is detected.
        decisions: A `decisions.json` from the review page, to apply first.
        settings: Config values by dotted key, such as `{"DATASET.TEMPLATE": "an X-ray of a {}."}`.
        verbose: Whether to print the log.

    Returns:
        The classifier, whose files stay in `output_dir`.

    Raises:
        UserError: The input cannot be used, or `output_dir` holds another run.
    """
    settings, in_memory_dataset = _parse_arguments(locals())
    load_plugins()
    config = build_config(settings, external_dataset=in_memory_dataset is not None)
    sampled_dataset = sample_dataset(get_task_options(config), in_memory_dataset)
    run = create_run(config, sampled_dataset, echo="all" if verbose else "none")
    run.train()
    return Classifier(run.output_dir)


def load(run_dir: PathLike) -> Classifier:
    """Open a finished run of any trainer. The training data is not needed.

    Args:
        run_dir: The directory that holds `run.json` and `result.json`.

    Returns:
        The classifier.

    Raises:
        UserError: `run_dir` contains no finished run, or one of the run's files is corrupt.
    """
    return Classifier(run_dir)


def audit(
    dataset: Any,
    labels: Any = None,
    *,
    output_dir: PathLike | None = None,
    backbone: PathLike | None = None,
    images: PathLike | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    decisions: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Audit:
    """Find wrong labels, outliers, near-duplicates and leaks, as `noisyprompt audit` does.

    Args:
        dataset: Any dataset that `fit` accepts.
        labels: One label for each image, if `dataset` is a list of images.
        output_dir: A directory for `issues.csv`, `summary.json` and `report.html`. If None, no file is written.
        backbone: The encoders. By default `vit_b32+dinov2_s`.
        images: The base directory of a label file's paths. By default, the file's directory.
        path_column: The name of a table's image column. By default it is detected.
        label_column: The name of a table's label column. By default it is detected.
        decisions: A `decisions.json` from the review page, to apply first.
        settings: Config values by dotted key, such as `{"DATASET.TEMPLATE": "an X-ray of a {}."}`.

    Returns:
        The findings on every image.

    Raises:
        UserError: The input cannot be used, or `output_dir` has a report file that no audit wrote.
    """
    settings, in_memory_dataset = _parse_arguments(locals() | {"output_dir": None})
    options = resolve_audit_options(settings, external_dataset=in_memory_dataset is not None)
    if output_dir is not None:
        check_report_directory(Path(output_dir), options.dataset_name)
    findings = audit_dataset(options, sample_dataset(options.task, in_memory_dataset))
    if output_dir is not None:
        write_report(findings, Path(output_dir))
    return findings


def audit_dataset(options: AuditOptions, dataset: Dataset) -> Audit:
    """Return the findings on `dataset`, which was loaded and sampled with `options.task`."""
    task = build_task(options.task, dataset, for_audit=True)
    backbone = open_backbone(
        options.backbone, EncoderOptions(options.precision, options.use_cuda, options.interpolation)
    )
    return audit_task(task, backbone.with_squash(options.squash), options.kernel_em)


def _parse_arguments(arguments: Mapping[str, Any]) -> tuple[Settings, Dataset | None]:
    """Return the settings for the `arguments` of `fit` or `audit`, and the dataset if it is in memory."""
    settings, data = expand_shortcuts(arguments) | dict(arguments["settings"] or {}), arguments["dataset"]
    if isinstance(data, str | os.PathLike):
        if arguments["labels"] is not None:
            raise UserError(f"{data} contains its labels. Pass `labels` only with a list of images.")
        return settings, None
    if settings.get("DATASET.TEST_DATA"):
        raise UserError(
            "DATASET.TEST_DATA requires a directory or label file. Add a `split` column to the table instead."
        )
    reader_options = {name: os.fspath(arguments[name] or "") for name in ("images", "path_column", "label_column")}
    dataset = make_dataset(data, arguments["labels"], **reader_options)
    if decisions_path := settings.get("DATASET.DECISIONS"):
        dataset = apply_decisions(dataset, Path(decisions_path))
    return settings | {"DATASET.NAME": dataset.name}, dataset
