"""The open vocabulary that names a cluster of images: the class names of the bundled description files."""

from functools import cache

import torch.nn.functional as F
from torch import Tensor

from noisyprompt.data.classes import Classes
from noisyprompt.data.descriptions import BUNDLED_DIRECTORY, read_description_entries
from noisyprompt.encoders.class_text import encode_template
from noisyprompt.encoders.features import FeatureSource
from noisyprompt.kernel_em.class_diagnostics import Vocabulary
from noisyprompt.kernel_em.ensemble import TEXT_SCALE

# Objects, scenes, foods and textures. Models of cars and aircraft, and actions, would name few clusters well.
DESCRIPTION_FILES = ("imagenet", "caltech101", "sun397", "food101", "oxford_flowers", "oxford_pets", "dtd", "eurosat")


def list_vocabulary_names() -> list[str]:
    """Return about 1,700 distinct names, in lower case."""
    entries = (read_description_entries(BUNDLED_DIRECTORY / f"{file}.json") for file in DESCRIPTION_FILES)
    return sorted({name.replace("_", " ").lower() for names in entries for name in names})


def build_vocabulary(source: FeatureSource, classes: Classes, image_features: Tensor) -> Vocabulary:
    """Return the vocabulary for the unit `image_features` [image, dim] of `source`, with the template of `classes`."""

    @cache
    def load_names() -> tuple[list[str], Tensor]:
        names = list_vocabulary_names()
        features = source.get_text_features([classes.template.replace("{}", name) for name in names])
        return names, TEXT_SCALE * F.normalize(features, dim=1).cpu()

    return Vocabulary(image_features.cpu(), TEXT_SCALE * encode_template(source, classes).cpu(), load_names)
