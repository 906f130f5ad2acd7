"""The interface between a prompt model and the training loop."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from noisyprompt._internal.errors import UserError
from noisyprompt.data.classes import Classes
from noisyprompt.encoders.class_text import encode_template
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.models.clip import Clip
from noisyprompt.models.text_tower import TextEncoder
from noisyprompt.models.vit import VisionTransformer
from noisyprompt.plugins import ConfigNode
from noisyprompt.prompts.state import create_parent_module, load_tensors, use_eval_mode

INITIAL_STD = 0.02


class Output(NamedTuple):
    """The result of a forward pass. The logits are [batch, class]."""

    logits: Tensor
    # The logit that an image is not of the class. Only from models with noise-aware prompts (NA-MVP).
    rejection_logits: Tensor | None = None
    # The logits of the pooled image feature. Only from models whose `logits` come from patches (NA-MVP).
    global_logits: Tensor | None = None
    # The model's regularization term, a scalar that is added to the loss.
    penalty: Tensor | float = 0.0
    # The L2-normalized image features [batch, dim] that the logits come from. Every built-in model sets this field.
    image_features: Tensor | None = None

    def compute_probabilities(self) -> Tensor:
        """Return the softmax [batch, class], reweighted by `1 - sigmoid(rejection_logits)` if any (NA-MVP Eq. 21)."""
        if self.rejection_logits is None:
            return self.logits.softmax(-1)
        return (self.logits + F.logsigmoid(-self.rejection_logits)).softmax(-1)


class PromptModel(nn.Module):
    """Classifies images with a frozen CLIP. By itself it is zero-shot CLIP, with the classes' template as its prompt.

    Parameters, buffers and submodules of a subclass are trained, moved to `device`, saved and resumed. CLIP is not
    a submodule, so `state_dict()` holds only the learned state, and a deep copy shares CLIP. To learn vectors in the
    text tower's input, set `token_sequences` and implement `get_text_prompts`.

    Args:
        cfg: The run's config.
        source: The frozen CLIP and its feature cache.
        classes: The classes to write prompts for.
    """

    # The checkpoints' subdirectory in a run directory, as the upstream implementation names it.
    checkpoint_directory_name = "prompt_learner"
    # The form of `images`: L2-normalized `features`, `patches` (the pooled feature first), or normalized `pixels`.
    image_input = "features"
    # Each class's token IDs, with placeholder IDs for the learned vectors.
    token_sequences: list[tuple[int, ...]]
    # Whether a step may be captured in a CUDA graph. A replay runs no Python, so the step must depend only on tensors
    # that are updated in place, and on `phase`. Not inherited.
    supports_cuda_graphs = False
    # Must change whenever a step starts to run different operations, so that its CUDA graph is captured again.
    phase = ""
    # Whether one instance's `forward` can serve the runs of other seeds, given their `text`. Not inherited.
    supports_batched_runs = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # An override could break either guarantee, and the result would be wrong without an error.
        cls.supports_cuda_graphs = vars(cls).get("supports_cuda_graphs", False)
        cls.supports_batched_runs = vars(cls).get("supports_batched_runs", False)

    def __init__(self, cfg: ConfigNode, source: ClipFeatureSource, classes: Classes) -> None:
        super().__init__()
        self.source, self.clip, self.classes, self.device = source, source.clip, classes, source.clip.device
        self.generator = torch.Generator().manual_seed(cfg.SEED)
        self.text_width, self.feature_dim = self.clip.text_tower.projection.shape

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("parameters", "buffers"):
            raise UserError(
                f"{type(self).__name__} assigns self.{name}, which is a method of nn.Module. Register each tensor "
                "with self.learn(name, tensor) or self.register_buffer(name, tensor)."
            )
        is_new_name = isinstance(value, nn.Parameter) and name not in self._parameters
        if is_new_name and any(value is parameter for parameter in self.parameters()):
            vars(self)[name] = value  # A reference to the result of `learn` must not add a second checkpoint key.
        else:
            super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        frozen_types = ClipFeatureSource, Clip, TextEncoder, VisionTransformer
        memo.update({id(value): value for value in vars(self).values() if isinstance(value, frozen_types)})
        clone = memo[id(self)] = object.__new__(type(self))
        vars(clone).update(copy.deepcopy(vars(self), memo))
        return clone

    def learn(self, name: str, initial: Tensor) -> Tensor:
        """Register and return a trainable fp32 copy of `initial` on `device`, with the dotted checkpoint key `name`."""
        parameter = nn.Parameter(initial.detach().to(self.device, torch.float32, copy=True))
        owner, attribute_name = create_parent_module(self, name)
        owner.register_parameter(attribute_name, parameter)
        return parameter

    def sample_initial_vectors(self, *shape: int) -> Tensor:
        """Return a tensor of `shape`, drawn from N(0, `INITIAL_STD`^2) with the run's seeded generator."""
        return INITIAL_STD * torch.randn(shape, generator=self.generator)

    def load_parameters(self, tensors: Mapping[str, Tensor], path: Path) -> None:
        """Copy `tensors`, by checkpoint key, into the parameters and buffers. Error messages name `path`."""
        load_tensors(self, tensors, path)

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimizer's parameter groups. The schedule scales a group's `lr`, which defaults to `OPTIM.LR`."""
        return [{"params": list(self.parameters())}]

    def get_text_prompts(self) -> tuple[Tensor, ...]:
        """Return the vectors [prompt, placeholder, width], then any deep prompts, or `()` for the fixed template."""
        return ()

    def forward(self, images: Tensor, text: Tensor) -> Output:
        """Score a batch of `images` against the prompts' L2-normalized `text` features [prompt, class, dim]."""
        return Output(self.clip.logit_scale * images @ text[0].T, image_features=images)

    def initialize(self, image_features: Tensor, given_labels: Tensor) -> None:
        """Hook that sets state from the training set: `image_features` [sample, dim] and `given_labels` [sample].

        It runs before the optimizer is built, and not when a checkpoint is loaded.
        """

    def before_epoch(self, epoch: int) -> None:
        """Hook that runs before the first step of `epoch`, which counts from 0."""

    def after_step(self) -> None:
        """Hook that runs after each optimizer step, without gradients."""

    def after_epoch(self, epoch: int) -> None:
        """Hook that runs after the last step of `epoch`."""

    @cached_property
    def training_text_encoder(self) -> TextEncoder:
        """The encoder of `token_sequences` in the training precision."""
        return TextEncoder(self.clip.text_tower, self.token_sequences)

    @cached_property
    def exact_text_encoder(self) -> TextEncoder:
        """The encoder of `token_sequences` in fp32, for evaluation."""
        return TextEncoder(self.clip.fp32_text_tower, self.token_sequences)

    @cached_property
    def template_features(self) -> Tensor:
        """The frozen CLIP's L2-normalized text features [class, dim] of the classes' template."""
        return encode_template(self.source, self.classes)

    @property
    def token_count(self) -> int:
        """The number of tokens that a step sends through the text tower, for a model with learned prompts."""
        return len(self.training_text_encoder.packed) * len(self.get_text_prompts()[0])

    @property
    def has_linear_head(self) -> bool:
        """Whether the forward pass is the default, one matrix product, which fits in memory at any batch size."""
        return type(self).forward is PromptModel.forward and type(self).__call__ is PromptModel.__call__

    def encode_prompts(self, *prompts: Tensor, exact: bool | None = None) -> Tensor:
        """Return L2-normalized text features [prompt, class, dim] for `prompts`, as `get_text_prompts` returns them.

        With `exact`, which is the default in evaluation mode, the text tower computes in fp32.
        """
        if not prompts:
            return self.template_features[None]
        is_exact = not self.training if exact is None else exact
        return F.normalize((self.exact_text_encoder if is_exact else self.training_text_encoder)(*prompts), dim=-1)

    def create_scorer(self, *, exact: bool = True, text: Tensor | None = None) -> Callable[[Tensor], Output]:
        """Return a function that runs the model on a batch of images, in evaluation mode and without gradients.

        If the prompt features `text` are None, the current prompts are encoded now, in fp32 if `exact`.
        """
        if text is None:
            with use_eval_mode(self):
                text = self.encode_prompts(*self.get_text_prompts(), exact=exact)
        return use_eval_mode(self)(lambda images: self(images, text))


def encode_text(models: Sequence[PromptModel]) -> Tensor:
    """Return L2-normalized text features [model, prompt, class, dim], from one pass through the text tower.

    `models` must differ only in the values of their parameters.
    """
    prompts = [model.get_text_prompts() for model in models]
    features = models[0].encode_prompts(*(torch.cat(tensors) for tensors in zip(*prompts, strict=True)), exact=False)
    return features.unflatten(0, (len(models), -1))
