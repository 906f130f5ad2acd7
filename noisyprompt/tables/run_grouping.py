"""Derive the keys by which runs are grouped: the protocol selects a run's table, and the method its row."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from noisyprompt.config.effective import PROMPT_TRAINING_PREFIXES
from noisyprompt.config.host import DENOISER_KEY
from noisyprompt.config.run_config import get_preset_overrides
from noisyprompt.config.settings import Settings
from noisyprompt.noise.synthetic import OPEN_SET, exceeds_rate_tolerance
from noisyprompt.runs.inputs import METHOD_CODE_INPUT, NOISE_CODE_INPUT
from noisyprompt.tables.published import is_published_recipe
from noisyprompt.tables.results import RunResult

DATASET, BACKBONE, SHOTS = "DATASET.NAME", "MODEL.BACKBONE.NAME", "DATASET.NUM_SHOTS"
CLASSES, FINAL_MODEL, NOISE_FILE = "DATASET.SUBSAMPLE_CLASSES", "TEST.FINAL_MODEL", "DATASET.NOISE_FILE"
# The axis that combines the noise type and the noise rate.
NOISE = "noise"
# Runs that differ in one of these keys are not comparable, so they go into different tables.
PROTOCOL_KEYS = (CLASSES, "DATASET.TEST_DATA", "DATASET.TEMPLATE", "DATASET.CLASS_NAMES", "TEST.SPLIT", FINAL_MODEL)
REPORTING_KEYS = ("TEST.PER_CLASS_RESULT", "TEST.COMPUTE_CMAT")
SHORT_DIGEST_LENGTH = 6
NOISE_FILE_PREFIX = "file "


class Noise(NamedTuple):
    """A value on the noise axis. For labels from a file, `noise_type` is `NOISE_FILE_PREFIX` and the path."""

    noise_type: str
    rate: float

    @property
    def has_rate(self) -> bool:
        """Whether `rate` is known, so that the value can be plotted."""
        return self != UNKNOWN_NOISE and not self.noise_type.startswith(NOISE_FILE_PREFIX)

    def __str__(self) -> str:
        if self == UNKNOWN_NOISE:
            return "unknown noise"
        if self.noise_type.startswith(NOISE_FILE_PREFIX):
            return self.noise_type
        return f"{self.noise_type} {self.rate:g}" if self.rate else "clean"


UNKNOWN_NOISE = Noise("unknown", 0)


@dataclass
class RunEntry:
    """A run with its grouping keys. An evaluation has the settings of its training run, with its own test data."""

    run: RunResult
    trainer: str
    settings: Settings
    # The settings that select the run's table.
    protocol: Settings
    # The other overrides of the trainer's preset, which select the run's row.
    variant: Settings
    # Further qualifiers in the row's name.
    tags: list[str] = field(default_factory=list)
    # Values that appear in the row's name only if the row's runs differ in them.
    tie_breakers: Settings = field(default_factory=dict)
    is_comparable_to_published: bool = False

    def get_axis_value(self, axis: str) -> Any:
        """Return the run's value on `axis`, a config key or `NOISE`. None if its trainer has no such setting."""
        value = self.protocol[NOISE] if axis == NOISE else self.settings.get(axis)
        return value if isinstance(value, Noise | int | float | None) else format_value(value)


def format_value(value: object) -> str:
    """Return a setting's `value` as tables print it, with the items of a sequence joined by `+`."""
    return "+".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def format_setting(key: str, value: Any) -> str:
    """Return a short label for `key` with `value`, such as `16 shots` or `MAX_EPOCH 200`."""
    if key in (DATASET, BACKBONE, NOISE):
        return str(value)
    if key == SHOTS:
        return f"{value if value > 0 else 'all'} shots"
    return f"{key.split('.', 2)[-1]} {format_value(value)}"


def build_entries(runs: Iterable[RunResult]) -> list[RunEntry]:
    """Return an entry for each of `runs`. Runs whose input files share a name but differ are separated by digest."""
    entries = [_build_entry(run) for run in runs]
    entries_by_protocol = defaultdict(list)
    for entry in entries:
        entries_by_protocol[str(entry.protocol | {NOISE: None})].append(entry)
    for group in entries_by_protocol.values():
        for key in ("test set", "weights"):
            for entry, digest in _pair_if_digests_differ(group, [entry.run.metadata.get(key) for entry in group]):
                entry.protocol[key] = digest
        _tag_differing_digests(group, "data", lambda entry: "")
        _tag_differing_digests(group, "noise file", lambda entry: entry.protocol[NOISE].noise_type)
    # Across protocols, since a row averages over datasets.
    _tag_differing_digests(entries, NOISE_CODE_INPUT, lambda entry: entry.protocol[NOISE].noise_type)
    return entries


def _tag_differing_digests(entries: list[RunEntry], metadata_key: str, get_scope: Callable[[RunEntry], str]) -> None:
    """Tag `entries` whose `metadata_key` digests differ, as after an input's edit. Compare only within `get_scope`."""
    for scope in set(map(get_scope, entries)):
        group = [entry for entry in entries if get_scope(entry) == scope]
        digests = [(entry.run.training_run or entry.run).metadata.get(metadata_key) for entry in group]
        for entry, digest in _pair_if_digests_differ(group, digests):
            entry.tags.append(f"{metadata_key} {digest}")


def _pair_if_digests_differ(entries: list[RunEntry], digests: list[str | None]) -> list[tuple[RunEntry, str]]:
    """Return each entry that has a digest with its short digest, or nothing if all known `digests` are equal."""
    if len(set(digests) - {None}) < 2:
        return []
    return [(entry, digest[:SHORT_DIGEST_LENGTH]) for entry, digest in zip(entries, digests, strict=True) if digest]


