"""Find the label errors, outliers, near-duplicates and leaks of a dataset."""

from typing import NamedTuple

import numpy as np

from noisyprompt.auditing.class_issues import build_class_issues
from noisyprompt.auditing.findings import SPLIT_INDICES, AnnotatorFinding, Audit, LabelFinding
from noisyprompt.data.annotations import Annotation, Annotations
from noisyprompt.data.dataset import Split
from noisyprompt.data.image_quality import classify_quality
from noisyprompt.data.image_validation import load_quality_measures
from noisyprompt.data.near_duplicates import find_leaks
from noisyprompt.data.samples import Subset
from noisyprompt.data.task import Task
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.kernel_em.observed_labels import NO_LABEL
from noisyprompt.kernel_em.options import KernelEMOptions
from noisyprompt.kernel_em.result import LabelPosterior
from noisyprompt.label_model.duplicates import find_duplicate_groups
from noisyprompt.label_model.fitting import LabeledImages, LabelModel, fit_label_model


class _ImageRecord(NamedTuple):
    path: str
    split: str
    # `NO_LABEL` for an unlabeled image.
    label: int
    annotations: tuple[Annotation, ...]


def audit_task(task: Task, backbone: Backbone, options: KernelEMOptions) -> Audit:
    """Return the findings on every image of `task`, from KernelEM with `options` on the features of `backbone`.

    Training labels are scored by a fit to the training split alone, and the other labels by a fit to all splits.
    """
    records = _list_images(task)
    samples = task.dataset.get_samples([record.path for record in records])
    duplicate_group_ids = find_duplicate_groups(samples, [record.label for record in records], backbone)

    def fit_first_images(count: int) -> LabelModel:
        annotations = [record.annotations for record in records[:count]]
        images = LabeledImages(Subset(samples, range(count)), annotations, duplicate_group_ids[:count])
        return fit_label_model(images, task, backbone, options)

    train_count = sum(record.split == "train" for record in records) if task.dataset.train else 0
    full_model = fit_first_images(len(records))
    train_model = fit_first_images(train_count) if 0 < train_count < len(records) else full_model
    label_posterior = _replace_first_entries(full_model.label_posterior, train_model.label_posterior)

    findings = _build_label_findings(records, label_posterior, duplicate_group_ids, task.classes.labels)
    for index, quality_issue in enumerate(classify_quality(load_quality_measures(samples))):
        if quality_issue:
            findings[index] = findings[index]._replace(
                is_blank_issue=quality_issue == "blank",
                is_dark_issue=quality_issue == "dark",
                is_blurry_issue=quality_issue == "blurry",
            )
    is_unlabeled = (label_posterior.given_labels == NO_LABEL).numpy()
    order = np.lexsort((label_posterior.label_scores.numpy(), is_unlabeled))
    class_issues = build_class_issues(train_model, full_model, [record.path for record in records], task.classes.labels)
    misnamed = {label for issue in class_issues for label in issue.assignment}
    # The scores of a misnamed class are relative to its images, so they do not count its label as wrong.
    errors = [
        1 if finding.given_label in misnamed and not finding.is_confirmed else 1 - finding.label_score
        for finding in findings
        if finding.label_score is not None and not finding.is_outlier_issue
    ]
    error_rate = float(np.mean(errors)) if errors else 0.0
    error_rates = *train_model.error_rate_range, *full_model.error_rate_range, error_rate
    return Audit(
        source=task.dataset,
        backbone=backbone.name,
        classes=task.classes.labels,
        class_words=task.classes.prompt_names,
        labels=[findings[index] for index in order],
        probabilities=label_posterior.posterior.numpy()[order],
        estimated_error_rate=error_rate,
        error_rate_range=(min(error_rates), max(error_rates)),
        warnings=train_model.warnings or full_model.warnings,
        annotators=_build_annotator_findings(records, label_posterior),
        class_issues=class_issues,
        cluster_ids=full_model.label_posterior.cluster_ids.cpu().numpy()[order],
        contradicted=((label_posterior.out_of_sample_labels != label_posterior.given_labels).numpy() & ~is_unlabeled)[
            order
        ],
    )


