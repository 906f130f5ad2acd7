"""MaPLe (Khattak et al., 2023): deep text prompts, and vision prompts that are linear projections of them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.config.method_options import MaPLeOptions
from noisyprompt.data.classes import Classes
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.plugins import ConfigNode, read_options
from noisyprompt.prompts.deep import DeepPromptModel, validate_prompt_depth


class MaPLe(DeepPromptModel):
    """Learns a text prompt and a projection (weight and bias) for each of the first `PROMPT_DEPTH` layers."""

    checkpoint_directory_name = "MultiModalPromptLearner"
    supports_cuda_graphs = True

    def __init__(self, cfg: ConfigNode, source: ClipFeatureSource, classes: Classes) -> None:
        options = read_options(MaPLeOptions, cfg)
        super().__init__(cfg, source, classes, options.ctx_init, options.n_ctx)
        layer_count = min(len(self.clip.text_tower.blocks), len(self.image_tower.blocks))
        validate_prompt_depth("TRAINER.MAPLE.PROMPT_DEPTH", options.prompt_depth, layer_count)
        deep_layers = range(options.prompt_depth - 1)
        self.deep_text_prompts = [
            self.learn(
                f"prompt_learner.compound_prompts_text.{layer}", self.sample_initial_vectors(*self.context.shape)
            )
            for layer in deep_layers
        ]
        # As upstream, all deep projections start from the same values.
        first_projection, deep_projection = self._sample_projection(), self._sample_projection()
        initial_projections = {"proj": first_projection}
        initial_projections |= {f"compound_prompt_projections.{layer}": deep_projection for layer in deep_layers}
        self.projections = [
            (self.learn(f"prompt_learner.{name}.weight", weight), self.learn(f"prompt_learner.{name}.bias", bias))
            for name, (weight, bias) in initial_projections.items()
        ]

    def _sample_projection(self) -> tuple[Tensor, Tensor]:
        """Return a weight and a bias with the default initialization of `nn.Linear`, from the run's generator."""
        bound = self.text_width**-0.5
        weight_and_bias = torch.empty(self.image_tower.width, self.text_width + 1)
        weight_and_bias.uniform_(-bound, bound, generator=self.generator)
        return weight_and_bias[:, :-1].contiguous(), weight_and_bias[:, -1].contiguous()

    def get_vision_prompts(self) -> list[Tensor]:
        text_prompts = [self.context, *self.deep_text_prompts]
        return [
            F.linear(prompt, *projection) for prompt, projection in zip(text_prompts, self.projections, strict=True)
        ]
