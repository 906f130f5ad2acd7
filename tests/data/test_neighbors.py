"""`find_earlier_neighbors`, against scikit-learn."""

import torch
from sklearn.neighbors import NearestNeighbors

from noisyprompt.data.neighbors import NEIGHBOR_COUNT, find_earlier_neighbors


def test_find_earlier_neighbors_is_exact_within_one_partition():
    vectors, radius = torch.randn(40, 4, generator=torch.Generator().manual_seed(0)), 1.5
    expected = set()
    for later in range(1, len(vectors)):
        search = NearestNeighbors(n_neighbors=min(NEIGHBOR_COUNT, later)).fit(vectors[:later].numpy())
        (distances,), (indices,) = search.kneighbors(vectors[later, None].numpy())
        expected |= {(int(index), later) for index in indices[distances < radius]}
    pairs = find_earlier_neighbors(vectors, torch.arange(40), torch.full((40,), radius**2))
    assert set(map(tuple, pairs.tolist())) == expected
    assert len(expected) > 20