def _list_images(task: Task) -> list[_ImageRecord]:
    """Return every image of `task`, sorted by split, so that the training images are a prefix."""
    dataset = task.dataset
    splits = dataset.splits | {"train": Split(dataset.train.paths, task.given_labels)}
    records = [
        _ImageRecord(path, split_name, label, annotations)
        for split_name, split in splits.items()
        for path, label, annotations in zip(split.paths, split.labels, dataset.get_annotations(split), strict=True)
    ]
    records += [_ImageRecord(path, split_name, NO_LABEL, ()) for path, split_name in dataset.unlabeled.items()]
    return sorted(records, key=lambda record: SPLIT_INDICES[record.split])


def _replace_first_entries(label_posterior: LabelPosterior, prefix: LabelPosterior) -> LabelPosterior:
    """Return a copy of `label_posterior` on the CPU, whose first entries are those of `prefix`."""
    result = LabelPosterior(*(column.cpu().clone() for column in label_posterior))
    for column, prefix_column in zip(result, prefix, strict=True):
        column[: len(prefix_column)] = prefix_column.cpu()
    return result


def _build_label_findings(
    records: list[_ImageRecord],
    label_posterior: LabelPosterior,
    duplicate_group_ids: np.ndarray,
    class_names: tuple[str, ...],
) -> list[LabelFinding]:
    has_duplicates = np.bincount(duplicate_group_ids) > 1
    # Sets are numbered from 1, and 0 marks an image without a near-duplicate.
    set_numbers = (np.cumsum(has_duplicates) * has_duplicates)[duplicate_group_ids].tolist()
    is_leak = find_leaks(duplicate_group_ids, [SPLIT_INDICES[record.split] for record in records]).tolist()
    predicted_labels, label_scores = label_posterior.predicted_labels.tolist(), label_posterior.label_scores.tolist()
    is_issue, is_outlier = label_posterior.is_label_issue.tolist(), label_posterior.is_outlier.tolist()
    outlier_scores = label_posterior.outlier_scores.tolist()
    has_no_class = (label_posterior.is_outlier | label_posterior.is_foreign).tolist()
    is_confirmed = label_posterior.is_confirmed.tolist()
    return [
        LabelFinding(
            filepath=record.path,
            given_label="" if record.label == NO_LABEL else class_names[record.label],
            predicted_label="" if has_no_class[index] else class_names[predicted_labels[index]],
            label_score=None if record.label == NO_LABEL else float(f"{label_scores[index]:.6g}"),
            is_label_issue=is_issue[index],
            split=record.split,
            is_outlier_issue=is_outlier[index],
            outlier_score=round(outlier_scores[index], 6),
            is_near_duplicate_issue=set_numbers[index] > 0,
            duplicate_set=set_numbers[index] or None,
            is_leakage_issue=is_leak[index],
            is_confirmed=is_confirmed[index],
        )
        for index, record in enumerate(records)
    ]


def _build_annotator_findings(records: list[_ImageRecord], label_posterior: LabelPosterior) -> list[AnnotatorFinding]:
    """Return the named annotators by ascending reliability. An annotation of an outlier counts as wrong."""
    posterior, is_outlier = label_posterior.posterior.numpy(), label_posterior.is_outlier.numpy()
    annotations = Annotations.from_samples([record.annotations for record in records], posterior.shape[1])
    correct_probabilities = posterior[annotations.sample, annotations.label] * ~is_outlier[annotations.sample]
    annotation_counts = np.bincount(annotations.annotator)
    correct_counts = np.bincount(annotations.annotator, correct_probabilities)
    findings = [
        AnnotatorFinding(name, int(count), float(correct_count / count))
        for name, count, correct_count in zip(
            annotations.annotator_names, annotation_counts, correct_counts, strict=True
        )
        if name
    ]
    return sorted(findings, key=lambda finding: finding.reliability)
