"""Export learned prompts as text features, with the arguments that load their model in open_clip."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F

from noisyprompt._internal.errors import UserError
from noisyprompt.encoders.names import OPENAI_MODELS
from noisyprompt.encoders.sources import OPEN_CLIP_CONFIG, WEIGHTS_FILES, ModelSource, locate_model
from noisyprompt.training.predictors import PromptPredictor


def write_open_clip(predictor: PromptPredictor, metadata: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Write `predictor` to the safetensors file `path`. Return the stored `metadata`, with `open_clip` added."""
    model = predictor.model
    arguments = get_open_clip_arguments(locate_model(predictor.config.model.backbone.name))
    arguments |= {f"image_{key}": model.source.encoder.preprocessing[key] for key in ("mean", "std", "interpolation")}
    full_metadata = {**metadata, "open_clip": arguments}
    with torch.no_grad():
        text_features = F.normalize(model.exact_text_encoder(*model.get_text_prompts())[0], dim=-1)
    tensors = {"text_features": text_features.contiguous(), "logit_scale": torch.tensor(model.clip.logit_scale)}
    path.write_bytes(safetensors.torch.save(tensors, {key: json.dumps(value) for key, value in full_metadata.items()}))
    return full_metadata


def get_open_clip_arguments(source: ModelSource) -> dict[str, Any]:
    """Return the arguments with which `open_clip.create_model_and_transforms` loads the weights of `source`."""
    if source.name in OPENAI_MODELS:
        return {"model_name": f"{source.name.replace('/', '-')}-quickgelu", "pretrained": "openai"}
    if source.name.startswith("hf-hub:"):
        return {"model_name": source.name}
    if source.kind == "open_clip" and not Path(source.name).is_absolute():
        architecture, _, pretrained = source.name.partition(":")
        quick_gelu = source.config["model_cfg"].get("quick_gelu", False)
        return {"model_name": architecture, "pretrained": pretrained, "force_quick_gelu": quick_gelu}
    # With `local-dir:`, open_clip selects the weights file itself, so ours must be the one that it would select.
    default_files = (source.weights.with_name(name) for name in WEIGHTS_FILES[OPEN_CLIP_CONFIG])
    if source.kind == "open_clip" and source.weights == next(filter(Path.is_file, default_files), None):
        return {"model_name": f"local-dir:{source.weights.parent}"}
    raise UserError(
        f"open_clip has no name for the backbone {source.name}. Use --format onnx, or train with a named "
        "backbone, such as vit_b32 or ViT-B-32:PATH, or with a model directory."
    )