def _build_entry(run: RunResult) -> RunEntry:
    training_run = run.training_run or run
    settings, tags = _resolve_evaluation(run, run.checkpoint) if run.checkpoint else (run.settings, [])
    overrides = {key: value for key, value in get_preset_overrides(settings).items() if key not in REPORTING_KEYS}
    protocol = {key: settings[key] for key in (DATASET, BACKBONE, SHOTS)}
    protocol |= {key: value for key, value in overrides.items() if key in PROTOCOL_KEYS}
    protocol[NOISE] = Noise(settings["DATASET.NOISE_TYPE"], settings["DATASET.NOISE_RATE"])
    if settings[NOISE_FILE]:
        protocol[NOISE] = Noise(NOISE_FILE_PREFIX + settings[NOISE_FILE], 0)
    is_open_set = run.settings["DATASET.NOISE_TYPE"] == OPEN_SET or "held-out classes" in run.metadata
    if is_open_set:
        protocol["without"] = "the held-out classes"  # The table's title prints the key, then the value.
    if run.checkpoint and not run.training_run:
        protocol[NOISE] = UNKNOWN_NOISE
    variant = {key: value for key, value in overrides.items() if key not in (*PROTOCOL_KEYS, NOISE_FILE)}

    subclass_name = training_run.trainer_class or run.trainer_class
    if subclass_name:
        tags.insert(0, f"extends {settings['TRAINER.NAME']}")
    if training_run.dassl_settings is not None:
        denoiser = training_run.dassl_settings.get(DENOISER_KEY)
        tags.insert(0, f"host with {denoiser}" if denoiser else "host")
    # The variant is included because two of its keys may have the same short label.
    project_settings = training_run.dassl_settings or training_run.project_settings
    tie_breakers = variant | project_settings
    if not run.missing_reason:
        tie_breakers["version"] = training_run.metadata.get("version") or run.metadata.get("version")
        # An evaluation depends on the code that trained, and on the code that tested.
        digests = dict.fromkeys(part.metadata.get(METHOD_CODE_INPUT) for part in (training_run, run) if part.metadata)
        tie_breakers[METHOD_CODE_INPUT] = "+".join(digest[:SHORT_DIGEST_LENGTH] for digest in digests if digest) or None
        tie_breakers["features"] = run.metadata.get("features") or training_run.metadata.get("features")
    return RunEntry(
        run,
        subclass_name or settings["TRAINER.NAME"],
        settings | project_settings,
        protocol,
        variant,
        tags,
        tie_breakers,
        is_comparable_to_published=not (tags or run.checkpoint or is_open_set) and is_published_recipe(overrides),
    )


def _resolve_evaluation(run: RunResult, checkpoint: Path) -> tuple[Settings, list[str]]:
    """Return the training settings with the protocol of the evaluation `run`, and tags for their other differences."""
    test_settings = run.settings
    if run.training_run is None:
        # Only CoOp's naming convention shows that two directories are seeds of one setting.
        directory = checkpoint.parent.parent
        seed_match = re.fullmatch(r"seed(\d+)", directory.name)
        tags = [f"trained in {directory.parent if seed_match else directory}", checkpoint.name]
        return test_settings | ({"SEED": int(seed_match[1])} if seed_match else {}), tags

    train_settings, tags = run.training_run.settings, []
    settings = train_settings | {key: test_settings[key] for key in (DATASET, *PROTOCOL_KEYS)}
    settings[FINAL_MODEL] = "best_val" if checkpoint.name.startswith("model-best") else "last_step"
    if train_settings[DATASET] != test_settings[DATASET]:
        tags.append(f"trained on {train_settings[DATASET]}")
    if train_settings[CLASSES] != ("base" if test_settings[CLASSES] == "new" else test_settings[CLASSES]):
        tags.append(f"trained on {train_settings[CLASSES]} classes")
    for key in ("DATASET.TEMPLATE", "DATASET.CLASS_NAMES"):
        if train_settings[key] and train_settings[key] != test_settings[key]:
            tags.append(f"trained with {format_setting(key, train_settings[key])}")
    epoch_match = re.search(r"-(\d+)$", checkpoint.name)
    if epoch_match and "OPTIM.MAX_EPOCH" in train_settings and int(epoch_match[1]) != train_settings["OPTIM.MAX_EPOCH"]:
        tags.append(f"epoch {epoch_match[1]}")
    for key, value in get_preset_overrides(test_settings).items():
        if value != settings.get(key) and not key.startswith((*PROMPT_TRAINING_PREFIXES, "TEST.")):
            tags.append(f"evaluated with {format_setting(key, value)}")
    return settings, tags


def get_caveats(entry: RunEntry, *, is_pooled: bool) -> list[str]:
    """Return footnotes on how `entry` deviates from its row and column. `is_pooled`: its cell has other seeds."""
    run, noise = entry.run, entry.protocol[NOISE]
    training_run, caveats = run.training_run or run, []
    actual_percent = run.metrics.get("actual_noise_rate")
    is_rounded_per_class = noise.noise_type == "sym" and noise.rate
    if is_rounded_per_class and actual_percent is not None and exceeds_rate_tolerance(noise.rate, actual_percent / 100):
        caveats.append(f"Rounding made {actual_percent:.0f}% of the labels wrong.")
    if "accepted code" in run.metadata | training_run.metadata:
        caveats.append("Includes runs from before a code change that was accepted.")
    has_user_data = os.path.isabs(training_run.settings[DATASET])
    if is_pooled and has_user_data and "version" in training_run.metadata and "data" not in training_run.metadata:
        caveats.append("These runs have no digest of the whole dataset, so their labels may have differed.")
    return caveats
