"""Select the images and classes of a run from the full dataset."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from noisyprompt._internal.errors import UserError
from noisyprompt.catalog.fewshot_pickle import get_fewshot_pickle_path, read_fewshot_pickle
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.fewshot import sample_shots, subsample_classes
from noisyprompt.data.fingerprint import compute_dataset_digest
from noisyprompt.noise.noise_file import read_listed_images, remove_held_out_classes
from noisyprompt.noise.open_set import add_open_set_samples
from noisyprompt.tasks.loading import load_dataset
from noisyprompt.tasks.options import TaskOptions


def sample_dataset(options: TaskOptions, full_dataset: Dataset | None = None) -> Dataset:
    """Return the shots and classes that CoOp's loaders would select for `options`.

    `full_dataset` is loaded from `options.source` unless it is given.
    """
    dataset = full_dataset = full_dataset or load_dataset(options.source)
    if dataset.is_user_data:
        dataset = replace(dataset, provenance=replace(dataset.provenance, digest=compute_dataset_digest(dataset)))
    listed_images = read_listed_images(options.noise_file, dataset, options.shots) if options.noise_file else None
    if options.shots >= 1 and dataset.train:
        dataset = _select_shots(options, dataset)
    if listed_images:
        dataset = replace(dataset, train=listed_images)
    dataset = subsample_classes(dataset, options.class_subset)
    return apply_open_set_noise(options, dataset, lambda: subsample_classes(full_dataset, options.class_subset).train)


def _select_shots(options: TaskOptions, dataset: Dataset) -> Dataset:
    """Return the shots of `dataset` from CoOp's few-shot pickle if there is one, and else sample them."""
    if dataset.is_benchmark:
        dataset_directory = Path(options.source.root, CATALOG[dataset.name].directory)
        pickle_path = get_fewshot_pickle_path(dataset_directory, options.shots, options.seed)
        if pickle_path.is_file():
            return read_fewshot_pickle(pickle_path, dataset)
    max_class_size = max(Counter(dataset.train.labels).values())
    if options.shots > max_class_size:
        raise UserError(
            f"--shots (DATASET.NUM_SHOTS) is {options.shots}, but the largest class has {max_class_size} training "
            "images. Use fewer shots, or -1 for all images."
        )
    return sample_shots(dataset, options.shots, options.seed, with_val=dataset.val != dataset.test)


def apply_open_set_noise(options: TaskOptions, dataset: Dataset, load_full_train: Callable[[], Split]) -> Dataset:
    """Return the sampled `dataset` with the open-set noise of `options`, or the same object if there is none.

    `load_full_train` returns the training split before few-shot sampling, with the same classes.
    """
    if options.is_open_set:
        return add_open_set_samples(dataset, load_full_train(), options.noise_rate, options.seed)
    return remove_held_out_classes(options.noise_file, dataset) if options.noise_file and dataset.train else dataset
