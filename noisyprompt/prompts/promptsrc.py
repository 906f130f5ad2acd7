"""PromptSRC (Khattak et al., 2023): independent deep prompts, regularized towards the unprompted CLIP (the teacher)."""

from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt._internal.files import read_json
from noisyprompt.config.method_options import PromptSRCOptions
from noisyprompt.data.classes import Classes
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.plugins import ConfigNode, read_options
from noisyprompt.prompts.deep import DeepPromptModel, validate_prompt_depth
from noisyprompt.prompts.model import Output
from noisyprompt.prompts.state import create_parent_module

# The first 60 of OpenAI CLIP's ImageNet templates. open_clip has them too, but is slow to import.
TEACHER_TEMPLATES_FILE = Path(__file__).with_name("teacher_templates.json")


def get_teacher_templates() -> list[str]:
    """Return the teacher's sentence templates, with `{}` for the class name."""
    return read_json(TEACHER_TEMPLATES_FILE)


class PromptSRC(DeepPromptModel):
    """The buffers under `aggregate` hold the running weighted sum of the prompts over the epochs."""

    checkpoint_directory_name = "VLPromptLearner"
    supports_cuda_graphs = True

    def __init__(self, cfg: ConfigNode, source: ClipFeatureSource, classes: Classes) -> None:
        self.options = options = read_options(PromptSRCOptions, cfg)
        super().__init__(cfg, source, classes, options.ctx_init, options.n_ctx_text)
        text_depth, vision_depth = options.prompt_depth_text, options.prompt_depth_vision
        validate_prompt_depth("TRAINER.PROMPTSRC.PROMPT_DEPTH_TEXT", text_depth, len(self.clip.text_tower.blocks))
        validate_prompt_depth("TRAINER.PROMPTSRC.PROMPT_DEPTH_VISION", vision_depth, len(self.image_tower.blocks))
        format_key = "{}_encoder.transformer.resblocks.{}.VPT_shallow".format
        self.deep_text_prompts = [
            self.learn(format_key("text", layer), self.sample_initial_vectors(*self.context.shape))
            for layer in range(1, text_depth)
        ]
        self.vision_prompts = [
            self.learn(
                format_key("image", layer) if layer else "image_encoder.VPT",
                self.sample_initial_vectors(options.n_ctx_vision, self.image_tower.width),
            )
            for layer in range(vision_depth)
        ]
        epochs = torch.arange(1, cfg.OPTIM.MAX_EPOCH + 1, dtype=torch.float64)
        self.epoch_weights = (-(((epochs - options.gpa_mean) / options.gpa_std) ** 2) / 2).softmax(0).tolist()
        for key, parameter in list(self.named_parameters()):
            owner, name = create_parent_module(self, f"aggregate.{key}")
            owner.register_buffer(name, torch.zeros_like(parameter), persistent=False)  # Upstream has no such keys.

    def get_vision_prompts(self) -> list[Tensor]:
        return self.vision_prompts

    @cached_property
    def teacher_text_features(self) -> Tensor:
        """The unprompted CLIP's L2-normalized text features [class, dim], averaged over the templates."""
        templates = get_teacher_templates()
        # Ordered by template, since a template's sentences share a prefix, which is encoded once.
        sentences = [template.format(name) for template in templates for name in self.classes.prompt_names]
        return F.normalize(self.source.get_text_features(sentences).unflatten(0, (len(templates), -1)).mean(0), dim=-1)

    def forward(self, images: Tensor, text: Tensor) -> Output:
        image_features = self.encode_images(images)
        logits = self.clip.logit_scale * image_features @ text[0].T
        if not torch.is_grad_enabled():
            return Output(logits, image_features=image_features)
        teacher_image_features = F.normalize(self.image_tower(images), dim=-1)
        teacher_logits = self.clip.logit_scale * teacher_image_features @ self.teacher_text_features.T
        divergence = F.kl_div(logits.log_softmax(1), teacher_logits.log_softmax(1), reduction="sum", log_target=True)
        penalty = (
            self.options.text_loss_weight * F.l1_loss(text[0], self.teacher_text_features)
            + self.options.image_loss_weight * F.l1_loss(image_features, teacher_image_features)
            + divergence / logits.numel()
        )
        return Output(logits, penalty=penalty, image_features=image_features)

    @torch.no_grad()
    def after_epoch(self, epoch: int) -> None:
        """Gaussian prompt aggregation: add `epoch` to the weighted mean, which finally replaces the prompts."""
        for key, aggregate in self.get_submodule("aggregate").named_buffers():
            parameter = self.get_parameter(key)
            aggregate.add_(parameter, alpha=self.epoch_weights[epoch])
            if epoch + 1 == len(self.epoch_weights):
                parameter.copy_(aggregate)
