"""Find near-duplicates and leaks between splits.

Thumbnails and embeddings only propose pairs. Pixels decide, because different images can have equal embeddings.
"""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from noisyprompt._internal import file_metadata_cache
from noisyprompt._internal.parallel import map_in_threads
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.data.alignment import refine_transforms, search_transforms
from noisyprompt.data.image_comparison import (
    LUMA_WEIGHTS,
    MAX_COMPARISON_SIDE,
    MAX_RELATIVE_DIFFERENCE,
    Match,
    compare_images,
)
from noisyprompt.data.image_validation import THUMBNAIL_SIDE, load_thumbnails
from noisyprompt.data.neighbors import find_earlier_neighbors
from noisyprompt.data.samples import Samples

# The squared distance of two unit embeddings at a cosine of 0.7. Transformed copies are closer.
MAX_EMBEDDING_DISTANCE = 0.6
# The limit on the error of `refine_transforms` between two thumbnails.
MAX_THUMBNAIL_ERROR = 0.3
PAIRS_PER_BATCH = 512
PAIRS_PER_TASK = 4
# Part of each cached comparison's key. Increment it when `compare_images` changes.
COMPARISON_KEY_PREFIX = b"comparison 1 "


class _Candidate(NamedTuple):
    """The arguments of `compare_images`, with the images as indices."""

    source: int
    target: int
    transform: Tensor | None = None


def find_near_duplicates(samples: Samples, labels: Sequence[int], embeddings: Tensor | None = None) -> np.ndarray:
    """Return the duplicate group id [image] of each of `samples`. Ids count from 0, and a unique image has its own.

    Resized and re-encoded copies are always found. With unit `embeddings` [image, dim], so are cropped, rotated,
    mirrored and recolored ones, unless their `labels` [image] differ: a label may describe a direction or a color.
    A negative label means none.
    """
    digests = samples.get_digests()
    first_indices: dict[bytes, int] = {}
    pairs = [(index, first_indices.setdefault(digest, index)) for index, digest in enumerate(digests)]
    distinct_indices = torch.tensor(list(first_indices.values()))
    thumbnails = torch.from_numpy(load_thumbnails(samples))
    candidates = _propose_plain_copies(thumbnails, distinct_indices)
    matches = _compare_candidates(samples, digests, candidates)
    if embeddings is not None:
        # Each of these images is represented by an earlier copy.
        copies = [candidate.target for candidate, match in zip(candidates, matches, strict=True) if match]
        remaining_indices = distinct_indices[~torch.isin(distinct_indices, torch.tensor(copies, dtype=torch.long))]
        transformed_candidates = _propose_transformed_copies(thumbnails, embeddings, remaining_indices)
        matches += _compare_candidates(samples, digests, transformed_candidates)
        candidates += transformed_candidates
    for (source, target, _), match in zip(candidates, matches, strict=True):
        has_conflict = labels[source] != labels[target] and min(labels[source], labels[target]) >= 0
        if match == Match.PLAIN or (match == Match.TRANSFORMED and not has_conflict):
            pairs.append((source, target))
    adjacency = coo_array((np.ones(len(pairs)), tuple(np.array(pairs).T)), shape=(len(samples),) * 2)
    return connected_components(adjacency, directed=False)[1]


def find_leaks(duplicate_group_ids: np.ndarray, split_indices: np.ndarray | Sequence[int]) -> np.ndarray:
    """Return a bool mask [image] of the images that have a near-duplicate in an earlier split.

    `duplicate_group_ids` [image] is the result of `find_near_duplicates`. `split_indices` [image] orders the splits,
    with the training split lowest.
    """
    split_indices = np.asarray(split_indices, int)
    earliest_splits = np.full(duplicate_group_ids.max(initial=0) + 1, split_indices.max(initial=0))
    np.minimum.at(earliest_splits, duplicate_group_ids, split_indices)
    return split_indices > earliest_splits[duplicate_group_ids]


def _propose_plain_copies(thumbnails: Tensor, indices: Tensor) -> list[_Candidate]:
    """Return the pairs of `indices` whose `thumbnails` [image, pixel, channel] are nearly equal."""
    variances = torch.cat([batch.float().var(1).mean(1) for batch in thumbnails.split(PAIRS_PER_BATCH)])
    max_distances = MAX_RELATIVE_DIFFERENCE**2 * variances * thumbnails[0].numel()
    return [
        _Candidate(*pair) for pair in find_earlier_neighbors(thumbnails.flatten(1), indices, max_distances).tolist()
    ]


def _propose_transformed_copies(thumbnails: Tensor, embeddings: Tensor, indices: Tensor) -> list[_Candidate]:
    """Return, for each of `indices`, the earlier neighbor in `embeddings` whose thumbnail aligns best, if any does."""
    neighbors = find_earlier_neighbors(embeddings, indices, torch.full((len(embeddings),), MAX_EMBEDDING_DISTANCE))
    best_candidates: dict[int, tuple[float, _Candidate]] = {}
    # In both orders, because either image may be the cropped one.
    for pairs in torch.cat([neighbors, neighbors.flip(1)]).split(PAIRS_PER_BATCH) if len(neighbors) else ():
        gray = thumbnails[pairs.T].float() @ torch.tensor(LUMA_WEIGHTS)
        sources, targets = gray.view(2, -1, 1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        transforms, errors = refine_transforms(sources, targets, search_transforms(sources, targets))
        for row in (errors < MAX_THUMBNAIL_ERROR).nonzero()[:, 0].tolist():
            (source, target), error = pairs[row].tolist(), float(errors[row])
            if (later := max(source, target)) not in best_candidates or error < best_candidates[later][0]:
                best_candidates[later] = error, _Candidate(source, target, transforms[row].clone())
    return [candidate for _, candidate in best_candidates.values()]


def _compare_candidates(samples: Samples, digests: Sequence[bytes], candidates: Sequence[_Candidate]) -> list[Match]:
    """Return the result of `compare_images` for each of `candidates`. Results are cached by `digests`."""

    def make_cache_key(candidate: _Candidate) -> bytes:
        kind = b"plain " if candidate.transform is None else b"aligned "
        return COMPARISON_KEY_PREFIX + kind + digests[candidate.source] + digests[candidate.target]

    def compare_candidate(candidate: _Candidate) -> bytes:
        source, target = (samples.open(index, MAX_COMPARISON_SIDE) for index in (candidate.source, candidate.target))
        return bytes([compare_images(source, target, candidate.transform)])

    matches: list[Match] = []
    with create_progress_bar("Comparing similar images", len(candidates), "pair") as bar:
        for batch in batched(candidates, PAIRS_PER_BATCH):
            keys = list(map(make_cache_key, batch))
            cached = file_metadata_cache.get_entries(keys)
            missing = {key: candidate for key, candidate in zip(keys, batch, strict=True) if key not in cached}
            computed = dict(
                zip(missing, map_in_threads(compare_candidate, missing.values(), PAIRS_PER_TASK), strict=True)
            )
            file_metadata_cache.put_entries(computed)
            results = cached | computed
            matches += [Match(results[key][0]) for key in keys]
            bar.update(len(batch))
    return matches
