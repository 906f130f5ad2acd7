"""Training batches, and the per-epoch randomness that forms them."""

from collections.abc import Callable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from noisyprompt.denoise.losses import Labels
from noisyprompt.denoise.verdict import Verdict

BATCHES_PER_GATHER = 64


class Batch(NamedTuple):
    """One step's input. `images` has the form of the model's `image_input`, so it may be cached features."""

    # As in Dassl, a list with one tensor for each view if `DATALOADER.K_TRANSFORMS` is above 1.
    images: Tensor | list[Tensor]
    labels: Labels

    @property
    def views(self) -> list[Tensor]:
        """`images` as a list, whatever the number of views."""
        return self.images if isinstance(self.images, list) else [self.images]


def create_epoch_generator(seed: int, epoch: int, *stream_ids: int) -> torch.Generator:
    """Return a generator that depends only on `seed`, `epoch` and `stream_ids`, so that a resume is reproducible."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence([seed, epoch, *stream_ids]).generate_state(1)[0]))


def build_epoch_labels(verdict: Verdict, class_count: int, generator: torch.Generator) -> Labels:
    """Return the labels of all samples in `verdict`. `generator` draws complementary labels below `class_count`."""
    offsets = torch.randint(1, class_count, (len(verdict.keep),), generator=generator).to(verdict.keep.device)
    for_loss = torch.zeros_like(verdict.score) if verdict.for_loss is None else verdict.for_loss
    complementary_labels = (verdict.target_label + offsets) % class_count
    sample_indices = torch.arange(len(offsets), device=offsets.device)
    return Labels(verdict.target, verdict.suspect, complementary_labels, for_loss, sample_indices)


def gather_batches(gather_rows: Callable[[Tensor], Tensor], batch_indices: list[Tensor]) -> Iterator[Tensor]:
    """Yield `gather_rows(indices)` for each of `batch_indices`. Calls are merged, to save GPU kernel launches."""
    for chunk in batched(batch_indices, BATCHES_PER_GATHER):
        yield from gather_rows(torch.cat(chunk)).split([indices.shape[0] for indices in chunk])
