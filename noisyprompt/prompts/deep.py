"""The base class of MaPLe and PromptSRC, which learn prompts in several layers of both towers."""

from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt._internal.errors import UserError, format_truncated_list
from noisyprompt.config.resolve import make_vit_required_error
from noisyprompt.data.classes import Classes
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.models.tokens import make_placeholder_ids, tokenize
from noisyprompt.models.vit import VisionTransformer
from noisyprompt.plugins import ConfigNode
from noisyprompt.prompts.coop import build_prompt_tokens
from noisyprompt.prompts.model import Output, PromptModel

# As upstream, a longer context ignores `CTX_INIT` and starts from random vectors.
MAX_INITIALIZED_CONTEXT_LENGTH = 4
# Substrings of the checkpoint keys of deep prompts.
DEEP_PROMPT_KEY_MARKERS = ("VPT", "compound_prompt")


def validate_prompt_depth(key: str, depth: int, layer_count: int) -> None:
    """Raise `UserError` if `depth`, the value of the config's `key`, exceeds the tower's `layer_count`."""
    if depth > layer_count:
        raise UserError(f"{key} is {depth}, but this backbone has {layer_count} layers. Set it to at most that.")


class DeepPromptModel(PromptModel):
    """Learns the first layer's `context` of `context_length` tokens, initialized from the string `initial_text`."""

    image_input = "pixels"
    # The prompts [token, width] of the text tower's layers after the first.
    deep_text_prompts: list[Tensor]

    def __init__(
        self, cfg: ConfigNode, source: ClipFeatureSource, classes: Classes, initial_text: str, context_length: int
    ) -> None:
        super().__init__(cfg, source, classes)
        if not self.clip.is_vit:
            raise make_vit_required_error(cfg.TRAINER.NAME, cfg.MODEL.BACKBONE.NAME)
        self.image_tower = self.clip.training_image_tower
        uses_initial_text = context_length <= MAX_INITIALIZED_CONTEXT_LENGTH
        initial_ids = tokenize(initial_text.replace("_", " ")) if uses_initial_text else ()
        if 0 < len(initial_ids) < context_length:
            raise UserError(
                f"CTX_INIT '{initial_text}' has fewer than {context_length} tokens. Lengthen it, or lower N_CTX."
            )
        # The tokens of `initial_text` after the first `context_length` stay in the prompt, frozen.
        context_ids = make_placeholder_ids(0, context_length) + initial_ids[context_length:]
        self.token_sequences = [build_prompt_tokens(name, context_ids) for name in classes.prompt_names]
        if initial_ids:
            initial_context = self.clip.text_tower.embed(torch.tensor(initial_ids[:context_length]))
        else:
            initial_context = self.sample_initial_vectors(context_length, self.text_width)
        self.context = self.learn("prompt_learner.ctx", initial_context)

    def get_vision_prompts(self) -> list[Tensor]:
        """Return the prompt [token, width] of each prompted layer of the image tower."""
        raise NotImplementedError

    def get_text_prompts(self) -> tuple[Tensor, ...]:
        if not self.deep_text_prompts:
            return (self.context[None],)
        return self.context[None], torch.stack(self.deep_text_prompts)[None]

    def encode_images(self, images: Tensor) -> Tensor:
        """Return the prompted, L2-normalized features [batch, dim] of `images` [batch, 3, height, width]."""
        tower = self.image_tower if torch.is_grad_enabled() else self.clip.image_tower
        assert isinstance(tower, VisionTransformer)
        return F.normalize(tower(images, prompts=self.get_vision_prompts()), dim=-1)

    def forward(self, images: Tensor, text: Tensor) -> Output:
        return super().forward(self.encode_images(images), text)

    def load_parameters(self, tensors: Mapping[str, Tensor], path: Path) -> None:
        expected_keys = self.state_dict(keep_vars=True)
        unexpected_keys = [
            key
            for key in tensors
            if key not in expected_keys and any(marker in key for marker in DEEP_PROMPT_KEY_MARKERS)
        ]
        if unexpected_keys:
            raise UserError(
                f"{path} holds deeper prompts ({format_truncated_list(unexpected_keys, 2)}). "
                "Set the PROMPT_DEPTH that made it."
            )
        super().load_parameters(tensors, path)
