"""Build a model or a tokenizer with open_clip or timm, from the files that `locate_model` found."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import read_json
from noisyprompt.encoders.sources import OPEN_CLIP_CONFIG, ModelSource, fetch_hub_file
from noisyprompt.models.tokens import CONTEXT_LENGTH

# Returns the padded token ids [text, context length] of the given texts.
type BatchTokenizer = Callable[[list[str]], Tensor]

# open_clip's names for timm's crop modes. Any other is "squash".
RESIZE_MODES_BY_CROP_MODE = {"center": "shortest", "border": "longest"}


class LibraryModel(NamedTuple):
    """An open_clip or timm model, frozen, in fp32 on the CPU."""

    module: Any
    image_tower: nn.Module
    # The timm model that is the image tower or is inside it. None for open_clip's own ViT and ResNet.
    timm_trunk: Any
    encode_image: Callable[[Tensor], Tensor]
    # The steps of the library's test transform before it converts to a tensor.
    resize: Callable[[Image.Image], Image.Image]
    preprocessing: Mapping[str, Any]


def build_library_model(source: ModelSource) -> LibraryModel:
    """Return the model of `source`. Both libraries load strictly, so weights of another architecture are rejected."""
    try:
        # Weight initialization must not advance the user's global random generator.
        with torch.random.fork_rng(devices=[]):
            model = _build_open_clip_model(source) if source.kind == "open_clip" else _build_timm_model(source)
    except ImportError as error:
        raise _make_missing_package_error(source, error) from error
    except Exception as error:  # A mismatched config can raise any exception.
        if isinstance(error, MemoryError) or "memory" in str(error):
            raise
        raise source.make_mismatch_error(" ".join(str(error).split())[:300]) from error
    model.module.eval().requires_grad_(False)
    return model


def _make_missing_package_error(source: ModelSource, error: ImportError) -> UserError:
    return UserError(f"{source.name} needs a package that is missing ({error}). Install it.")


@contextmanager
def _create_config_directory(source: ModelSource) -> Iterator[Path]:
    """Yield a temporary directory with the config of `source`, which open_clip can load as `local-dir:`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, OPEN_CLIP_CONFIG).write_text(json.dumps(source.config))
        yield Path(directory)


def _extract_pil_transform(transform: Any) -> Callable[[Image.Image], Image.Image]:
    """Return the steps of the `Compose` `transform` before its conversion to a tensor."""
    end = next(index for index, step in enumerate(transform.transforms) if "ToTensor" in type(step).__name__)
    return type(transform)(transform.transforms[:end])


def _build_open_clip_model(source: ModelSource) -> LibraryModel:
    import open_clip

    with _create_config_directory(source) as directory:
        # open_clip warns about a weights file that has none of its standard names.
        file_name = "model.safetensors" if source.weights.suffix == ".safetensors" else "pytorch_model.bin"
        try:
            (directory / file_name).symlink_to(source.weights)
        except OSError:  # Windows requires a privilege for symbolic links.
            source.weights.copy(directory / file_name)
        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{directory}")
    declared = open_clip.get_model_preprocess_cfg(model)
    preprocessing = {key: declared[key] for key in ("resize_mode", "interpolation", "mean", "std")}
    preprocessing["size"] = [declared["size"]] * 2 if isinstance(declared["size"], int) else list(declared["size"])
    return LibraryModel(
        module=model,
        image_tower=model.visual,
        timm_trunk=model.visual.trunk if isinstance(model.visual, open_clip.timm_model.TimmModel) else None,
        encode_image=model.encode_image,
        resize=_extract_pil_transform(transform),
        preprocessing=preprocessing,
    )


def _build_timm_model(source: ModelSource) -> LibraryModel:
    import timm

    config = source.config
    pretrained = config.get("pretrained_cfg", {}) | {"file": str(source.weights), "custom_load": False}
    pretrained["num_classes"] = config.get("num_classes", pretrained.get("num_classes", 1000))
    pretrained.pop("label_names", None)
    model = timm.create_model(
        config["architecture"],
        pretrained=True,
        pretrained_cfg=pretrained,
        num_classes=0,
        **config.get("model_args", {}),
    )
    declared = timm.data.resolve_data_config({}, model=model)
    preprocessing = {key: declared[key] for key in ("interpolation", "mean", "std", "crop_pct")}
    preprocessing["size"] = list(declared["input_size"][1:])
    preprocessing["resize_mode"] = RESIZE_MODES_BY_CROP_MODE.get(declared["crop_mode"], "squash")
    return LibraryModel(
        module=model,
        image_tower=model,
        timm_trunk=model,
        encode_image=model,
        resize=_extract_pil_transform(timm.data.create_transform(**declared)),
        preprocessing=preprocessing,
    )


def build_tokenizer(source: ModelSource) -> BatchTokenizer:
    """Return the tokenizer of the open_clip model `source`."""
    import open_clip

    text_config = source.config["model_cfg"].get("text_cfg", {})
    repository, options = text_config.get("hf_tokenizer_name"), text_config.get("tokenizer_kwargs", {})
    mode = text_config.get("tokenizer_mode")
    # open_clip would load this through transformers, a large dependency that reading tokenizer.json avoids.
    if repository and not text_config.get("hf_model_name") and options.keys() <= {"clean"} and not mode:
        clean_text = open_clip.tokenizer.get_clean_fn(options.get("clean", "whitespace"))
        return _load_tokenizer_file(source, repository, text_config["context_length"], clean_text)
    try:
        if repository:
            context_length = text_config.get("context_length", CONTEXT_LENGTH)
            return open_clip.tokenizer.HFTokenizer(repository, context_length, tokenizer_mode=mode, **options)
        with _create_config_directory(source) as directory:
            return open_clip.get_tokenizer(f"local-dir:{directory}")
    except ImportError as error:
        raise _make_missing_package_error(source, error) from error


def _load_tokenizer_file(
    source: ModelSource, repository: str, context_length: int, clean_text: Callable[[str], str]
) -> BatchTokenizer:
    """Load `tokenizer.json` from beside the weights of `source`, or else from `repository`."""
    from tokenizers import Tokenizer

    def find_file(name: str) -> Path:
        local_path = source.weights.with_name(name)
        return local_path if local_path.is_file() else fetch_hub_file(repository, name)

    tokenizer = Tokenizer.from_file(str(find_file("tokenizer.json"))).compile()
    pad_token = read_json(find_file("tokenizer_config.json"))["pad_token"]
    padding_id = tokenizer.encode(pad_token, add_special_tokens=False).ids[-1]

    def tokenize_text(text: str) -> list[int]:
        token_ids = list(tokenizer.encode(clean_text(text)).ids)
        if len(token_ids) > context_length:
            return token_ids[: context_length - 1] + token_ids[-1:]  # Keep the end token.
        return token_ids + [padding_id] * (context_length - len(token_ids))

    return lambda texts: torch.tensor([tokenize_text(text) for text in texts])
