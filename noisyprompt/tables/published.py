"""The accuracies that papers report."""

import csv
from functools import cache
from pathlib import Path

from noisyprompt.config.settings import Settings

# A run may override its preset in keys with these suffixes, and still be comparable with a published accuracy.
COMPARABLE_KEY_SUFFIXES = ("INPUT.VIEWS", ".PREC", ".SUBSAMPLE_CLASSES")
# The keys of the first columns of published.csv.
PROTOCOL_COLUMNS = ("DATASET.NAME", "MODEL.BACKBONE.NAME", "DATASET.NUM_SHOTS", "DATASET.SUBSAMPLE_CLASSES")


def is_published_recipe(preset_overrides: Settings) -> bool:
    """Return whether a run with these `preset_overrides` is comparable with a published accuracy."""
    return all(key.endswith(COMPARABLE_KEY_SUFFIXES) for key in preset_overrides)


def get_published_accuracy(settings: Settings, trainer: str, noise: str) -> float | None:
    """Return the accuracy of `trainer` under `noise`, such as "sym 0.5", or None if no paper reports it.

    The dataset, backbone, shots and classes of `settings` must match exactly, so joined backbones have none.
    """
    return _load_accuracies().get((*(str(settings[key]) for key in PROTOCOL_COLUMNS), trainer, noise))


@cache
def _load_accuracies() -> dict[tuple[str, ...], float]:
    with (Path(__file__).parent / "published.csv").open(encoding="utf-8") as file:
        return {tuple(key): float(accuracy) for *key, accuracy, _source in list(csv.reader(file))[1:]}
