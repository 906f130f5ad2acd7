"""Tiny CLIP architectures, and their files."""

import json

import safetensors.torch

from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.protocol import EncoderOptions
from tests.support.images import IMAGE_SIZE

TEXT_CONFIG = {"context_length": 77, "vocab_size": 49408, "width": 128, "heads": 2, "layers": 3}
VISION_CONFIGS = {
    "vit": {"image_size": IMAGE_SIZE, "patch_size": 16, "width": 64, "layers": 3},
    "resnet": {"image_size": IMAGE_SIZE, "width": 4, "layers": (1, 2, 1, 1)},
}


def save_open_clip(model, architecture, directory, preprocessing=()):
    """Write `model` into `directory` in Hugging Face's layout, and return the path of its weights."""
    config = {"model_cfg": architecture, "preprocess_cfg": dict(preprocessing)}
    (directory / "open_clip_config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), directory / "open_clip_model.safetensors")
    return directory / "open_clip_model.safetensors"


def load_clip_features(backbone, precision="fp32", *, use_cuda=False):
    return open_backbone(backbone, EncoderOptions(precision, use_cuda)).get_clip_source()
