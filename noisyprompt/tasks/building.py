"""Build a task from a sampled dataset: validate it, name its classes and add label noise."""

from collections import Counter
from dataclasses import replace
from typing import Any

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.data.classes import Classes, build_classes
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.descriptions import Descriptions, load_descriptions
from noisyprompt.data.fingerprint import compute_task_fingerprint
from noisyprompt.data.task import Task
from noisyprompt.models.tokens import CONTEXT_LENGTH, add_special_tokens, tokenize
from noisyprompt.noise.noise_file import read_listed_labels
from noisyprompt.noise.synthetic import NO_CLASS, SEEDED_TYPES, add_label_noise
from noisyprompt.tasks.options import TaskOptions

MAX_CLASSES = 10_000
# Denoisers allocate a few matrices [image, class] of this many elements.
MAX_SCORES = 300_000_000


def build_task(options: TaskOptions, dataset: Dataset, *, for_training: bool = True, for_audit: bool = False) -> Task:
    """Return the task that `options` define on `dataset`, the result of `sample_dataset`.

    Without `for_training`, the training split is dropped unread. With `for_audit`, the validation split is always kept,
    and a class may have no training image.
    """
    if not for_training:
        dataset = replace(dataset, train=Split(), unlabeled={})
    elif not for_audit:
        _check_trainable(dataset)
    if options.selects_on_val or options.tests_on_val:
        if not dataset.val and (for_training or options.tests_on_val):
            raise UserError(
                f"{dataset.name} has no validation images. Leave TEST.FINAL_MODEL and TEST.SPLIT at their defaults."
            )
    elif not for_audit:
        dataset = replace(dataset, val=Split())
    _check_size(dataset, sum(map(len, dataset.splits.values())) if for_audit else len(dataset.train))

    classes = _build_task_classes(options, dataset)
    descriptions = _load_task_descriptions(options, dataset, classes)
    given_labels, true_labels = make_noisy_labels(options, dataset)
    if options.noise_rate or options.noise_file:
        # The training images' own annotations would reveal their true labels.
        training_paths = set(dataset.train.paths)
        annotations = {path: value for path, value in dataset.annotations.items() if path not in training_paths}
        dataset = replace(dataset, annotations=annotations)
    class_sizes = Counter(true_labels or ())
    has_equal_class_sizes = options.shots >= 1 and NO_CLASS not in class_sizes and len(set(class_sizes.values())) == 1
    fingerprint = compute_task_fingerprint(dataset, classes, descriptions)
    if options.noise_file or (options.noise_rate and options.noise_type not in SEEDED_TYPES):
        # The config alone does not determine these labels.
        fingerprint = compute_digest(fingerprint, given_labels, true_labels).hex()
    return Task(dataset, classes, descriptions, given_labels, true_labels, has_equal_class_sizes, fingerprint)


def make_noisy_labels(options: TaskOptions, dataset: Dataset) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Return the given labels of `dataset.train` under the noise of `options`, and the true labels or None."""
    if options.noise_file:
        return read_listed_labels(options.noise_file, dataset)
    train = dataset.train
    request_fields: dict[str, Any] = {"options": options.noise_options}
    if extractor := options.feature_extractor:
        samples = dataset.get_samples(train.paths)
        request_fields["image_features"] = lambda: extractor.compute_image_features(samples)
        request_fields["zero_shot_logits"] = lambda: extractor.compute_zero_shot_logits(
            samples, _build_task_classes(options, dataset)
        )
    given_labels = add_label_noise(
        train.labels,
        len(dataset.class_names),
        noise_type=options.noise_type,
        rate=options.noise_rate,
        seed=options.seed,
        **request_fields,
    )
    # Adding synthetic noise treats the dataset's own labels as ground truth.
    if not (dataset.provenance.has_true_labels or options.noise_rate > 0):
        return given_labels, None
    pairs = zip(train.paths, train.labels, strict=True)
    return given_labels, tuple(NO_CLASS if path in dataset.open_set.paths else label for path, label in pairs)


def _build_task_classes(options: TaskOptions, dataset: Dataset) -> Classes:
    return build_classes(dataset.class_names, options.template or dataset.template, options.class_names_file)


def _load_task_descriptions(options: TaskOptions, dataset: Dataset, classes: Classes) -> Descriptions:
    if options.descriptions:
        return load_descriptions(options.descriptions, classes)
    if dataset.is_benchmark:
        return load_descriptions(CATALOG[dataset.name].descriptions or dataset.name, classes, strict=False)
    return Descriptions()


def check_auditable(dataset: Dataset) -> None:
    """Raise the `UserError` that an audit of `dataset` with the default settings would raise. Loads no model."""
    _check_size(dataset, sum(map(len, dataset.splits.values())))
    classes = build_classes(dataset.class_names, dataset.template)
    for prompt in (classes.template.replace("{}", name) for name in classes.prompt_names):
        # A token has at least one byte, so a short prompt needs no tokenizer.
        if len(prompt.encode(errors="replace")) + 2 > CONTEXT_LENGTH:
            add_special_tokens(tokenize(prompt), prompt)


def _check_trainable(dataset: Dataset) -> None:
    if not dataset.train:
        raise UserError(f"{dataset.name} has no training images. Train on another dataset, and use --eval-only here.")
    labels = {annotation.label for annotations in dataset.get_annotations(dataset.train) for annotation in annotations}
    if empty_classes := [name for label, name in enumerate(dataset.class_names) if label not in labels]:
        raise UserError(
            f"The classes {format_truncated_list(empty_classes)} have no readable training image. "
            "Add some, or remove the classes."
        )


def _check_size(dataset: Dataset, labeled_count: int) -> None:
    class_count, image_count = len(dataset.class_names), labeled_count + len(dataset.unlabeled)
    if not 2 <= class_count <= MAX_CLASSES:
        raise UserError(f"{dataset.name} has {class_count:,} class(es). Give images of 2 to {MAX_CLASSES:,} classes.")
    if class_count * image_count > MAX_SCORES:
        raise UserError(
            f"{image_count:,} images times {class_count:,} classes is over the limit of {MAX_SCORES:,}. "
            "Use fewer images of each class (--shots)."
        )
