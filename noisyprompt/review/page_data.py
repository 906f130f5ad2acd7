"""The data of an audit that is embedded in the review page. `page/rows.js` reads it."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import batched, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from noisyprompt._internal.hashing import compute_digest
from noisyprompt.auditing import review_sample
from noisyprompt.auditing.findings import Audit, LabelFinding
from noisyprompt.readers.review_rules import make_file_scope
from noisyprompt.review.decisions import FORMAT_VERSION, ReviewedDataset
from noisyprompt.review.page_findings import build_findings_data
from noisyprompt.review.page_selection import select_page_images
from noisyprompt.review.path_redaction import PathRedactor
from noisyprompt.review.reader_settings import serialize_reader_settings
from noisyprompt.review.thumbnails import make_thumbnails

TOP_CLASS_COUNT = 3
MIN_TOP_CLASS_PROBABILITY = 0.01
# Thumbnails are embedded in blocks of text, which the page parses on first use.
THUMBNAILS_PER_BLOCK = 50


class ReportRow(NamedTuple):
    """One image file on the page. A class is an index into the page's `classLabels`."""

    image_digest: str
    file_name: str
    split: str
    # The label in the user's files, before any class operation.
    given_class: int | None
    # The label that the audit scored, which differs if an earlier review changed it.
    audited_class: int | None
    suggested_class: int | None
    label_score: float | None
    is_label_issue: bool
    is_contradicted: bool
    # Within `audited_class`. Negative if there is none.
    cluster_id: int
    is_leak: bool
    # Confirmed in the user's files. The confirmations of an earlier review are among the page's decisions.
    is_confirmed: bool
    # None unless the image is an outlier.
    outlier_score: float | None
    # "blank", "dark", "blurry" or empty.
    quality_issue: str
    # (class, probability), by descending probability.
    top_classes: list[tuple[int, float]]
    thumbnail_index: int | None
    # The scope of a decision that removes only this file.
    file_scope: str
    # The image has near-duplicates, but none in its own split.
    is_sole_duplicate_in_split: bool
    # Into the page's `directoryUrls`. None for an embedded image, and if the file's name is redacted.
    directory_index: int | None

    def to_dict(self) -> dict[str, object]:
        """Return the values by their property names in the page's JavaScript. Flags are 0 or 1, which is shorter."""
        return {
            "imageDigest": self.image_digest,
            "fileName": self.file_name,
            "split": self.split,
            "givenClass": self.given_class,
            "auditedClass": self.audited_class,
            "suggestedClass": self.suggested_class,
            "labelScore": self.label_score,
            "isLabelIssue": int(self.is_label_issue),
            "isContradicted": int(self.is_contradicted),
            "clusterId": self.cluster_id,
            "isLeak": int(self.is_leak),
            "isConfirmed": int(self.is_confirmed),
            "outlierScore": self.outlier_score,
            "qualityIssue": self.quality_issue,
            "topClasses": self.top_classes,
            "thumbnailIndex": self.thumbnail_index,
            "fileScope": self.file_scope,
            "isSoleDuplicateInSplit": int(self.is_sole_duplicate_in_split),
            "directoryIndex": self.directory_index,
        }


def get_class_titles(audit: Audit) -> dict[str, str]:
    """Return the displayed title of each label of `audit`: the label, or "prompt name (label)" if they differ."""
    return {
        label: label if prompt_name in (label, label.replace("_", " ")) else f"{prompt_name} ({label})"
        for label, prompt_name in zip(audit.classes, audit.class_words, strict=True)
    }


