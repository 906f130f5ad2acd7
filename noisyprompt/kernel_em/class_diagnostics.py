"""Errors of a whole class or cluster. Such labels agree with each other, so no out-of-sample prediction finds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment, nnls
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from noisyprompt.kernel_em.clusters import BRANCHES, CLUSTER_COUNT, MAX_SAMPLES_PER_LABEL, LabelClusters, split_by_label
from noisyprompt.kernel_em.groups import MAX_GROUP_SIZE
from noisyprompt.kernel_em.observed_labels import NO_LABEL, ObservedLabels
from noisyprompt.kernel_em.ridge import sample_rows

# Fewer samples are left out as one group, and so are found one by one.
MIN_CLUSTER_SIZE = MAX_GROUP_SIZE + 1
MIN_REFERENCE_SIZE = 3
# A cluster is mixed if its label's name fits it this many of CLIP's logits worse than the label's other images.
MIN_MIXED_MARGIN = 6.0
# A name must gain this many logits, and this fraction of the mean margin of the names that fit best.
MIN_RENAME_GAIN, MIN_RELATIVE_RENAME_GAIN = 1.5, 0.6
# A class is a mixture of others if the residual is within this many standard errors of zero, and as far under this
# fraction of the squared norm of its mean.
OVERLAP_STANDARD_ERRORS, MAX_OVERLAP_RESIDUAL = 2.5, 0.25
# The nearest classes that are tried. Those with less than this fraction of the largest weight are sampling noise.
MAX_MIXTURE_COMPONENTS, MIN_RELATIVE_COMPONENT_WEIGHT = 8, 0.25


class Vocabulary(NamedTuple):
    """One encoder's features, on the CPU, for naming clusters. Their products are on the scale of CLIP's logits."""

    # [sample, dim]
    image_features: Tensor
    # [class, dim]
    class_features: Tensor
    # Returns other names and their features [name, dim]. Called only if some images do not fit their label.
    load_names: Callable[[], tuple[Sequence[str], Tensor]]

    def is_name_plausible(self, label: int, members: Tensor) -> bool:
        """Return whether the name of the class `label` fits the samples `members` nearly as well as any name does."""
        centroid = self.image_features[members].mean(0)
        return bool((self.load_names()[1] @ centroid).max() - self.class_features[label] @ centroid < MIN_MIXED_MARGIN)


class MixedCluster(NamedTuple):
    """Clusters of the class `label` that show something else."""

    label: int
    cluster_ids: tuple[int, ...]
    # The index of the class whose name fits them, or else a name from the vocabulary.
    name: int | str


@dataclass(frozen=True)
class ClassDiagnostics:
    """The findings about classes. All tensors are on the CPU."""

    clusters: LabelClusters
    mixed_clusters: list[MixedCluster]
    # Each is a cycle: for each of its classes, the class whose name fits it.
    name_assignments: list[dict[int, int]]
    # For each class that has no images of its own kind, the classes that it is a mixture of.
    mixtures: dict[int, tuple[int, ...]]

    @property
    def misnamed_classes(self) -> list[int]:
        """The classes that another class's name fits better."""
        return [label for assignment in self.name_assignments for label in assignment]

    def get_overlap_mask(self, device: torch.device) -> Tensor | None:
        """Return a bool mask [label, class] of the classes that a label also covers, or None if none does."""
        if not self.mixtures:
            return None
        mask = torch.eye(len(self.clusters.centroids), dtype=torch.bool)
        for label, components in self.mixtures.items():
            mask[list(components), label] = True
            # A synonym's labels are as good as the other class's. A parent's can be refined.
            if len(components) == 1:
                mask[label, components[0]] = True
        return mask.to(device)

    def locate_mixed_samples(self, observed: ObservedLabels, cluster_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return bool masks [sample]: the unconfirmed members of mixed clusters, and those of no class among them."""
        masks = torch.zeros(2, len(self.clusters.centroids), CLUSTER_COUNT, dtype=torch.bool)
        for cluster in self.mixed_clusters:
            masks[: 1 + isinstance(cluster.name, str), cluster.label, list(cluster.cluster_ids)] = True
        is_open = (observed.given != NO_LABEL) & (observed.confirmed == NO_LABEL)
        is_mixed, is_foreign = masks.to(is_open.device)[:, observed.given, cluster_ids] & is_open
        return is_mixed, is_foreign


def diagnose_classes(
    rows: Tensor, observed: ObservedLabels, text_scores: Tensor, vocabulary: Vocabulary | None
) -> tuple[ClassDiagnostics, Tensor]:
    """Return the findings about the classes of `observed`, and each sample's cluster id [sample].

    `rows` [sample, dim] are standardized unit features, and `text_scores` are [prompt, sample, class].
    """
    rows, labels, class_count = rows.cpu(), observed.given.cpu(), observed.class_count
    clusters, cluster_ids = LabelClusters.fit(rows, labels, class_count)
    # Near-duplicates count once.
    members = split_by_label(labels.where(observed.is_group_representative.cpu(), NO_LABEL), class_count)
    text_logits = text_scores.mean(0).cpu() if len(text_scores) else None
    mixtures = _find_mixtures(rows, text_logits, members)
    mixed_clusters, confirmed = [], observed.confirmed.cpu()
    for label in range(class_count):
        if vocabulary and label not in mixtures:
            found = _find_mixed_clusters(label, members[label], cluster_ids, confirmed, vocabulary)
            mixed_ids = torch.tensor([index for cluster in found for index in cluster.cluster_ids], dtype=torch.long)
            members[label] = members[label][~torch.isin(cluster_ids[members[label]], mixed_ids)]
            mixed_clusters += found
    assignments = [] if text_logits is None else _find_name_assignments(text_logits, members)
    if vocabulary:
        assignments = [
            assignment
            for assignment in assignments
            if 2 * sum(vocabulary.is_name_plausible(name, members[label]) for label, name in assignment.items())
            > len(assignment)
        ]
    return ClassDiagnostics(clusters, mixed_clusters, assignments, mixtures), cluster_ids.to(observed.given.device)


def _find_mixed_clusters(
    label: int, members: Tensor, cluster_ids: Tensor, confirmed: Tensor, vocabulary: Vocabulary
) -> list[MixedCluster]:
    """Return the branches that the name of `label` fits far worse than its other `members`, and another name fits.

    The first condition spares the subtypes of a broad class, and the second a cluster of unrelated images.
    """
    features, class_features = vocabulary.image_features[members], vocabulary.class_features
    label_logits, member_clusters = features @ class_features[label], cluster_ids[members]
    found: list[MixedCluster] = []
    is_remaining = torch.ones(len(members), dtype=torch.bool)
    # A branch precedes its leaves, so a kind of image that fills both leaves is one finding.
    for branch in BRANCHES:
        is_inside = torch.isin(member_clusters, torch.tensor(branch)) & is_remaining
        is_outside = is_remaining & ~is_inside
        if (
            is_inside & (confirmed[members] == NO_LABEL)
        ).sum() < MIN_CLUSTER_SIZE or is_outside.sum() < MIN_REFERENCE_SIZE:
            continue
        # Each leaf must be a poor fit, or a branch would take in the correct labels next to a wrong cluster.
        leaf_logits = [label_logits[member_clusters == leaf].mean() for leaf in member_clusters[is_inside].unique()]
        reference_logit = label_logits[is_outside].mean()
        if reference_logit - max(leaf_logits) < MIN_MIXED_MARGIN:
            continue
        # A name that the encoder cannot read fits one part of the label better by chance.
        if not vocabulary.is_name_plausible(label, members[is_outside]):
            continue
        names, name_features = vocabulary.load_names()
        centroid = features[is_inside].mean(0)
        class_logit, best_class = (class_features @ centroid).max(0)
        name_logit, best_name = (name_features @ centroid).max(0)
        if max(class_logit, name_logit) > reference_logit - MIN_MIXED_MARGIN / 2:
            # The best of many names wins by a little even where it is a synonym of the class's.
            is_known_class = class_logit > name_logit - MIN_MIXED_MARGIN / 2
            found.append(MixedCluster(label, branch, int(best_class) if is_known_class else names[int(best_name)]))
            is_remaining = is_outside
    return found


def _find_name_assignments(text_scores: Tensor, members: Sequence[Tensor]) -> list[dict[int, int]]:
    """Return the cycles of the best assignment of names to classes, if each change of name has a cost.

    `text_scores` are [sample, class], and `members` are the samples of each class.
    """
    classes = np.flatnonzero([len(indices) > 0 for indices in members])
    if len(classes) < 2:
        return []
    fits = torch.stack([text_scores[members[label]].mean(0) for label in classes.tolist()]).numpy()[:, classes]
    fits = fits - fits.mean(0)
    mean_margin = fits[linear_sum_assignment(fits, maximize=True)].mean() - fits.mean()
    cost = max(MIN_RENAME_GAIN, MIN_RELATIVE_RENAME_GAIN * mean_margin)
    indices, names = linear_sum_assignment(fits + cost * np.eye(len(fits)), maximize=True)
    cycle_ids = connected_components(coo_array((np.ones(len(fits)), (indices, names))), directed=False)[1]
    return [
        dict(zip(classes[cycle_ids == cycle_id].tolist(), classes[names[cycle_ids == cycle_id]].tolist(), strict=True))
        for cycle_id in np.unique(cycle_ids[names != indices])
    ]


def _find_mixtures(rows: Tensor, text_logits: Tensor | None, members: Sequence[Tensor]) -> dict[int, tuple[int, ...]]:
    """Return the classes whose mean of `rows` is a convex combination of other classes' means, each with those.

    That holds for a synonym and for a parent class. It does not for partly swapped classes, which each keep a majority.
    """
    classes = torch.tensor([label for label, indices in enumerate(members) if len(indices) >= MIN_CLUSTER_SIZE])
    if len(classes) < 2:
        return {}
    sampled = [
        members[label][sample_rows(len(members[label]), MAX_SAMPLES_PER_LABEL, rows.device)] for label in classes
    ]
    means = torch.stack([rows[indices].mean(0) for indices in sampled])
    # The sampling variance of each mean, which its squared norm includes.
    variances = torch.stack([rows[indices].var(0).sum() / len(indices) for indices in sampled])
    # With two classes the means are opposite, so their norm is no measure of the residual.
    limits = MAX_OVERLAP_RESIDUAL * (means.square().sum(1) - variances) + (torch.inf if len(means) == 2 else 0)
    nearest = torch.cdist(means, means).fill_diagonal_(-1).argsort(1)[:, : 1 + MAX_MIXTURE_COMPONENTS]
    mixtures = {}
    for involved, limit in zip(nearest, limits, strict=True):
        weights = _find_convex_weights(means[involved[1:]] - means[involved[0]])
        contrast = torch.cat([torch.ones(1), -weights])
        # The unbiased squared maximum mean discrepancy, for a linear kernel.
        residual = (contrast @ means[involved]).square().sum() - contrast.square() @ variances[involved]
        if residual > limit:
            continue
        groups = [sampled[index] for index in involved]
        tolerance = OVERLAP_STANDARD_ERRORS * _compute_null_deviation([rows[indices] for indices in groups], contrast)
        if residual > min(tolerance, limit - tolerance):
            continue
        if text_logits is not None:
            # The names give one direction to test, which has more power where the classes look alike.
            values = [text_logits[indices][:, classes[involved]] @ contrast for indices in groups]
            difference = contrast @ torch.stack([value.mean() for value in values])
            variance = contrast.square() @ torch.stack([value.var() / len(value) for value in values])
            if difference > OVERLAP_STANDARD_ERRORS * variance.sqrt():
                continue
        components = classes[involved[1:]][weights >= MIN_RELATIVE_COMPONENT_WEIGHT * weights.max()]
        mixtures[int(classes[involved[0]])] = tuple(sorted(components.tolist()))
    return mixtures


def _find_convex_weights(points: Tensor) -> Tensor:
    """Return the weights [point] of the convex combination of `points` [point, dim] that is nearest to the origin."""
    # Up to its scale, that is the non-negative solution of: combination = 0, sum of the weights = 1.
    solution = nnls(np.vstack([points.T, np.ones(len(points))]), np.append(np.zeros(points.shape[1]), 1))[0]
    return torch.from_numpy(solution / solution.sum()).float()


def _compute_null_deviation(samples: Sequence[Tensor], contrast: Tensor) -> Tensor:
    """Return the standard deviation of the residual of `contrast` [class] over `samples`, if it is zero in truth."""
    deviations = torch.cat(
        [
            (sample - sample.mean(0)) * (weight / (len(sample) * (len(sample) - 1)) ** 0.5)
            for sample, weight in zip(samples, contrast, strict=True)
            if weight
        ]
    )
    return (2 * (deviations @ deviations.T).fill_diagonal_(0).square().sum()).sqrt()
