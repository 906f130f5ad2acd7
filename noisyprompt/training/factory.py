"""Build the components that a config names: the backbone, the prompt model and the denoiser."""

from functools import cache

import torch

from noisyprompt._internal.errors import UserError
from noisyprompt.config.methods import KERNEL_EM_DENOISER, METHODS, load_part
from noisyprompt.config.options import get_kernel_em_options, get_method_node, get_precision
from noisyprompt.config.schema import Config
from noisyprompt.data.classes import Classes
from noisyprompt.data.task import Task
from noisyprompt.denoise.kernel_denoiser import build_kernel_em_verdict
from noisyprompt.denoise.verdict import Denoiser, DenoiserContext, Verdict
from noisyprompt.encoders.backbone import Backbone, open_backbone
from noisyprompt.encoders.class_text import encode_fixed_prompts
from noisyprompt.encoders.pixels import OPENAI_MEAN, OPENAI_STD
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.label_model.fitting import fit_training_labels
from noisyprompt.prompts.model import PromptModel
from noisyprompt.runs.log import RunLogger
from noisyprompt.training.images import ImageLoader

PREPROCESSING_TOLERANCE = 1e-3


def load_backbone(config: Config) -> Backbone:
    """Return the frozen encoders of `config`. Raise `UserError` if `config.input` contradicts their preprocessing."""
    options = EncoderOptions(get_precision(config), config.use_cuda, config.input.interpolation)
    backbone = open_backbone(config.model.backbone.name, options)
    # The presets must declare CLIP's statistics for Dassl, so a `preset_value` constrains no other encoder.
    for key, declared, preset_value, preprocessing_key in (
        ("INPUT.SIZE", config.input.size, (), "size"),
        ("INPUT.PIXEL_MEAN", config.input.pixel_mean, OPENAI_MEAN, "mean"),
        ("INPUT.PIXEL_STD", config.input.pixel_std, OPENAI_STD, "std"),
    ):
        if not declared or declared == tuple(preset_value):
            continue
        for encoder_name, source in backbone.sources.items():
            required = source.encoder.preprocessing[preprocessing_key]
            if any(abs(left - right) > PREPROCESSING_TOLERANCE for left, right in zip(declared, required, strict=True)):
                raise UserError(f"{key} is {declared}, but {encoder_name} needs {tuple(required)}. Set it to that.")
    return backbone


def build_model(config: Config, classes: Classes) -> PromptModel:
    """Return the prompt model of `config` for `classes`, with its initial prompts."""
    model_class = load_part(METHODS[config.trainer.name].model)
    model = model_class(get_method_node(config), load_backbone(config).get_clip_source(), classes)
    return model.to(model.device)


def build_denoiser(config: Config, task: Task, images: ImageLoader, log: RunLogger) -> Denoiser:
    """Return the denoiser of `config` for `task`, whose training set is `images`.

    If the denoiser `needs_class_names` and the names are opaque codes, warn in `log` and return KernelEM's instead.
    """
    method = METHODS[config.trainer.name]
    denoiser_class = load_part(method.denoiser)
    if denoiser_class.needs_class_names and not task.has_meaningful_names:
        log.warning(
            f"The class names mean nothing to CLIP, so {method.name} would select labels at random. KernelEM selects "
            "them instead. To name the classes, set DATASET.CLASS_NAMES."
        )
        denoiser_class = load_part(KERNEL_EM_DENOISER)
    elif "POND" in method.nodes:
        prompts_by_kind = {"description": task.descriptions.visual, "synonym": task.descriptions.synonyms}
        if missing_kinds := [kind for kind in config.trainer.pond.prompts if not prompts_by_kind.get(kind, True)]:
            log.info(
                f"These classes have no {' or '.join(missing_kinds)} prompts, so PoND uses the others. "
                "`noisyprompt describe` writes a file for DATASET.DESCRIPTIONS."
            )
    return denoiser_class(get_method_node(config).TRAINER, _build_denoiser_context(config, task, images), config.seed)


def _build_denoiser_context(config: Config, task: Task, images: ImageLoader) -> DenoiserContext:
    """Return a context that computes its features and KernelEM's verdict on first use."""

    def fit_kernel_em_verdict() -> Verdict:
        label_model = fit_training_labels(task, load_backbone(config), get_kernel_em_options(config))
        return build_kernel_em_verdict(label_model, task)

    source = images.source
    return DenoiserContext(
        given_labels=torch.tensor(task.given_labels, device=source.clip.device),
        class_names=task.classes.labels,
        has_equal_class_sizes=task.has_equal_class_sizes,
        logit_scale=source.clip.logit_scale,
        image_features=lambda: images.features,
        text_features=cache(lambda kind: encode_fixed_prompts(source, task.classes, task.descriptions, kind)),
        get_kernel_em_verdict=cache(fit_kernel_em_verdict),
    )
