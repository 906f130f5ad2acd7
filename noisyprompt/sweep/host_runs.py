"""A sweep's runs of a Dassl project's own trainers. Each is one process of `python -m noisyprompt.dassl`."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.files import write_bytes
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.catalog.specs import CATALOG, OWN_DATA
from noisyprompt.config.effective import RUNTIME_KEYS
from noisyprompt.config.host import DENOISER_KEY, find_denoising_method
from noisyprompt.config.keys import validate_setting
from noisyprompt.config.presets import load_preset
from noisyprompt.config.run_config import build_config, get_run_name
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import Settings, flatten_settings
from noisyprompt.config.yaml_file import read_yaml
from noisyprompt.encoders.names import get_short_name, resolve_backbone
from noisyprompt.plugins.loading import LOADED_PLUGINS
from noisyprompt.runs.dassl_log import read_dassl_log
from noisyprompt.runs.evaluations import EVALUATIONS_DIRECTORY
from noisyprompt.runs.run_directory import lock_run_directory

# In a grid, this prefix precedes the name of a project's trainer, and the keys of the `host` section.
HOST_PREFIX = "host:"
SCRIPT_KEY, CONFIG_FILE_KEY = f"{HOST_PREFIX}script", f"{HOST_PREFIX}config_file"
STDERR_FILE = "stderr.txt"
_BACKBONE_KEY = "MODEL.BACKBONE.NAME"
# The nodes under `TRAINER` that our trainers share with the projects'.
_SHARED_NODES = ("COOP", "COCOOP", "MAPLE", "PROMPTSRC")
_DASSL_MAX_EPOCH = 10


@dataclass(frozen=True)
class HostConfig(Config):
    """A run of a project's trainer. The inherited fields describe its data and noise, and name its trainer."""

    # The script and its arguments.
    command: tuple[str, ...] = ()


def is_host_run(settings: Settings) -> bool:
    """Return whether the grid's `settings` name a project's trainer."""
    return str(settings.get("TRAINER.NAME")).startswith(HOST_PREFIX)


def build_host_config(settings: Settings, output_root: Path, evaluated_run: str = "") -> HostConfig:
    """Return the run under `output_root` of the project's trainer that the grid's `settings` name.

    With `evaluated_run`, it only tests the model in that directory.
    """
    trainer = settings["TRAINER.NAME"].removeprefix(HOST_PREFIX)
    script = _resolve_file(settings, SCRIPT_KEY)
    config_file = _resolve_file(settings, CONFIG_FILE_KEY) if CONFIG_FILE_KEY in settings else None
    file_settings = flatten_settings(read_yaml(config_file)) if config_file else {}
    preset = {} if config_file else load_preset("CoOp")
    pairs = _select_pairs(preset | settings)
    task_settings = {key: value for key, value in pairs.items() if key.startswith(("DATASET.", "SEED", "USE_CUDA"))}
    config = build_config(task_settings | {"TRAINER.NAME": "CoOp"}, output_root)
    resolved = config.to_settings()
    pairs |= {key: resolved[key] for key in (*task_settings, "DATASET.ROOT", "DATASET.NUM_SHOTS", "SEED")}
    recipe = file_settings | pairs
    backbone = str(recipe.get(_BACKBONE_KEY, ""))

    # The project resumes from any checkpoint in its directory, so the name must cover every setting.
    dataset_name, _, shots_name, noise_name, seed_name = Path(get_run_name(config)).parts
    identity = {key: str(recipe[key]) for key in sorted(recipe.keys() - RUNTIME_KEYS - {"SEED"})}
    training_name = evaluated_run and Path(evaluated_run).parent.relative_to(output_root).as_posix()
    output_dir = Path(
        output_root / EVALUATIONS_DIRECTORY if evaluated_run else output_root,
        dataset_name,
        "-".join(filter(None, ("host", trainer, recipe.get(DENOISER_KEY)))),
        f"{Path(get_short_name(backbone)).stem}_{shots_name.rpartition('_')[2]}",
        f"{noise_name.partition('-')[0]}-{compute_digest(identity, str(script), training_name).hex()[:8]}",
        seed_name,
    )
    flags: Settings = {"--trainer": trainer, "--output-dir": output_dir, "--config-file": config_file}
    if evaluated_run:
        is_best = recipe.get("TEST.FINAL_MODEL") == "best_val"
        last_epoch = recipe.get("OPTIM.MAX_EPOCH", _DASSL_MAX_EPOCH)
        flags |= {"--model-dir": evaluated_run, "--load-epoch": None if is_best else last_epoch}
    if spec := CATALOG.get(config.dataset.name):
        pairs["DATASET.NAME"] = spec.registry_name
    else:
        pairs |= {"DATASET.NAME": OWN_DATA, "DATASET.ROOT": config.dataset.name}
    arguments = [str(item) for pair in (flags | pairs).items() if pair[1] is not None for item in pair]
    config = config.with_settings({"TRAINER.NAME": settings["TRAINER.NAME"], _BACKBONE_KEY: backbone})
    config = replace(config, output_dir=str(output_dir), evaluated_run=evaluated_run)
    return HostConfig(**vars(config), command=(str(script), *["--eval-only"] * bool(evaluated_run), *arguments))


