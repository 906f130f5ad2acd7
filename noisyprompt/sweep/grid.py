"""Expand a grid file into the configs of its runs."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt.config.effective import RUNTIME_KEYS
from noisyprompt.config.host import DENOISER_KEY
from noisyprompt.config.keys import KEYS
from noisyprompt.config.presets import CONFIGS_DIRECTORY
from noisyprompt.config.run_config import SHORTCUTS, build_config, get_run_name
from noisyprompt.config.schema import Config
from noisyprompt.config.settings import Settings, flatten_settings
from noisyprompt.config.yaml_file import read_yaml
from noisyprompt.plugins import load_plugins
from noisyprompt.runs.evaluations import build_evaluation_config, get_inherited_settings
from noisyprompt.sweep.host_runs import HOST_PREFIX, build_host_config, is_host_run

MAX_RUNS = 50_000
AXIS_KEYS = {
    "datasets": SHORTCUTS["dataset"],
    "trainers": SHORTCUTS["trainer"],
    "backbones": SHORTCUTS["backbone"],
    "shots": SHORTCUTS["shots"],
    "seeds": SHORTCUTS["seed"],
    "root": SHORTCUTS["root"],
}
SECTIONS = ("noise", "variants", "evaluate", "slurm", "plugins", "host")
# For each axis, the settings of each of its values.
type Axes = dict[str, list[Settings]]


@dataclass(frozen=True)
class Grid:
    """The training runs (`configs`), the grid's `slurm` section, and the evaluations that follow the training."""

    configs: list[Config]
    slurm_options: dict[str, Any]
    evaluations: list[Config]


def read_grid(name: str, output_root: Path, overrides: Settings) -> Grid:
    """Read the grid file or bundled grid `name`, and return its distinct, validated runs under `output_root`.

    `overrides` replace the grid's values.
    """
    path = _find_grid_file(name)
    content = read_yaml(path)
    if "plugins" in content:
        load_plugins(map(str, _to_list("plugins", content.pop("plugins"))))
    slurm_options, variants = content.pop("slurm", None) or {}, content.pop("variants", None) or [{}]
    if not isinstance(slurm_options, dict) or not _is_list_of_mappings(variants):
        raise UserError(f"In {path}, `slurm` must be a mapping and `variants` a list of mappings. See docs/sweeps.md.")
    default_evaluate = content.pop("evaluate", None)
    subgrids = [
        (_parse_axes(content) | _parse_axes(variant), _parse_evaluate(variant.get("evaluate", default_evaluate)))
        for variant in variants
    ]
    trainers = [settings for axes, _ in subgrids for settings in axes.get("TRAINER.NAME", ())]
    if any("host" in axes for axes, _ in subgrids) and not any(map(is_host_run, [*trainers, overrides])):
        raise UserError(f"{path} has a `host`, but none of its `trainers` is the project's, like host:CoCoOp.")
    run_count = sum(
        _count_combinations(axes) * (1 + sum(map(_count_combinations, evaluation_axes)))
        for axes, evaluation_axes in subgrids
    )
    if run_count > MAX_RUNS:
        raise UserError(f"{path} has {run_count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")

    configs: dict[str, Config] = {}
    evaluations: dict[str, Config] = {}
    for axes, evaluation_axes in subgrids:
        test_settings = [settings for entry in evaluation_axes for settings in _iterate_combinations(entry)]
        for settings in _iterate_combinations(axes):
            settings |= overrides
            if "DATASET.NAME" not in settings or any("OUTPUT_DIR" in keys for keys in (settings, *test_settings)):
                raise UserError(f"{path} must list `datasets`, and leave OUTPUT_DIR to --output-dir.")
            build_runs = _build_host_runs if is_host_run(settings) else _build_runs
            config, *evaluation_configs = build_runs(settings, test_settings, output_root)
            configs.setdefault(config.output_dir, config)
            for evaluation in evaluation_configs:
                evaluations.setdefault(evaluation.output_dir, evaluation)
    return Grid(list(configs.values()), slurm_options, list(evaluations.values()))


