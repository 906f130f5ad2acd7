"""The names of encoders and backbones. Does not import torch, so that an invalid name is rejected quickly."""

import os
import re
from typing import NamedTuple

from noisyprompt._internal.errors import UserError, make_unknown_name_error

ENCODER_SEPARATOR = "+"
MAX_ENCODERS = 8


class KnownModel(NamedTuple):
    """A model that has a short name, and its repository on Hugging Face."""

    short_name: str
    repository: str


# Keyed by CoOp's spelling.
OPENAI_MODELS = {
    "RN50": KnownModel("rn50", "timm/resnet50_clip.openai"),
    "RN101": KnownModel("rn101", "timm/resnet101_clip.openai"),
    "RN50x4": KnownModel("rn50x4", "timm/resnet50x4_clip.openai"),
    "RN50x16": KnownModel("rn50x16", "timm/resnet50x16_clip.openai"),
    "ViT-B/32": KnownModel("vit_b32", "timm/vit_base_patch32_clip_224.openai"),
    "ViT-B/16": KnownModel("vit_b16", "timm/vit_base_patch16_clip_224.openai"),
    "ViT-L/14": KnownModel("vit_l14", "timm/vit_large_patch14_clip_224.openai"),
}
DINOV2_MODELS = {
    "dinov2_s": KnownModel("dinov2_s", "timm/vit_small_patch14_dinov2.lvd142m"),
    "dinov2_b": KnownModel("dinov2_b", "timm/vit_base_patch14_dinov2.lvd142m"),
}
KNOWN_MODELS = OPENAI_MODELS | DINOV2_MODELS | {"siglip2_b16": KnownModel("siglip2_b16", "timm/ViT-B-16-SigLIP2")}
# For users' own data. Benchmarks default to their paper's backbone.
DEFAULT_BACKBONE = "vit_b32+dinov2_s"
# Listed after the short names in the error for an unknown name.
OTHER_NAME_FORMS = ("MODEL:TAG", "hf-hub:REPO", "timm:NAME", "a model's directory")


def split_backbone(backbone: str) -> list[str]:
    """Return the encoder names that `+` joins in `backbone`. An existing path that contains `+` is not split."""
    parts = backbone.split(ENCODER_SEPARATOR)
    encoder_names = []
    while parts:
        lengths = range(len(parts), 1, -1)
        length = next((length for length in lengths if find_local_path(ENCODER_SEPARATOR.join(parts[:length]))), 1)
        encoder_names.append(ENCODER_SEPARATOR.join(parts[:length]).strip())
        del parts[:length]
    return encoder_names


def find_local_path(encoder_name: str) -> str | None:
    """Return the absolute path in an `encoder_name` of the form `PATH` or `MODEL:PATH` if it exists, or else None."""
    if encoder_name in KNOWN_MODELS:
        return None
    if os.path.exists(path := os.path.expanduser(encoder_name)):
        return os.path.abspath(path)
    prefix, _, suffix = encoder_name.partition(":")
    # A suffix with no slash or dot is a tag, even if a file in the working directory has that name.
    is_path = prefix != "hf-hub" and re.search(r"[/\\.]", suffix) and os.path.isfile(os.path.expanduser(suffix))
    return os.path.abspath(os.path.expanduser(suffix)) if is_path else None


def resolve_backbone(backbone: str) -> str:
    """Return the canonical form of `backbone`: OpenAI's models in CoOp's spelling, absolute paths, no duplicates."""
    if backbone.count(ENCODER_SEPARATOR) >= MAX_ENCODERS:
        raise UserError(f"A backbone can join at most {MAX_ENCODERS} encoders. Choose fewer.")
    return ENCODER_SEPARATOR.join(dict.fromkeys(map(_resolve_encoder_name, split_backbone(backbone))))


def _resolve_encoder_name(name: str) -> str:
    for canonical_name in KNOWN_MODELS:
        if _normalize_spelling(name) == _normalize_spelling(canonical_name):
            return canonical_name
    if path := find_local_path(name):
        return path if os.path.exists(os.path.expanduser(name)) else f"{name.partition(':')[0]}:{path}"
    if re.fullmatch(r"[\w.-]{2,}:[\w.-]+|hf-hub:[\w.-]+/[\w.-]+", name):
        return name
    if os.sep in name:
        raise UserError(f"There is no file or directory for the backbone {name}. Check the path.")
    choices = [*(model.short_name for model in KNOWN_MODELS.values()), *OTHER_NAME_FORMS]
    raise make_unknown_name_error("backbone", name, choices)


def _normalize_spelling(name: str) -> str:
    return re.sub(r"[-_/]", "", name).lower()


def get_short_name(backbone: str) -> str:
    """Return the canonical `backbone` with short names: `ViT-B/32+dinov2_s` becomes `vit_b32+dinov2_s`."""
    names = split_backbone(backbone)
    return ENCODER_SEPARATOR.join(KNOWN_MODELS[name].short_name if name in KNOWN_MODELS else name for name in names)


def make_unsupported_backbone_error(backbone: str) -> UserError:
    """Return the error for a prompt trainer on a `backbone` that is not one model with OpenAI's towers."""
    choices = ", ".join(model.short_name for model in OPENAI_MODELS.values())
    return UserError(
        f"Prompts cannot be learned in {backbone}. Choose one of {choices}, or one open_clip model with the same "
        "towers. Or choose the trainer KernelEM, which takes any encoder."
    )
