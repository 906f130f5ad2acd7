"""Approximate nearest neighbors in linear time and memory, by random projection trees."""

from collections.abc import Iterator

import torch
from torch import Tensor

NEIGHBOR_COUNT = 3
# Larger sets are divided into partitions of at most this size. A tree separates some neighbors, so several are used.
MAX_PARTITION_SIZE = 1024
TREE_COUNT = 3


def find_earlier_neighbors(vectors: Tensor, indices: Tensor, max_distances: Tensor) -> Tensor:
    """Return index pairs [pair, 2] that join each of `indices` to its nearest earlier ones, the earlier one first.

    Only pairs whose squared distance in `vectors` [item, dim] is under the later one's `max_distances` [item] count.
    """
    generator, pairs = torch.Generator().manual_seed(0), []
    for _ in range(TREE_COUNT if len(indices) > MAX_PARTITION_SIZE else 1):
        for partition in _partition_indices(indices, _project_vectors(vectors, generator)):
            rows = vectors[partition].float()
            rows -= rows.mean(0)  # Keeps the rounding error of the distances small.
            distances = torch.cdist(rows, rows).square_()
            distances.masked_fill_(torch.ones_like(distances, dtype=torch.bool).triu(), torch.inf)
            nearest_distances, neighbors = distances.topk(min(NEIGHBOR_COUNT, len(partition)), largest=False)
            later, ranks = (nearest_distances < max_distances[partition, None]).nonzero().T
            pairs.append(torch.stack([partition[neighbors[later, ranks]], partition[later]], 1))
    return torch.cat(pairs).unique(dim=0)


def _project_vectors(vectors: Tensor, generator: torch.Generator) -> Tensor:
    """Return the projections [item, tree level] of `vectors` onto one random direction per level.

    A direction is the difference of two vectors, since the data varies most along such differences.
    """
    endpoints = torch.randint(len(vectors), (2, len(vectors).bit_length()), generator=generator)
    directions = vectors[endpoints[0]].float() - vectors[endpoints[1]].float()
    return torch.cat([batch.float() @ directions.T for batch in vectors.split(MAX_PARTITION_SIZE)])


def _partition_indices(indices: Tensor, projections: Tensor) -> Iterator[Tensor]:
    """Yield the sorted leaves of the tree that halves `indices` at the median of each column of `projections`."""
    if len(indices) <= MAX_PARTITION_SIZE:
        yield indices.sort().values
        return
    for half in indices[projections[indices, 0].argsort(stable=True)].chunk(2):
        yield from _partition_indices(half, projections[:, 1:])
