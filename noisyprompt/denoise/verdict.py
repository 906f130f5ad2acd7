"""The denoiser interface: its inputs, its per-sample output (`Verdict`), and helpers that form batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from noisyprompt.plugins import ConfigNode


@dataclass
class DenoiserContext:
    """A denoiser's input data (`Denoiser.evidence`): the training set without its true labels or its noise rate."""

    # The class index [sample] of each possibly wrong label.
    given_labels: Tensor
    class_names: Sequence[str]
    # Whether the sampling protocol guarantees that the true classes are balanced.
    has_equal_class_sizes: bool
    # CLIP's inverse temperature, which turns cosine similarities into logits.
    logit_scale: float
    # Returns the frozen CLIP's L2-normalized image features [sample, dim].
    image_features: Callable[[], Tensor]
    # Returns CLIP's L2-normalized text features [sentence, class, dim] for the prompt kind `human`, `description` or
    # `synonym`, or None if the classes have no such prompts.
    text_features: Callable[[str], Tensor | None]
    # Fits KernelEM on the first call, and returns its verdict.
    get_kernel_em_verdict: Callable[[], Verdict]

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return len(self.class_names)

    def class_shares(self) -> Tensor:
        """Return the class prior [class] of the true labels: uniform if guaranteed, otherwise KernelEM's estimate.

        A uniform prior on imbalanced data would make optimal transport overwrite correct labels.
        """
        if self.has_equal_class_sizes:
            return torch.full((self.class_count,), 1 / self.class_count, device=self.given_labels.device)
        return self.get_kernel_em_verdict().target.mean(0)


class Scores(NamedTuple):
    """The current model's outputs for training images. Each field is [sample, class]."""

    logits: Tensor
    # The logit that a sample is not of the class. Only from models with noise-aware prompts (NA-MVP).
    rejection_logits: Tensor | None = None
    # The logits of the pooled image feature. Only from models whose `logits` come from patches (NA-MVP).
    global_logits: Tensor | None = None


class Scorer(Protocol):
    """Runs the current model over the training set."""

    def __call__(self, *, training_views: bool = False) -> Scores:
        """Return the scores of every image's center crop, or with `training_views` of an augmented view."""


def convert_to_hard_labels(target: Tensor) -> Tensor:
    """Return class indices [sample] for `target`, which holds indices [sample] or soft labels [sample, class]."""
    return target if target.ndim == 1 else target.argmax(1)


@dataclass(frozen=True)
class Verdict:
    """A denoiser's sample selection, training targets and label quality scores. Tensors have one row per sample."""

    # Bool mask of the samples that this epoch trains on.
    keep: Tensor
    # The training targets: class indices [sample] or soft labels [sample, class].
    target: Tensor
    # Bool mask of the given labels that are flagged as noisy (detected label errors).
    suspect: Tensor
    # The confidence, from 0 to 1, that the given label is correct.
    score: Tensor
    # The index of the most probable true class.
    predicted_label: Tensor
    # Extra JSON fields for the epoch's entry in `result.json`.
    notes: Mapping[str, Any] = field(default_factory=dict)
    # The columns of `losses.csv`: the min-max scaled losses by prompt kind, from a loss-based denoiser.
    losses: Mapping[str, Tensor] = field(default_factory=dict)
    # Logged after training.
    warnings: tuple[str, ...] = ()
    # Bool mask of the out-of-distribution samples, from a denoiser that detects them.
    outlier: Tensor | None = None
    # Auxiliary per-sample input of the loss, such as sample weights or group IDs.
    # Its shape and dtype must be the same in every epoch.
    for_loss: Tensor | None = None

    @property
    def target_label(self) -> Tensor:
        """`target` as class indices [sample]."""
        return convert_to_hard_labels(self.target)


def build_agreement_verdict(probabilities: Tensor, given_labels: Tensor) -> Verdict:
    """Keep all `given_labels` [sample], and flag those that are not the argmax of `probabilities` [sample, class]."""
    predicted_labels = probabilities.argmax(1)
    label_scores = probabilities.gather(1, given_labels[:, None])[:, 0]
    is_suspect = predicted_labels != given_labels
    return Verdict(torch.ones_like(is_suspect), given_labels, is_suspect, label_scores, predicted_labels)


def shuffled(members: Tensor, generator: torch.Generator) -> Tensor:
    """Return the indices at which the bool mask `members` [sample] is true, in an order drawn from `generator`."""
    permutation = torch.randperm(len(members), generator=generator).to(members.device)
    return permutation[members[permutation]]


def full_batches(rows: Tensor, size: int) -> list[Tensor]:
    """Split the sample indices `rows` into batches of `size`.

    As in Dassl, a last partial batch is dropped unless it is the only batch.
    """
    return list(rows[: max(len(rows) // size, 1) * size].split(size)) if len(rows) else []


def cycled_batches(members: Tensor, size: int, steps: int, generator: torch.Generator) -> list[Tensor]:
    """Return `steps` batches of `size` indices from the bool mask `members` [sample], or none if it is all false.

    The indices are reshuffled with `generator` after each pass.
    """
    batches: list[Tensor] = []
    while len(batches) < steps and members.any():
        batches += full_batches(shuffled(members, generator), size)
    return batches[:steps]


class Denoiser:
    """The base class of sample selection and label correction. It keeps every label; subclasses override `judge`.

    Args:
        options: The config's `TRAINER` node. Read it with `noisyprompt.plugins.read_options`.
        evidence: The given labels and the frozen CLIP's features.
        seed: The run's seed.
    """

    # Whether the denoiser uses CLIP's text features of the class names. If so, KernelEM replaces the denoiser when
    # the class names are opaque codes.
    needs_class_names = False

    def __init__(self, options: ConfigNode, evidence: DenoiserContext, seed: int) -> None:
        self.options, self.evidence, self.seed = options, evidence, seed
        self.given_labels = evidence.given_labels
        # State that persists between epochs. It is saved after each epoch and restored when a run resumes.
        self.state: dict[str, Any] = {}

    def judge(self, epoch: int, scores: Scorer) -> Verdict:
        """Run sample selection and label correction for `epoch` (from 0).

        Each call of `scores` is a forward pass over the training set.
        """
        keep = torch.ones_like(self.given_labels, dtype=torch.bool)
        return Verdict(keep, self.given_labels, ~keep, keep.float(), self.given_labels)

    def report(self, epoch: int, scores: Scorer) -> Verdict:
        """Return the verdict for `labels.csv` after training. `epoch` is the number of epochs; see `judge`.

        Without an override of `judge`, the trained model's predictions flag the labels.
        """
        if type(self).judge is not Denoiser.judge:
            return self.judge(epoch, scores)
        return self.by_agreement(scores().logits.softmax(1))

    def batches(self, verdict: Verdict, size: int, generator: torch.Generator) -> list[Tensor]:
        """The batch sampler: return mini-batches of `size` sample indices in `verdict.keep`, drawn with `generator`."""
        return full_batches(shuffled(verdict.keep, generator), size)

    def by_agreement(self, probabilities: Tensor) -> Verdict:
        """Keep all given labels, and flag those that are not the argmax of `probabilities` [sample, class]."""
        return build_agreement_verdict(probabilities, self.given_labels)

    def at_given(self, values: Tensor) -> Tensor:
        """Gather from `values` [sample, class] the entry [sample] of each sample's given label."""
        return values.gather(1, self.given_labels[:, None])[:, 0]
