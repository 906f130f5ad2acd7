"""CoOp (Zhou et al., 2022): learned context vectors around the class name."""

import torch
from torch import Tensor

from noisyprompt.config.method_options import CoOpOptions
from noisyprompt.data.classes import Classes
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.models.tokens import add_special_tokens, make_placeholder_ids, tokenize
from noisyprompt.plugins import ConfigNode, read_options
from noisyprompt.prompts.model import PromptModel


def build_prompt_tokens(class_name: str, context_ids: tuple[int, ...], position: str = "end") -> tuple[int, ...]:
    """Return a prompt's token IDs, with `class_name` at `position` (`front`, `middle` or `end`) of `context_ids`."""
    # Tokenized with the period, which merges with a name that ends in punctuation.
    name_and_period_ids, name_length = tokenize(f"{class_name}."), len(tokenize(class_name))
    name_ids, period_ids = name_and_period_ids[:name_length], name_and_period_ids[name_length:]
    name_index = {"front": 0, "middle": len(context_ids) // 2, "end": len(context_ids)}[position]
    token_ids = (*context_ids[:name_index], *name_ids, *context_ids[name_index:], *period_ids)
    return add_special_tokens(token_ids, class_name)


class CoOp(PromptModel):
    """Learns `context`: [token, width] for all classes, or [class, token, width] with `TRAINER.COOP.CSC`."""

    supports_cuda_graphs = supports_batched_runs = True

    def __init__(self, cfg: ConfigNode, source: ClipFeatureSource, classes: Classes) -> None:
        super().__init__(cfg, source, classes)
        options = read_options(CoOpOptions, cfg)
        initial_ids = tokenize(options.ctx_init.replace("_", " "))
        context_length = len(initial_ids) or options.n_ctx
        is_class_specific = options.csc and not initial_ids
        self.token_sequences = []
        for class_index, class_name in enumerate(classes.prompt_names):
            start = class_index * context_length if is_class_specific else 0
            context_ids = make_placeholder_ids(start, start + context_length)
            self.token_sequences.append(build_prompt_tokens(class_name, context_ids, options.class_token_position))
        if initial_ids:
            initial_context = self.clip.text_tower.embed(torch.tensor(initial_ids))
        elif is_class_specific:
            initial_context = self.sample_initial_vectors(len(classes), context_length, self.text_width)
        else:
            initial_context = self.sample_initial_vectors(context_length, self.text_width)
        self.context = self.learn("ctx", initial_context)

    def get_text_prompts(self) -> tuple[Tensor, ...]:
        return (self.context.view(1, -1, self.text_width),)