def _resolve_file(settings: Settings, key: str) -> Path:
    name = key.removeprefix(HOST_PREFIX)
    if key not in settings:
        raise UserError(
            f"The trainer {settings['TRAINER.NAME']} needs the grid's `host` section, such as "
            "`host: {script: CoOp/train.py}`. See docs/coop.md."
        )
    path = Path(str(settings[key])).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"The `{name}` of the grid's `host` is {path}, which is not a file.")
    return path


def _select_pairs(settings: Settings) -> Settings:
    """Return the `KEY VALUE` pairs in `settings` for the project: the applicable built-in keys, then its own keys."""
    project_pairs = {
        key.removeprefix(HOST_PREFIX): value
        for key, value in settings.items()
        if key.startswith(HOST_PREFIX) and key not in (SCRIPT_KEY, CONFIG_FILE_KEY)
    }
    denoiser = project_pairs.pop(DENOISER_KEY, settings.get(DENOISER_KEY))
    nodes = (*_SHARED_NODES, *(find_denoising_method(str(denoiser)).nodes if denoiser else ()))
    pairs = {
        key: validate_setting(key, value)
        for key, value in settings.items()
        if not key.startswith((HOST_PREFIX, "INPUT.VIEWS"))
        and (not key.startswith("TRAINER.") or key.split(".")[1] in nodes)
    }
    if _BACKBONE_KEY in pairs:
        pairs[_BACKBONE_KEY] = resolve_backbone(pairs[_BACKBONE_KEY])
    return pairs | project_pairs | ({DENOISER_KEY: denoiser} if denoiser else {})


def is_host_run_finished(config: HostConfig) -> bool:
    """Return whether the log of the run `config` has a result."""
    log = read_dassl_log(Path(config.output_dir))
    return bool(log and log.metrics)


def execute_host_run(config: HostConfig) -> None:
    """Run `config` in a new process with `LOADED_PLUGINS`. On failure, raise `UserError` with its last message."""
    directory = Path(config.output_dir)
    plugin_flags = [f"--plugin={plugin.module}" for plugin in LOADED_PLUGINS]
    search_path = [os.environ.get("PYTHONPATH"), *(plugin.directory for plugin in LOADED_PLUGINS)]
    with lock_run_directory(directory):
        process = subprocess.run(
            [sys.executable, "-m", "noisyprompt.dassl", *plugin_flags, *config.command],
            stdout=subprocess.DEVNULL,  # Dassl copies stdout to `log.txt`.
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))},
        )
    stderr_path = directory / STDERR_FILE
    stderr_path.unlink(missing_ok=True)
    if process.returncode:
        write_bytes(stderr_path, process.stderr)
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"{config.command[0]} exited with status {process.returncode}: {last_line} (see {stderr_path})")
