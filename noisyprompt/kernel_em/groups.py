"""The groups of samples that are left out together, so that none confirms the label of its near-duplicates."""

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from torch import Tensor

from noisyprompt.data.annotations import Annotations

# A wrong label often covers a burst of frames, or a batch of similar images. A group is no larger than this, nor than
# this fraction of its label, since the rest of the label must be able to predict it.
MAX_GROUP_SIZE = 8
MAX_FRACTION_OF_LABEL = 0.25
MAX_COSINE_DISTANCE = 0.3
MAX_CLUSTER_BATCH_SIZE = 2048


def find_identical_rows(features: Tensor) -> np.ndarray:
    """For each row, the number of the first one that equals it."""
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(row.tobytes(), index) for index, row in enumerate(features.cpu().numpy())])


def resolve_duplicate_groups(
    duplicate_group_ids: np.ndarray, identical: np.ndarray, annotations: Annotations
) -> np.ndarray:
    """A number for each sample, shared by those that count as one image.

    Where most of a label looks the same, as under a fixed camera, that is how the class looks. Those near-duplicates
    count one by one, or nothing would be left to predict them.
    """
    sample_labels = np.unique(np.stack([annotations.sample, annotations.label]), axis=1)
    (sets, labels), sizes = np.unique(
        np.stack([duplicate_group_ids[sample_labels[0]], sample_labels[1]]), axis=1, return_counts=True
    )
    is_the_class = (sizes > MAX_GROUP_SIZE) & (2 * sizes > np.bincount(sample_labels[1])[labels])
    return np.where(
        np.isin(duplicate_group_ids, sets[is_the_class]), identical, find_first_members(duplicate_group_ids)
    )


def find_tight_groups(rows: Tensor, labels: np.ndarray, duplicate_group_ids: np.ndarray) -> np.ndarray:
    """A number for each of the unit `rows`, shared by copies and by tight clusters within a label (-1 is none)."""
    pairs = [(row, first) for row, first in enumerate(find_first_members(duplicate_group_ids).tolist())]
    for label in np.unique(labels[labels >= 0]):
        members = np.flatnonzero(labels == label)
        limit = min(MAX_GROUP_SIZE, int(MAX_FRACTION_OF_LABEL * len(members)))
        for start in range(0, len(members) if limit > 1 else 0, MAX_CLUSTER_BATCH_SIZE):
            part = members[start : start + MAX_CLUSTER_BATCH_SIZE].tolist()
            pairs += [(part[first], part[second]) for first, second in _cluster_rows(rows[part], limit)]
    links = coo_array((np.ones(len(pairs)), tuple(np.array(pairs).T)), shape=(len(rows),) * 2)
    return connected_components(links, directed=False)[1]


def _cluster_rows(rows: Tensor, limit: int) -> list[tuple[int, int]]:
    """The merges of average-link clustering that keep within both limits, as a member of each side."""
    if len(rows) < 2:
        return []
    distances = squareform((1 - rows @ rows.T).clamp(min=0).double().cpu().numpy(), checks=False)
    member_of_cluster, pairs = list(range(len(rows))), []
    for first, second, distance, size in linkage(distances, "average"):
        member_of_cluster.append(member_of_cluster[int(first)])
        if distance < MAX_COSINE_DISTANCE and size <= limit:
            pairs.append((member_of_cluster[int(first)], member_of_cluster[int(second)]))
    return pairs


def find_first_members(groups: np.ndarray) -> np.ndarray:
    """For each sample, the first one of its group."""
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return first[inverse]


def group_members_by_size(groups: np.ndarray, device: torch.device) -> list[Tensor]:
    """For each size of group, the samples [group, member]."""
    sizes = np.bincount(groups)[groups]
    order = np.lexsort((groups, sizes))
    return [torch.from_numpy(order[sizes[order] == size].reshape(-1, size)).to(device) for size in np.unique(sizes)]
