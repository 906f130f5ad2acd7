"""Clusters within each label. They depend on the features alone, so wrong labels cannot hide them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial.distance import squareform
from torch import Tensor

from noisyprompt.kernel_em.observed_labels import NO_LABEL
from noisyprompt.kernel_em.ridge import sample_rows

# The nodes of the top two levels of a binary tree, each as its leaves, which are the cluster ids.
BRANCHES = ((0, 1), (2, 3), (0,), (1,), (2,), (3,))
CLUSTER_COUNT = 4
# Linkage is quadratic. The other samples of a larger label join the cluster with the nearest centroid.
MAX_SAMPLES_PER_LABEL = 512


def split_by_label(labels: Tensor, class_count: int) -> list[Tensor]:
    """Return the indices of each class in `labels` [sample], in ascending order. `NO_LABEL` is in none."""
    counts = torch.bincount(labels - NO_LABEL, minlength=class_count + 1)
    return list(labels.argsort(stable=True).split(counts.tolist())[1:])


class LabelClusters(NamedTuple):
    """The leaves of the top two levels of each label's Ward tree. All tensors are on the CPU."""

    # [class, cluster, dim]. Infinite for an empty cluster.
    centroids: Tensor

    @classmethod
    def fit(cls, rows: Tensor, labels: Tensor, class_count: int) -> tuple[LabelClusters, Tensor]:
        """Cluster the unit `rows` [sample, dim] of each of `labels` [sample]. Also return the cluster ids [sample]."""
        clusters = cls(rows.new_full((class_count, CLUSTER_COUNT, rows.shape[1]), torch.inf))
        leaves = []
        for label, members in enumerate(split_by_label(labels, class_count)):
            sampled = members[sample_rows(len(members), MAX_SAMPLES_PER_LABEL, rows.device)]
            for cluster_id, indices in _cut_ward_tree(rows[sampled]).items():
                clusters.centroids[label, cluster_id] = rows[sampled[indices]].mean(0)
                leaves.append((sampled[indices], cluster_id))
        cluster_ids = clusters.assign(rows, labels)
        for members, cluster_id in leaves:
            cluster_ids[members] = cluster_id
        return clusters, cluster_ids

    def assign(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Return the nearest cluster [sample] of each of `rows` within its label, or `NO_LABEL` without a label."""
        cluster_ids = torch.full_like(labels, NO_LABEL)
        for centroids, members in zip(self.centroids, split_by_label(labels, len(self.centroids)), strict=True):
            cluster_ids[members] = torch.cdist(rows[members], centroids).nan_to_num(torch.inf).argmin(1)
        return cluster_ids


def _cut_ward_tree(rows: Tensor) -> dict[int, list[int]]:
    """Return the indices of `rows` by cluster id."""
    if len(rows) < 2:
        return {0: [0]} if len(rows) else {}
    distances = squareform(torch.cdist(rows, rows).numpy().astype(np.float64), checks=False)
    root = to_tree(linkage(distances, "ward"))
    return {
        2 * side + child: leaf.pre_order()
        for side, branch in enumerate((root.left, root.right))
        for child, leaf in enumerate((branch,) if branch.is_leaf() else (branch.left, branch.right))
    }
