"""Form an epoch's batches with the sampler that the config names."""

import torch
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.config.schema import TrainLoaderConfig
from noisyprompt.denoise.verdict import Denoiser, Verdict


def sample_batches(
    options: TrainLoaderConfig, denoiser: Denoiser, verdict: Verdict, generator: torch.Generator
) -> list[Tensor]:
    """Return each batch's sample indices for `verdict`, drawn with `generator` by `denoiser` or `options.sampler`."""
    if options.sampler == "RandomSampler":
        return denoiser.batches(verdict, options.batch_size, generator)
    if type(denoiser).batches is not Denoiser.batches:
        raise UserError(
            f"DATALOADER.TRAIN_X.SAMPLER is {options.sampler}, but the denoiser {type(denoiser).__name__} forms its "
            "own batches. Leave it at RandomSampler."
        )
    return sample_class_balanced_batches(
        verdict.target_label, verdict.keep, options.batch_size, options.n_ins, generator
    )


def sample_class_balanced_batches(
    labels: Tensor, keep: Tensor, batch_size: int, instance_count: int, generator: torch.Generator
) -> list[Tensor]:
    """Return batches of sample indices in which every class is equally frequent, as many as a plain epoch has.

    Args:
        labels: The class index [sample].
        keep: Bool mask [sample] of the samples to draw from.
        batch_size: A multiple of `instance_count`.
        instance_count: The number of consecutive samples of one class. A small class repeats its samples.
        generator: Reshuffles the classes, and each class's samples, after each pass.
    """
    indices = keep.nonzero()[:, 0].cpu()
    if not len(indices):
        return []
    sorted_labels, order = labels.cpu()[indices].sort(stable=True)
    members_by_class = indices[order].split(sorted_labels.unique_consecutive(return_counts=True)[1].tolist())
    group_count = max(len(indices) // batch_size, 1) * (batch_size // instance_count)
    group_classes = _draw_cyclically(len(members_by_class), group_count, generator)
    groups = torch.empty(group_count, instance_count, dtype=torch.long)
    rows_by_class = group_classes.argsort(stable=True).split(
        group_classes.bincount(minlength=len(members_by_class)).tolist()
    )
    for members, rows in zip(members_by_class, rows_by_class, strict=True):
        groups[rows] = members[_draw_cyclically(len(members), len(rows) * instance_count, generator)].view(
            -1, instance_count
        )
    return list(groups.view(-1, batch_size).to(labels.device))


def _draw_cyclically(population_size: int, count: int, generator: torch.Generator) -> Tensor:
    """Return the first `count` values of consecutive random permutations of `range(population_size)`."""
    return torch.rand(count // population_size + 1, population_size, generator=generator).argsort(1).flatten()[:count]
