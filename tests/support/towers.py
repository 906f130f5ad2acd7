"""Compare the optimized towers with open_clip's, in features and gradients."""

import torch
import torch.nn.functional as F

from noisyprompt.config.run_config import build_config
from noisyprompt.data.classes import build_classes
from tests.support.models import load_clip_features
from tests.support.runs import TINY_SETTINGS

FEW_CLASS_NAMES = ("cat", "sea_lion", "sea horse", "Boeing 737-400", "cat", "crème brûlée")
MANY_CLASS_NAMES = FEW_CLASS_NAMES + tuple(
    f"{size} {noun} {number}" for size in ("big", "small") for noun in ("dog", "car") for number in range(9)
)


def build_prompt_model(model_class, backbone, class_names, settings=()):
    config = build_config(TINY_SETTINGS | {"DATASET.NAME": "demo"} | dict(settings))
    return model_class(config.to_node(), load_clip_features(backbone), build_classes(class_names, "{}"))


def assert_features_match(actual, expected, parameters=()):
    """Compare normalized features, and their gradients with respect to each of `parameters`."""
    actual, expected = F.normalize(actual, dim=-1), F.normalize(expected, dim=-1)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    direction = torch.randn(actual.shape, generator=torch.Generator().manual_seed(0))
    for parameter in parameters:
        actual_gradient, expected_gradient = (
            torch.autograd.grad(features, parameter, direction, retain_graph=True)[0] for features in (actual, expected)
        )
        assert expected_gradient.abs().max() > 0
        assert (actual_gradient - expected_gradient).abs().max() <= 1e-4 * expected_gradient.abs().max()