def build_page_data(audit: Audit, redactor: PathRedactor, page_directory: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the JSON object of `audit` for a page in `page_directory`, and its blocks of base64 thumbnails."""
    dataset = audit.source
    review = dataset if isinstance(dataset, ReviewedDataset) else None
    outcomes, source_labels = (review.outcomes, review.source_labels) if review else ({}, {})
    # Images that an earlier review removed are listed too, so that they can be restored.
    findings = audit.labels + [
        LabelFinding(path, outcome.label_before, outcome.label_before, None, False, split)
        for (split, path), outcome in outcomes.items()
        if outcome.is_removal
    ]
    keys = [(finding.split, finding.filepath) for finding in findings]
    given_labels = [source_labels.get(key, finding.given_label) for key, finding in zip(keys, findings, strict=True)]
    # A review's confirmations are among the page's records, where they can be undone.
    confirmed = [finding.is_confirmed and key not in outcomes for key, finding in zip(keys, findings, strict=True)]
    file_names = [redactor.redact_image_path(finding.filepath) for finding in findings]
    sample = review_sample.draw_review_sample(audit.labels, file_names)
    decided_indices = [index for index, key in enumerate(keys) if key in outcomes]
    selection = select_page_images(audit, findings, sample.indices, decided_indices)
    samples = dataset.get_samples([finding.filepath for finding in findings])
    thumbnails = make_thumbnails(samples, selection.listed_indices, selection.thumbnail_sizes)

    class_titles = get_class_titles(audit)
    # A review renamed these classes, or removed or relabeled all of their images.
    former_labels = {*given_labels, *(finding.given_label for finding in findings)} - class_titles.keys() - {""}
    class_titles |= {label: label for label in sorted(former_labels)}
    class_indices = {label: index for index, label in enumerate(class_titles)}
    # Identical files share one thumbnail: the first selected, which is the largest.
    jpegs_by_digest: dict[str, str] = {}
    for index in selection.thumbnail_sizes:
        if index in thumbnails:
            jpegs_by_digest.setdefault(thumbnails[index].image_digest, thumbnails[index].jpeg_base64)
    thumbnail_indices = {image_digest: index for index, image_digest in enumerate(jpegs_by_digest)}
    duplicate_counts: Counter[tuple[int | None, str]] = Counter(
        (finding.duplicate_set, finding.split) for finding in findings if finding.duplicate_set is not None
    )

    directory_indices: dict[str, int] = {}

    def get_directory_index(path: str, file_name: str) -> int | None:
        directory, base_name = os.path.split(path)
        if path in dataset.storage.embedded or base_name != os.path.basename(file_name):
            return None
        return directory_indices.setdefault(directory, len(directory_indices))

    def build_row(index: int) -> ReportRow:
        finding, image_digest = findings[index], thumbnails[index].image_digest
        has_probabilities = index < len(audit.labels) and not finding.is_outlier_issue
        return ReportRow(
            image_digest=image_digest,
            file_name=file_names[index],
            split=finding.split,
            given_class=class_indices.get(given_labels[index]),
            audited_class=class_indices.get(finding.given_label),
            suggested_class=class_indices.get(finding.suggested_label),
            label_score=None if finding.label_score is None else round(float(finding.label_score), 9),
            is_label_issue=finding.is_label_issue,
            is_contradicted=index < len(audit.contradicted) and bool(audit.contradicted[index]),
            cluster_id=int(audit.cluster_ids[index]) if index < len(audit.cluster_ids) else -1,
            is_leak=finding.is_leakage_issue,
            is_confirmed=confirmed[index],
            outlier_score=round(float(finding.outlier_score), 4) if finding.is_outlier_issue else None,
            quality_issue=finding.quality_issue,
            top_classes=_select_top_classes(audit.probabilities[index]) if has_probabilities else [],
            thumbnail_index=thumbnail_indices.get(image_digest),
            file_scope=make_file_scope(finding.split, finding.filepath, dataset.image_root),
            is_sole_duplicate_in_split=duplicate_counts[finding.duplicate_set, finding.split] == 1,
            directory_index=get_directory_index(finding.filepath, file_names[index]),
        )

    rows = [build_row(index) for index in thumbnails]
    row_indices = {finding_index: row_index for row_index, finding_index in enumerate(thumbnails)}

    def get_row_indices(finding_indices: Iterable[int]) -> list[int]:
        return [row_indices[index] for index in finding_indices if index in row_indices]

    reader_settings, records = serialize_reader_settings(dataset), _get_review_records(review, redactor)
    review_time = max((record["time"] for record in records), default=0)
    digests = (dataset.storage.digests.get(finding.filepath, b"").hex() for finding in findings)
    content_key = compute_digest(sorted(zip(digests, given_labels, confirmed, strict=True))).hex()
    task_key = compute_digest([dataset.name, dataset.read_report.label_column]).hex()
    # The error-rate estimate needs a prefix of the sample, so truncate the sample at the first unreadable image.
    sample_rows = get_row_indices(takewhile(row_indices.__contains__, sample.indices))
    page_data = {
        "formatVersion": FORMAT_VERSION,
        "dataset": reader_settings,
        # Browsers store decisions under these keys, so their hash inputs are a stored format. 0.3.0 used the first two.
        "datasetKey": compute_digest(dataset.name).hex(),
        "classesKey": compute_digest(sorted(class_indices)).hex(),
        "taskKey": task_key,
        "contentKey": content_key,
        "auditKey": compute_digest(
            [task_key, review_time, [(row.image_digest, row.given_class) for row in rows]]
        ).hex(),
        "directoryUrls": [redactor.make_directory_url(directory, page_directory) for directory in directory_indices],
        "pathSeparator": os.sep,
        "imageCount": len(findings),
        "classLabels": list(class_titles),
        "classTitles": list(class_titles.values()),
        "sourceClasses": sorted(class_indices[label] for label in set(given_labels) - {""}),
        "sourceClassByAuditedClass": _find_source_classes(class_indices, set(given_labels), review),
        # The property names are written once, not in every row.
        "rowProperties": list(rows[0].to_dict()) if rows else [],
        "rows": [list(row.to_dict().values()) for row in rows],
        "duplicateGroups": [group for group in map(get_row_indices, selection.duplicate_groups) if len(group) > 1],
        "reviewSample": sample.to_dict() | {"indices": sample_rows},
        "recalibration": {
            "newtonSteps": review_sample.NEWTON_STEPS,
            "priorSlope": review_sample.LOGIT_SCALE,
            "priorPrecisions": review_sample.PRIOR_PRECISIONS,
            "minProbability": review_sample.MIN_PROBABILITY,
            "logitStep": review_sample.LOGIT_STEP,
        },
        "exemplars": get_row_indices(selection.exemplars),
        "findings": build_findings_data(audit, row_indices, f"{content_key}/{review_time}"),
        "records": records,
        "reviewTime": review_time,
        "thumbnailsPerBlock": THUMBNAILS_PER_BLOCK,
    }
    return page_data, [" ".join(block) for block in batched(jpegs_by_digest.values(), THUMBNAILS_PER_BLOCK)]


def _get_review_records(review: ReviewedDataset | None, redactor: PathRedactor) -> list[dict[str, Any]]:
    if review is None:
        return []
    decisions = (
        replace(decision, file_name=redactor.redact_email_addresses(decision.file_name))
        for decision in review.decisions
    )
    return [record.to_dict() for records in (review.class_operations, decisions) for record in records]


def _find_source_classes(
    class_indices: Mapping[str, int], source_labels: set[str], review: ReviewedDataset | None
) -> list[int | None]:
    """Return for each label in `class_indices` the index of the source class that `review` renamed to it, or None."""
    new_names = review.new_class_names if review else {}
    # Of merged classes, the one that kept its name comes last, and overwrites the others in `source_classes`.
    ordered_labels = sorted(source_labels - {""}, key=lambda label: (label not in new_names, label))
    source_classes = {new_names.get(label, label): class_indices[label] for label in ordered_labels}
    return [source_classes.get(label) for label in class_indices]


def _floor_probability(probability: float) -> float:
    """Round `probability` down to three decimals. The inner rounding removes float32's representation error."""
    return math.floor(round(probability * 1000, 3)) / 1000


def _select_top_classes(probabilities: np.ndarray) -> list[tuple[int, float]]:
    count = min(TOP_CLASS_COUNT, len(probabilities))
    top_indices = np.argpartition(probabilities, -count)[-count:]
    pairs = zip(top_indices.tolist(), probabilities[top_indices].tolist(), strict=True)
    return [
        (class_index, _floor_probability(probability))
        for class_index, probability in sorted(pairs, key=lambda pair: -pair[1])
        if probability >= MIN_TOP_CLASS_PROBABILITY
    ]
