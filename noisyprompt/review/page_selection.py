"""Select the images that the review page lists, and those that get a thumbnail, within a browser's limits."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from noisyprompt.auditing.findings import SPLIT_INDICES, Audit, LabelFinding

MAX_ROWS = 100_000
MAX_FLAGGED_THUMBNAILS = 20_000
MAX_OTHER_THUMBNAILS = 5_000
# Evenly spaced images of each cluster, for the class view. They get at most half of the other thumbnails.
THUMBNAILS_PER_CLUSTER = 8
# With many classes, each gets fewer exemplars to stay within the total, but at least one.
MAX_EXEMPLARS_PER_CLASS, MAX_TOTAL_EXEMPLARS = 4, 4_000
# The large thumbnails and the others each divide this many pixels, within the limits on their longer side.
PIXEL_BUDGET, OTHER_PIXEL_BUDGET = 200_000_000, 50_000_000
MIN_THUMBNAIL_SIZE, MAX_THUMBNAIL_SIZE = 128, 448


@dataclass(frozen=True)
class PageSelection:
    """The images on the page, as indices into the list of findings."""

    listed_indices: list[int]
    # The longer side in pixels, by index, with the large thumbnails first.
    thumbnail_sizes: dict[int, int]
    # The typical images of each class.
    exemplars: list[int]
    # Each is sorted by split.
    duplicate_groups: list[list[int]]


def select_page_images(
    audit: Audit, findings: Sequence[LabelFinding], sample_indices: Sequence[int], decided_indices: Sequence[int]
) -> PageSelection:
    """Return the page's selection from `findings`: those of `audit`, and then the images that a review removed.

    `sample_indices` are the review sample, and `decided_indices` the images with a decision from an earlier review.
    """
    all_indices = range(len(findings))
    exemplars, duplicate_groups = _select_exemplars(findings), _group_duplicates(findings)
    outliers = (index for index in all_indices if findings[index].is_outlier_issue)
    flagged = _interleave_unique(
        [
            (index for index in all_indices if findings[index].is_label_issue),
            sorted(outliers, key=lambda index: findings[index].outlier_score),
            itertools.chain.from_iterable(duplicate_groups),
            (index for index in all_indices if findings[index].quality_issue),
            (index for index in all_indices if not findings[index].given_label),
        ]
    )
    large_indices = dict.fromkeys(itertools.chain(flagged[:MAX_FLAGGED_THUMBNAILS], sample_indices, exemplars))
    previews = _select_cluster_previews(audit)[: MAX_OTHER_THUMBNAILS // 2]
    contradicted = audit.contradicted.nonzero()[0].tolist()
    by_priority = itertools.chain(large_indices, previews, flagged, decided_indices, contradicted, all_indices)
    listed_indices = list(dict.fromkeys(by_priority))[: max(MAX_ROWS, len(large_indices))]
    other_indices = listed_indices[len(large_indices) : len(large_indices) + MAX_OTHER_THUMBNAILS]
    sizes = _divide_pixels(large_indices, PIXEL_BUDGET) | _divide_pixels(other_indices, OTHER_PIXEL_BUDGET)
    return PageSelection(sorted(listed_indices), sizes, exemplars, duplicate_groups)


def _divide_pixels(indices: Collection[int], pixel_count: int) -> dict[int, int]:
    size = math.isqrt(pixel_count // max(1, len(indices)))
    return dict.fromkeys(indices, max(MIN_THUMBNAIL_SIZE, min(MAX_THUMBNAIL_SIZE, size)))


def _select_cluster_previews(audit: Audit) -> list[int]:
    clusters: dict[tuple[str, int], list[int]] = {}
    for index, cluster_id in enumerate(audit.cluster_ids.tolist()):
        clusters.setdefault((audit.labels[index].given_label, cluster_id), []).append(index)
    return _interleave_unique(
        indices[:: math.ceil(len(indices) / THUMBNAILS_PER_CLUSTER)] for indices in clusters.values()
    )


def _interleave_unique(index_lists: Iterable[Iterable[int]]) -> list[int]:
    """Merge `index_lists` round-robin without repeats, so that any prefix of the result represents every list."""
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*index_lists))
    return list(dict.fromkeys(index for index in interleaved if index is not None))


def _select_exemplars(findings: Sequence[LabelFinding]) -> list[int]:
    """Return each class's images with the highest label scores, at most one from a set of near-duplicates."""
    class_count = len({finding.given_label for finding in findings})
    max_count = max(1, min(MAX_EXEMPLARS_PER_CLASS, MAX_TOTAL_EXEMPLARS // class_count))
    exemplars: dict[str, list[int]] = {}
    used_sets = set()
    for index in reversed(range(len(findings))):
        finding = findings[index]
        if finding.label_score is None or finding.is_label_issue or finding.is_outlier_issue or finding.quality_issue:
            continue
        selected = exemplars.setdefault(finding.given_label, [])
        if len(selected) < max_count and (finding.duplicate_set is None or finding.duplicate_set not in used_sets):
            selected.append(index)
            used_sets.add(finding.duplicate_set)
    return list(itertools.chain.from_iterable(exemplars.values()))


def _group_duplicates(findings: Sequence[LabelFinding]) -> list[list[int]]:
    """Return the groups of near-duplicates: first those with a leak, then those whose labels differ."""
    groups: dict[int, list[int]] = {}
    for index, finding in enumerate(findings):
        if finding.duplicate_set is not None:
            groups.setdefault(finding.duplicate_set, []).append(index)

    def get_group_priority(group: list[int]) -> tuple[bool, bool]:
        has_leak = any(findings[index].is_leakage_issue for index in group)
        return has_leak, len({findings[index].given_label for index in group}) > 1

    def get_member_rank(index: int) -> tuple[int, float]:
        return SPLIT_INDICES[findings[index].split], -(findings[index].label_score or 0)

    by_priority = sorted(groups.values(), key=get_group_priority, reverse=True)
    return [sorted(group, key=get_member_rank) for group in by_priority]
