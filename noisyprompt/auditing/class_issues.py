"""The audit's findings about classes, from the label model's diagnostics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from noisyprompt.auditing.findings import ClassIssue
from noisyprompt.label_model.fitting import LabelModel


def build_class_issues(
    train_model: LabelModel, full_model: LabelModel, paths: Sequence[str], class_names: Sequence[str]
) -> list[ClassIssue]:
    """Return the name mismatches, then the mixed classes by descending size, then the overlapping classes.

    `full_model` is of all `paths`, and `train_model` of the first ones, which it alone may call mixed.
    """
    models = [full_model] if train_model is full_model else [full_model, train_model]
    diagnostics = [model.fit.diagnostics for model in models if model.fit.diagnostics]
    labels, all_paths = full_model.label_posterior.given_labels.cpu().numpy(), np.array(paths, object)

    def make_issue_fields(
        classes: Sequence[int], image_classes: Sequence[int]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return tuple(class_names[label] for label in classes), tuple(all_paths[np.isin(labels, image_classes)])

    # The cycles of two fits could conflict.
    assignments = next((entry.name_assignments for entry in diagnostics if entry.name_assignments), [])
    mismatches = [
        ClassIssue(
            "name_mismatch",
            *make_issue_fields(list(assignment), list(assignment)),
            assignment={class_names[label]: class_names[name] for label, name in assignment.items()},
        )
        for assignment in assignments
    ]

    mixed: dict[tuple[tuple[str, ...], str], ClassIssue] = {}
    train_count = len(train_model.label_posterior.given_labels)
    for model, start in ((train_model, 0), (full_model, train_count)):
        for issue in _list_mixed_classes(model, start, all_paths, class_names):
            earlier = mixed.get(key := (issue.classes, issue.suggested_name))
            mixed[key] = replace(issue, filepaths=earlier.filepaths + issue.filepaths) if earlier else issue

    overlaps: dict[frozenset[int], ClassIssue] = {}
    mixtures = {label: components for entry in reversed(diagnostics) for label, components in entry.mixtures.items()}
    # Synonyms are mixtures of each other. The one with fewer images is the one to merge away.
    for label in sorted(mixtures, key=lambda label: (labels == label).sum()):
        classes = [label, *mixtures[label]]
        suggested_name = class_names[classes[1]] if len(classes) == 2 else ""
        overlaps.setdefault(
            frozenset(classes), ClassIssue("overlapping_classes", *make_issue_fields(classes, [label]), suggested_name)
        )
    return [*mismatches, *sorted(mixed.values(), key=lambda issue: -len(issue.filepaths)), *overlaps.values()]


def _list_mixed_classes(
    model: LabelModel, start: int, paths: np.ndarray, class_names: Sequence[str]
) -> Iterator[ClassIssue]:
    """Yield an issue for each mixed cluster of `model` that has unconfirmed images from the index `start` on."""
    posterior = model.label_posterior
    labels, cluster_ids = posterior.given_labels.cpu().numpy(), posterior.cluster_ids.cpu().numpy()
    is_candidate = ~posterior.is_confirmed.cpu().numpy() & (np.arange(len(labels)) >= start)
    for label, mixed_ids, name in model.fit.diagnostics.mixed_clusters if model.fit.diagnostics else ():
        if len(indices := np.flatnonzero(is_candidate & (labels == label) & np.isin(cluster_ids, mixed_ids))):
            suggested_name = name if isinstance(name, str) else class_names[name]
            yield ClassIssue("mixed_class", (class_names[label],), tuple(paths[indices]), suggested_name)
