"""Text features of the fixed prompts of each class: a template, visual descriptions and synonyms."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.data.classes import Classes
from noisyprompt.data.descriptions import FIXED_PROMPT_KINDS, Descriptions
from noisyprompt.encoders.features import FeatureSource


def encode_template(source: FeatureSource, classes: Classes) -> Tensor:
    """Return `source`'s unit-norm features [class, dim] of the template of `classes`."""
    prompts = [classes.template.replace("{}", name) for name in classes.prompt_names]
    return F.normalize(source.get_text_features(prompts, exact=True), dim=-1)


def make_description_prompts(class_name: str, descriptions: list[str]) -> list[str]:
    """Return a sentence on `class_name` for each of `descriptions`. A full sentence, as in CuPL, is used unchanged."""
    return [
        text if text.endswith(".") and text[0].isupper() else f"A {class_name}, which has {text.rstrip('.')}."
        for text in descriptions
    ]


def make_synonym_prompts(class_names: tuple[str, ...], synonyms: list[list[str]]) -> list[list[str]]:
    """Return, for each of `class_names`, a prompt for each of its `synonyms`, which also negates a random other class.

    The seed depends only on `class_names`, so that the features can be cached.
    """
    generator, class_count = random.Random(ascii(class_names)), len(class_names)
    return [
        [
            f"This is a photo of {name}, which is also called as a {synonym}. "
            f"It is not a {class_names[(index + generator.randrange(1, class_count)) % class_count]}."
            for synonym in synonyms[index]
        ]
        for index, name in enumerate(class_names)
    ]


def encode_fixed_prompts(
    source: FeatureSource, classes: Classes, descriptions: Descriptions, kind: str
) -> Tensor | None:
    """Return `source`'s unit-norm features [prompt, class, dim] of `classes`, or None if `descriptions` lack `kind`.

    `kind` is `human`, `description` or `synonym`. A class with fewer prompts than the others repeats them cyclically.
    """
    if kind == "human":
        return encode_template(source, classes)[None]
    if kind == "description" and descriptions.visual:
        pairs = zip(classes.prompt_names, descriptions.visual, strict=True)
        class_prompts = [make_description_prompts(name, texts) for name, texts in pairs]
    elif kind == "synonym" and descriptions.synonyms:
        class_prompts = make_synonym_prompts(classes.prompt_names, descriptions.synonyms)
    else:
        return None
    prompt_count = max(map(len, class_prompts))
    all_prompts = [prompts[index % len(prompts)] for prompts in class_prompts for index in range(prompt_count)]
    features = F.normalize(source.get_text_features(all_prompts), dim=-1)
    return features.unflatten(0, (len(class_prompts), prompt_count)).transpose(0, 1)


def encode_mean_prompts(source: FeatureSource, classes: Classes, descriptions: Descriptions) -> Tensor:
    """Return the unit-norm means [kind, class, dim] of `encode_fixed_prompts`, for each kind that is available."""
    kind_features = [encode_fixed_prompts(source, classes, descriptions, kind) for kind in FIXED_PROMPT_KINDS]
    return torch.stack([F.normalize(features.mean(0), dim=1) for features in kind_features if features is not None])
