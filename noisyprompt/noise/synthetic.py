"""The registry of noise types, and the types that depend only on the labels."""

import math
import operator
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NoReturn

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.random_state import GlobalRandomState

if TYPE_CHECKING:
    import numpy as np

OPEN_SET = "open_set"
# The true label of an out-of-distribution image, and its name in files.
NO_CLASS, NO_CLASS_NAME = -1, "(none)"
# The seed alone determines the labels of these types, on any machine.
SEEDED_TYPES = ("sym", "sym_global", "asym", "asym_global", "pairflip")
# These types round the number of wrong labels in each class. The others round once, for the whole split.
PER_CLASS_TYPES = ("sym", "asym", "asym_global")
# The largest accepted difference between the requested and the actual noise rate.
RATE_TOLERANCE = 0.05


class MissingFeatureExtractorError(Exception):
    """A noise type requested image features or logits, but the task has no feature extractor."""


def _raise_missing_extractor() -> NoReturn:
    raise MissingFeatureExtractorError


@dataclass(frozen=True)
class NoiseRequest:
    """The argument of a noise type's function."""

    # The true class index of each training image.
    labels: tuple[int, ...]
    class_count: int
    rate: float
    # Depends only on the run's seed. A noise type must use no other source of randomness.
    generator: random.Random
    # The noise type's own options, if it has any.
    options: Any = None
    # Computed by `DATASET.NOISE_MODEL`: L2-normalized features [image, dim], and zero-shot logits [image, class].
    image_features: Callable[[], np.ndarray] = _raise_missing_extractor
    zero_shot_logits: Callable[[], np.ndarray] = _raise_missing_extractor


@dataclass(frozen=True)
class NoiseType:
    """An entry of `NOISE_TYPES`."""

    # Returns the label of every image, changed or not.
    draw: Callable[[NoiseRequest], Sequence[int]]
    # The dataclass of the noise type's options.
    options: type | None = None
    # The name of the module that registered the noise type.
    added_by: str = __name__


def make_noise_generator(seed: int) -> random.Random:
    """Return the generator of the label noise for `seed`. Changing the seed string would change every run's labels."""
    return random.Random(f"label noise {seed}")


def add_label_noise(
    labels: Sequence[int], class_count: int, *, noise_type: str, rate: float, seed: int, **request_fields: Any
) -> tuple[int, ...]:
    """Return `labels`, which are in `range(class_count)`, with a fraction `rate` changed by `noise_type` and `seed`.

    For `asym`, `rate` is a fraction of the affected classes' labels; for the other built-in types, of all labels.
    `request_fields` are the optional fields of `NoiseRequest`.
    """
    if not rate or not labels:
        return tuple(labels)
    request = NoiseRequest(tuple(labels), class_count, rate, make_noise_generator(seed), **request_fields)
    with GlobalRandomState(seed % 2**32).activate():  # A plugin may draw from a global generator.
        result = NOISE_TYPES[noise_type].draw(request)
    try:
        noisy_labels = tuple(map(operator.index, result))  # Also accepts NumPy's and torch's integers.
    except TypeError:
        noisy_labels = ()
    if len(noisy_labels) != len(labels) or min(noisy_labels) < 0 or max(noisy_labels) >= class_count:
        raise UserError(
            f"The noise type {noise_type} must return {len(labels):,} integers from 0 to {class_count - 1}."
        )
    return noisy_labels


def exceeds_rate_tolerance(rate: float, actual_rate: float) -> bool:
    """Return whether `actual_rate` differs from the requested `rate` by more than `RATE_TOLERANCE`."""
    return round(abs(actual_rate - rate), 9) > RATE_TOLERANCE


def compute_wrong_count(noise_type: str, rate: float, label_count: int) -> int:
    """Return `floor(rate * label_count)`, or raise an error about `noise_type` if that exceeds the rate tolerance."""
    wrong_count = _floor_product(rate, label_count)
    _check_rounding(noise_type, rate, wrong_count, label_count)
    return wrong_count


def _floor_product(rate: float, count: int) -> int:
    return math.floor(round(rate * count, 9))  # Rounded first, since 0.29 * 100 is 28.999...


def _check_rounding(noise_type: str, rate: float, wrong_count: int, label_count: int) -> None:
    if not label_count or not exceeds_rate_tolerance(rate, wrong_count / label_count):
        return
    if noise_type in PER_CLASS_TYPES:
        hint = "Use the noise type sym_global, which rounds once for the whole set, or more images in each class."
    else:
        hint = f"Use more images, or a rate nearer to a multiple of 1/{label_count}."
    raise UserError(
        f"After rounding, {noise_type} noise at {rate:g} would make {wrong_count:,} of {label_count:,} labels wrong "
        f"({wrong_count / label_count:.0%}). {hint}"
    )


def _draw_flip_targets(noise_type: str, class_count: int, generator: random.Random) -> dict[int, int]:
    """Return the class that each affected class flips to. Empty for symmetric noise, which flips to any other class."""
    if noise_type == "pairflip":
        return {label: (label + 1) % class_count for label in range(class_count)}
    if noise_type in ("asym", "asym_global"):
        shuffled = generator.sample(range(class_count), class_count)
        return dict(zip(shuffled[: class_count // 2], shuffled[class_count // 2 :], strict=False))
    return {}


def _draw_class_conditional_noise(noise_type: str, request: NoiseRequest) -> tuple[int, ...]:
    labels, class_count, rate, generator = request.labels, request.class_count, request.rate, request.generator
    targets = _draw_flip_targets(noise_type, class_count, generator)
    indices_by_class: list[list[int]] = [[] for _ in range(class_count)]
    for index, label in enumerate(labels):
        indices_by_class[label].append(index)
    affected_classes = [indices_by_class[label] for label in targets] if targets else indices_by_class
    affected_count = sum(map(len, affected_classes))
    class_rate = rate
    if noise_type == "asym_global":
        if rate * len(labels) > affected_count and exceeds_rate_tolerance(rate, affected_count / len(labels)):
            raise UserError(
                f"asym_global affects half of the classes, which hold {affected_count / len(labels):.0%} "
                f"of the labels, so it cannot reach {rate:g}. Lower the rate, or use sym_global or pairflip."
            )
        class_rate = min(1, rate * len(labels) / max(affected_count, 1))

    if noise_type in PER_CLASS_TYPES:
        flipped = [
            index
            for indices in affected_classes
            for index in generator.sample(indices, round(class_rate * len(indices)))
        ]
    else:
        flipped = generator.sample(range(len(labels)), _floor_product(rate, len(labels)))
    _check_rounding(noise_type, rate, len(flipped), affected_count if noise_type == "asym" else len(labels))

    noisy_labels = list(labels)
    for index in flipped:
        label = labels[index]
        noisy_labels[index] = targets[label] if targets else (label + generator.randrange(1, class_count)) % class_count
    return tuple(noisy_labels)


def _draw_instance_dependent_noise(function_name: str, request: NoiseRequest) -> Sequence[int]:
    # Imported on use, since NumPy would slow the start of every command.
    return resolve_name(f"noisyprompt.noise.instance_dependent:{function_name}")(request)


NOISE_TYPES = {
    **{name: NoiseType(partial(_draw_class_conditional_noise, name)) for name in SEEDED_TYPES},
    "instance": NoiseType(partial(_draw_instance_dependent_noise, "draw_instance_noise")),
    "zero_shot": NoiseType(partial(_draw_instance_dependent_noise, "draw_zero_shot_noise")),
    # Open-set noise changes no label. `add_open_set_samples` has already replaced the images, during sampling.
    OPEN_SET: NoiseType(lambda request: request.labels),
}
