"""Find a model's weights and their architecture. An architecture is never guessed."""

import errno
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt._internal.files import read_json
from noisyprompt._internal.hashing import compute_digest, compute_file_digest
from noisyprompt.encoders.names import DINOV2_MODELS, KNOWN_MODELS, OPENAI_MODELS, find_local_path
from noisyprompt.models.tokens import CONTEXT_LENGTH, VOCABULARY_SIZE
from noisyprompt.models.weights import HEAD_DIM, read_tensors

OPEN_CLIP_CONFIG, TIMM_CONFIG = "open_clip_config.json", "config.json"
# The names of the weights that accompany each config file, in order of preference.
WEIGHTS_FILES = {
    OPEN_CLIP_CONFIG: ("open_clip_model.safetensors", "open_clip_pytorch_model.bin"),
    TIMM_CONFIG: ("model.safetensors", "pytorch_model.bin"),
}
DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
# An open_clip model with any other setting has towers that differ from OpenAI's.
OPENAI_TOWER_SETTINGS = {
    "vision_cfg": {"image_size", "layers", "width", "patch_size"},
    "text_cfg": {"context_length", "vocab_size", "width", "heads", "layers"},
}
# OpenAI's own files contain these tensors in addition to the weights.
OPENAI_METADATA_TENSORS = {"input_resolution", "context_length", "vocab_size"}
# Converted copies of OpenAI's weights are identified by the truncated SHA-256 of `text_projection` in fp16.
OPENAI_PROJECTION_DIGESTS = {
    "9ad5ea379623de03deb0eeaaab6cb113": "RN50",
    "f6bf1cd9e7317205510fa68d629ad2c2": "ViT-B/32",
    "86b0406195aa60ebf196d89381e08abc": "ViT-B/16",
    "081fc43ad22779b0991620013d64794c": "ViT-L/14",
}


@dataclass(unsafe_hash=True)
class ModelSource:
    """A model's `weights` file and its library's `config`.

    The config is empty for OpenAI's and DINOv2's models, whose tensor shapes determine the architecture.
    """

    name: str
    # These strings are part of the fingerprint.
    kind: Literal["openai", "dinov2", "open_clip", "timm"]
    weights: Path
    config: dict[str, Any] = field(compare=False)
    # The Hugging Face repository that the weights came from, if any.
    repository: str = ""
    # A digest of the weights and the architecture.
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        # Hugging Face's cache names the directory after the commit, which saves hashing the whole file.
        revision = self.weights.parent.name if self.repository else compute_file_digest(str(self.weights)).hex()
        self.fingerprint = compute_digest(self.kind, self.repository, revision, self.config).hex()

    def make_mismatch_error(self, cause: str) -> UserError:
        """Return the error for weights that do not match the declared architecture, as `cause` shows."""
        return UserError(
            f"{self.weights} does not fit the architecture given for it ({cause}). Use the config that it came with."
        )

    @property
    def has_openai_towers(self) -> bool:
        """Whether the optimized towers can run the model, which prompt learning requires."""
        if self.kind != "open_clip":
            return self.kind == "openai"
        model, preprocessing = self.config["model_cfg"], self.config.get("preprocess_cfg", {})
        text = model.get("text_cfg", {})
        # The fallback values are open_clip's defaults.
        return (
            model.keys() <= {"embed_dim", "quick_gelu", *OPENAI_TOWER_SETTINGS}
            and all(model.get(tower, {}).keys() <= settings for tower, settings in OPENAI_TOWER_SETTINGS.items())
            and isinstance(model.get("vision_cfg", {}).get("image_size", 224), int)
            and text.get("width", 512) == HEAD_DIM * text.get("heads", 8)
            and text.get("context_length", CONTEXT_LENGTH) == CONTEXT_LENGTH
            and text.get("vocab_size", VOCABULARY_SIZE) == VOCABULARY_SIZE
            and preprocessing.get("resize_mode", "shortest") == "shortest"
        )