def _find_grid_file(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    bundled_grids = {path.stem: path for path in sorted((CONFIGS_DIRECTORY / "grids").glob("*.yaml"))}
    if name not in bundled_grids:
        raise make_unknown_name_error("grid", name, ["the path of a YAML file", *bundled_grids])
    return bundled_grids[name]


def _count_combinations(axes: Axes) -> int:
    return math.prod(map(len, axes.values()))


def _iterate_combinations(axes: Axes) -> Iterator[Settings]:
    for combination in itertools.product(*axes.values()):
        yield {key: value for settings in combination for key, value in settings.items()}


def _build_runs(settings: Settings, test_settings: list[Settings], output_root: Path) -> list[Config]:
    """Return the training run of `settings`, then its evaluation with each of `test_settings`."""
    config = build_config({key: settings[key] for key in settings if not key.startswith(HOST_PREFIX)}, output_root)
    return [config, *(_build_evaluation(config, overrides, output_root) for overrides in test_settings)]


def _build_host_runs(settings: Settings, test_settings: list[Settings], output_root: Path) -> list[Config]:
    """Like `_build_runs`, but for a Dassl project's trainer."""
    configs: list[Config] = [build_host_config(settings, output_root)]
    for overrides in test_settings:
        inherited = settings
        if overrides.get("DATASET.NAME", settings["DATASET.NAME"]) != settings["DATASET.NAME"]:
            inherited = {
                key: settings[key] for key in settings if key == "DATASET.ROOT" or not key.startswith("DATASET.")
            }
        configs.append(build_host_config(inherited | overrides, output_root, configs[0].output_dir))
    return configs


def _build_evaluation(training_config: Config, overrides: Settings, output_root: Path) -> Config:
    """Return the config that tests the model of `training_config` on the classes or data that `overrides` select."""
    training_settings = training_config.to_settings()
    runtime_settings = {key: training_settings[key] for key in RUNTIME_KEYS - {"OUTPUT_DIR", "RESUME"}}
    settings = runtime_settings | get_inherited_settings(training_config, runtime_settings | overrides) | overrides
    # The name omits the seed, so that the seeds of one setting share a parent directory.
    training_name = Path(get_run_name(training_config)).parent.as_posix()
    config = build_evaluation_config(settings, output_root, training_name)
    return replace(config, evaluated_run=training_config.output_dir)


def _parse_evaluate(section: Any) -> list[Axes]:
    """Return the axes of each entry of an `evaluate` section."""
    entries = [section] if isinstance(section, dict) else section or []
    if not _is_list_of_mappings(entries):
        raise UserError("The grid's `evaluate` must be a list of mappings, such as [{datasets: dtd}].")
    evaluation_axes = [_parse_axes(entry) for entry in entries]
    for key in itertools.chain.from_iterable(evaluation_axes):
        if not key.startswith(("DATASET.", "TEST.")) or key.startswith(("DATASET.NOISE", "DATASET.NUM_SHOTS")):
            raise UserError(f"`evaluate` sets {key}, but can only choose what to test on. Move it out of `evaluate`.")
    return evaluation_axes


def _parse_axes(section: dict[str, Any]) -> Axes:
    axes = {"noise": _parse_noise_axis(section["noise"])} if "noise" in section else {}
    if "host" in section:
        axes["host"] = _parse_host_axis(section["host"])
    entries = {name: value for name, value in section.items() if name not in ("noise", "evaluate", "host")}
    for name, value in flatten_settings(entries).items():
        key = AXIS_KEYS.get(name, name)
        if key == DENOISER_KEY:
            raise UserError(f"{key} applies only to a Dassl project's trainers. Move it into the grid's `host`.")
        if key not in KEYS:
            raise make_unknown_name_error("grid entry", name, [*AXIS_KEYS, *SECTIONS, *KEYS], list_choices=False)
        axes[key] = [{key: item} for item in _list_values(name, key, value)]
    return axes


def _list_values(name: str, key: str, value: Any) -> list[Any]:
    """Return the values of `key` in the grid's entry `name`. If `key` is list-valued, an axis is a list of lists."""
    values = _to_list(name, value)
    is_list_valued = key in KEYS and isinstance(KEYS[key].default, tuple)
    return [value] if is_list_valued and not any(isinstance(item, list) for item in values) else values


def _parse_host_axis(section: Any) -> list[Settings]:
    """Return each combination of the values of a `host` section, with `HOST_PREFIX` before the keys."""
    if not isinstance(section, dict):
        raise UserError("The grid's `host` must be a mapping, such as {script: CoOp/train.py}. See docs/coop.md.")
    axes = {
        key: [{HOST_PREFIX + key: item} for item in _list_values(key, key, value)]
        for key, value in flatten_settings(section).items()
    }
    return list(itertools.islice(_iterate_combinations(axes), MAX_RUNS + 1))


def _parse_noise_axis(noise: Any) -> list[Settings]:
    """Return the settings for `noise`: a rate, a list of rates, or a mapping from noise types to either."""
    rate_key, type_key = SHORTCUTS["noise"], SHORTCUTS["noise_type"]
    if isinstance(noise, dict) and noise:
        return [
            {type_key: noise_type, rate_key: rate}
            for noise_type, rates in noise.items()
            for rate in _to_list(noise_type, rates)
        ]
    return [{rate_key: rate} for rate in _to_list("noise", noise)]


def _to_list(name: str, value: Any) -> list[Any]:
    if value is None or value == []:
        raise UserError(f"The grid's `{name}` is empty. Give it a value, or remove it.")
    return value if isinstance(value, list) else [value]


def _is_list_of_mappings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
