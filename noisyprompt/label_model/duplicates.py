"""Find near-duplicates with a backbone's embeddings."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from noisyprompt.data.near_duplicates import find_near_duplicates
from noisyprompt.data.samples import Samples, Subset
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.encoders.protocol import OUTPUT

# A random projection to this size keeps a copy among an image's nearest neighbors, and a million images in 256 MB.
EMBEDDING_DIM = 128
IMAGES_PER_CHUNK = 16_384


def find_duplicate_groups(samples: Samples, labels: Sequence[int], backbone: Backbone) -> np.ndarray:
    """Return `find_near_duplicates` [image] of `samples` and their `labels`, with the embeddings of `backbone`."""
    embeddings = torch.empty(len(samples), EMBEDDING_DIM, dtype=torch.float16)
    for start in range(0, len(samples), IMAGES_PER_CHUNK):
        chunk = Subset(samples, range(len(samples))[start : start + IMAGES_PER_CHUNK])
        features = backbone.get_image_features(chunk, intermediate_layers=False)
        outputs = torch.cat([layers[OUTPUT].cpu().float() for layers in features], 1)
        projection = torch.randn(outputs.shape[1], EMBEDDING_DIM, generator=torch.Generator().manual_seed(0))
        embeddings[start : start + len(chunk)] = F.normalize(outputs @ projection)
    return find_near_duplicates(samples, labels, embeddings)