def locate_model(name: str) -> ModelSource:
    """Return the source of the encoder `name`, as `resolve_backbone` spells it. Download its files if necessary."""
    if name in OPENAI_MODELS or name in DINOV2_MODELS:
        repository, is_openai = KNOWN_MODELS[name].repository, name in OPENAI_MODELS
        weights = fetch_hub_file(repository, WEIGHTS_FILES[OPEN_CLIP_CONFIG if is_openai else TIMM_CONFIG][0])
        return ModelSource(name, "openai" if is_openai else "dinov2", weights, {}, repository)
    if name in KNOWN_MODELS:
        return _locate_on_hub(name, KNOWN_MODELS[name].repository)
    path, (prefix, _, suffix) = find_local_path(name), name.partition(":")
    if path == name:
        return _locate_in_directory(name, Path(path)) if Path(path).is_dir() else _identify_weights_file(Path(path))
    if not path and (not suffix or Path(suffix).is_absolute()):
        raise UserError(f"There is no file or directory for the backbone {name}. Restore it, or check the path.")
    if prefix == "openai" and path:
        return ModelSource(name, "openai", Path(path), {})
    if prefix == "hf-hub":
        return _locate_on_hub(name, suffix)
    if prefix == "timm":
        return _locate_timm_model(name, suffix)
    return _locate_open_clip_model(name, prefix, suffix, path)


def fetch_hub_file(repository: str, *file_names: str) -> Path:
    """Return the local path of the first of `file_names` that the Hugging Face `repository` has."""
    # Checking the cache first keeps a compute node without a network from waiting for a timeout.
    for file_name in file_names:
        if isinstance(cached_path := try_to_load_from_cache(repository, file_name), str):
            return Path(cached_path)
    for file_name in file_names:
        try:
            return Path(hf_hub_download(repository, file_name))
        except Exception as error:  # huggingface_hub propagates the exceptions of its HTTP library.
            if isinstance(error, OSError) and error.errno in DISK_ERRNOS:
                raise UserError(
                    f"Cannot save {file_name} of {repository} in Hugging Face's cache ({error.strerror}: "
                    f"{error.filename or constants.HF_HUB_CACHE}). Free some space or check the permissions, or set "
                    "HF_HOME to another directory."
                ) from error
            last_error = error
    raise UserError(
        f"Cannot download {file_names[0]} of {repository} from Hugging Face ({type(last_error).__name__}). Check the "
        "name and the network, or copy that repository's files into a local directory and give it as the backbone."
    ) from last_error


def _read_model_source(name: str, config_path: Path, weights: Path, repository: str = "") -> ModelSource:
    config, is_open_clip = read_json(config_path), config_path.name == OPEN_CLIP_CONFIG
    required_key = "model_cfg" if is_open_clip else "architecture"
    if not isinstance(config, dict) or required_key not in config:
        raise _make_unsupported_config_error(name, config_path.name, required_key)
    return ModelSource(name, "open_clip" if is_open_clip else "timm", weights, config, repository)


def _make_unsupported_config_error(name: str, config_name: str, missing_key: str) -> UserError:
    return UserError(
        f"{name} is neither an open_clip nor a timm model: its {config_name} has no `{missing_key}`. "
        "Most models of transformers have a copy under `timm/` on Hugging Face; use that."
    )


def _locate_on_hub(name: str, repository: str) -> ModelSource:
    config_path = fetch_hub_file(repository, OPEN_CLIP_CONFIG, TIMM_CONFIG)
    config = read_json(config_path)
    if config_path.name == TIMM_CONFIG and not (isinstance(config, dict) and "architecture" in config):
        # transformers has a file of the same name, and the repository may have open_clip's as well.
        try:
            config_path = fetch_hub_file(repository, OPEN_CLIP_CONFIG)
        except UserError as error:
            if not isinstance(error.__cause__, RemoteEntryNotFoundError):
                raise
            raise _make_unsupported_config_error(name, TIMM_CONFIG, "architecture") from error
    weights = fetch_hub_file(repository, *WEIGHTS_FILES[config_path.name])
    return _read_model_source(name, config_path, weights, repository)


