"""Digests of the inputs that a config only refers to: the data, weights, prompts and code. Free of torch."""

import os
from pathlib import Path

from noisyprompt._internal.hashing import compute_digest, compute_file_digest
from noisyprompt.catalog.fewshot_pickle import get_fewshot_pickle_path
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.config.methods import METHODS
from noisyprompt.config.schema import Config
from noisyprompt.data.task import Task
from noisyprompt.encoders.names import find_local_path, split_backbone
from noisyprompt.noise.synthetic import NOISE_TYPES
from noisyprompt.plugins.code_digest import BUILT_IN_DIGEST, compute_code_digest, compute_package_digest

# The keys of `inputs` in `run.json`. Do not reword them: an input that is stored under another key is not compared.
DATA_INPUT = "images, labels or class names"
WEIGHTS_INPUT = "weights"
PROMPTS_INPUT = "prompts"
PROJECT_SETTINGS_INPUT = "project settings"
METHOD_CODE_INPUT = "method code"
NOISE_CODE_INPUT = "noise code"
PACKAGE_CODE_INPUT = "package code"
CODE_INPUTS = (METHOD_CODE_INPUT, NOISE_CODE_INPUT, PACKAGE_CODE_INPUT)
# How an error message says that each input differs.
INPUT_CHANGE_MESSAGES = {
    DATA_INPUT: "other images, labels or class names",
    WEIGHTS_INPUT: "other weights",
    PROMPTS_INPUT: "other prompts",
    PROJECT_SETTINGS_INPUT: "other values of the Dassl project's keys",
    METHOD_CODE_INPUT: "other method code",
    NOISE_CODE_INPUT: "other noise code",
    PACKAGE_CODE_INPUT: "other built-in code",
}

# Digests by input key. None for an input that the run does not have.
InputDigests = dict[str, str | None]


def compute_input_digests(config: Config, task: Task, checkpoint: Path | None = None) -> InputDigests:
    """Return the digests of all inputs of the run of `config` on `task`. An evaluation passes its `checkpoint`."""
    return compute_content_digests(config, task, checkpoint) | compute_code_digests(config)


def compute_content_digests(config: Config, task: Task, checkpoint: Path | None) -> InputDigests:
    """Return the digests of `task`, and of the weights and prompts of `config` or the evaluated `checkpoint`."""
    return {
        DATA_INPUT: task.fingerprint,
        WEIGHTS_INPUT: compute_weights_digest(config),
        PROMPTS_INPUT: compute_prompts_digest(config, checkpoint),
    }


def compute_code_digests(config: Config) -> InputDigests:
    """Return the digests of the plugins behind the method and the noise type of `config`, and of the built-in code."""
    dataset, method = config.dataset, METHODS[config.trainer.name]
    noise_digest = compute_code_digest(NOISE_TYPES[dataset.noise_type]) if dataset.noise_rate else BUILT_IN_DIGEST
    return {
        METHOD_CODE_INPUT: compute_code_digest(method),
        NOISE_CODE_INPUT: noise_digest,
        PACKAGE_CODE_INPUT: compute_package_digest(method),
    }


def compute_prompts_digest(config: Config, checkpoint: Path | None) -> str | None:
    """Return the digest of the evaluated `checkpoint`, or else of the initial prompts of `config`, or else None."""
    return _compute_path_digest(str(checkpoint or config.model.init_weights), "**/model*.pth.tar*")


def compute_weights_digest(config: Config) -> str | None:
    """Return the digests, concatenated, of the encoders of `config` that are local files, or None without any."""
    paths = filter(None, map(find_local_path, split_backbone(config.model.backbone.name)))
    digests = (_compute_path_digest(path, "*config.json", "*model.safetensors", "*model.bin") for path in paths)
    return "".join(filter(None, digests)) or None


def compute_listing_digest(config: Config) -> str | None:
    """Return the digest of the files that list the images of the benchmark of `config`. None if there are none.

    Comparing this digest is faster than reading the images.
    """
    spec = CATALOG.get(config.dataset.name)
    if spec is None or not spec.directory:
        return None
    root = Path(config.dataset.root)
    directories = [root / CATALOG[name].directory for name in (spec.name, spec.tested_on) if name]
    patterns = ("split_*.json", "*.txt")
    files = [path for directory in directories for pattern in patterns for path in directory.glob(pattern)]
    files.append(get_fewshot_pickle_path(directories[0], config.dataset.num_shots, config.seed))
    digests = [compute_file_digest(str(path)).hex() for path in sorted(files) if path.is_file()]
    return compute_digest(digests).hex() if digests else None


def _compute_path_digest(path: str, *patterns: str) -> str | None:
    """Digest the file `path`, or the files in the directory `path` that match `patterns`. None for any other `path`."""
    if os.path.isfile(path):
        return compute_file_digest(path).hex()
    if not os.path.isdir(path):
        return None
    files = sorted(file for pattern in patterns for file in Path(path).glob(pattern))
    return compute_digest([compute_file_digest(str(file)).hex() for file in files]).hex()
