"""Open-set noise: training images of classes that the task does not have."""

from dataclasses import replace

from noisyprompt._internal.errors import UserError
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.fewshot import select_classes
from noisyprompt.noise.synthetic import OPEN_SET, compute_wrong_count, make_noise_generator

# The last fifth of the classes is held out.
HELD_OUT_DIVISOR = 5


def get_closed_set_labels(dataset: Dataset) -> range:
    """Return the labels of `dataset`'s classes that open-set noise keeps."""
    class_count = len(dataset.class_names)
    return range(class_count - max(1, class_count // HELD_OUT_DIVISOR))


def hold_out_classes(dataset: Dataset) -> Dataset:
    """Return `dataset` with only its closed-set classes, and with the held-out class names recorded."""
    labels = get_closed_set_labels(dataset)
    open_set = replace(dataset.open_set, held_out_classes=tuple(dataset.class_names[len(labels) :]))
    return replace(select_classes(dataset, labels), open_set=open_set)


def add_open_set_samples(dataset: Dataset, full_train: Split, rate: float, seed: int) -> Dataset:
    """Return `dataset` without its held-out classes, and with a fraction `rate` of its training images replaced.

    The replacements are images of the held-out classes, sampled from `full_train` by `seed`. Labels do not change.
    """
    closed_set_labels = get_closed_set_labels(dataset)
    if len(closed_set_labels) < 2:
        raise UserError(
            f"open_set noise holds a class out, so it needs at least 3. {dataset.name} has {len(dataset.class_names)}."
        )
    dataset = hold_out_classes(dataset)
    count = compute_wrong_count(OPEN_SET, rate, len(dataset.train))
    pairs = zip(full_train.paths, full_train.labels, strict=True)
    candidates = [path for path, label in pairs if label not in closed_set_labels]
    if count > len(candidates):
        raise UserError(
            f"open_set noise at {rate:g} needs {count:,} images of the held-out classes, which have "
            f"{len(candidates):,}. Lower the rate or the shots."
        )
    generator = make_noise_generator(seed)
    paths, open_set_paths = list(dataset.train.paths), generator.sample(candidates, count)
    for index, path in zip(generator.sample(range(len(paths)), count), open_set_paths, strict=True):
        paths[index] = path
    open_set = replace(dataset.open_set, paths=frozenset(open_set_paths))
    return replace(dataset, train=Split(tuple(paths), dataset.train.labels), open_set=open_set)