def _locate_in_directory(name: str, directory: Path) -> ModelSource:
    for config_name, weights_names in WEIGHTS_FILES.items():
        for weights_name in weights_names:
            if (directory / config_name).is_file() and (directory / weights_name).is_file():
                return _read_model_source(name, directory / config_name, directory / weights_name)
    expected = ", or ".join(f"{config} and {weights[0]}" for config, weights in WEIGHTS_FILES.items())
    raise UserError(f"{directory} contains no model. It needs {expected}, as on Hugging Face.")


def _identify_weights_file(path: Path) -> ModelSource:
    """Weights do not record their activation or head count, so they must be OpenAI's or have a config beside them."""
    tensors = read_tensors(path)
    projection = tensors.get("text_projection")
    digest = "" if projection is None else hashlib.sha256(projection.half().numpy().tobytes()).hexdigest()[:32]
    if tensors.keys() >= OPENAI_METADATA_TENSORS or digest in OPENAI_PROJECTION_DIGESTS:
        return ModelSource(str(path), "openai", path, {})
    for config_name in WEIGHTS_FILES:
        if (path.parent / config_name).is_file():
            return _read_model_source(str(path), path.parent / config_name, path)
    raise UserError(
        f"{path} does not record which architecture its weights belong to. Put the model's {OPEN_CLIP_CONFIG} (or "
        f"timm's {TIMM_CONFIG}) beside it. Or name the architecture: `openai:{path}` for OpenAI's CLIP and models "
        f"fine-tuned from it, or an open_clip model, as in `ViT-B-32:{path}`."
    )


def _locate_timm_model(name: str, model_name: str) -> ModelSource:
    import timm  # Takes seconds.

    try:
        pretrained = timm.get_pretrained_cfg(model_name)
    except RuntimeError:  # A known architecture with an unknown tag.
        pretrained = None
    if pretrained is None or not pretrained.hf_hub_id:
        raise make_unknown_name_error("timm model", model_name, timm.list_pretrained(), list_choices=False)
    repository = pretrained.hf_hub_id
    config_path = fetch_hub_file(repository, TIMM_CONFIG)
    weights = fetch_hub_file(repository, *filter(None, [pretrained.hf_hub_filename]), *WEIGHTS_FILES[TIMM_CONFIG])
    return _read_model_source(name, config_path, weights, repository)


def _locate_open_clip_model(name: str, model_name: str, tag: str, path: str | None) -> ModelSource:
    """Locate `MODEL:TAG`, or `MODEL:PATH` if `path` is given."""
    import open_clip  # Takes seconds.

    architecture = open_clip.get_model_config(model_name)
    if architecture and path:
        # Use the preprocessing that all published weights of the architecture share, as SigLIP's do, or else OpenAI's.
        published = [
            _extract_preprocessing(open_clip.get_pretrained_cfg(model_name, published_tag))
            for published_tag in open_clip.list_pretrained_tags_by_model(model_name)
        ]
        shared = published[0] if published and all(settings == published[0] for settings in published) else {}
        return ModelSource(name, "open_clip", Path(path), {"model_cfg": architecture, "preprocess_cfg": shared})
    pretrained = open_clip.get_pretrained_cfg(model_name, tag)
    if not architecture or not pretrained:
        choices = open_clip.list_pretrained(as_str=True)
        raise make_unknown_name_error("open_clip model", name, choices, list_choices=False)
    if pretrained.get("quick_gelu"):
        architecture["quick_gelu"] = True  # open_clip only warns if the model's name lacks `-quickgelu`.
    config = {"model_cfg": architecture, "preprocess_cfg": _extract_preprocessing(pretrained)}
    repository, _, file_name = pretrained.get("hf_hub", "").rpartition("/")
    if not repository:
        return ModelSource(name, "open_clip", Path(open_clip.download_pretrained(pretrained)), config)
    weights = fetch_hub_file(repository, *filter(None, [file_name]), *WEIGHTS_FILES[OPEN_CLIP_CONFIG])
    return ModelSource(name, "open_clip", weights, config, repository)


def _extract_preprocessing(pretrained: dict[str, Any]) -> dict[str, Any]:
    return {key: pretrained[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in pretrained}
