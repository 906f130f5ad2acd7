"""Convert datasets in both directions: a Dassl project's for our trainers, and ours for the project's trainers."""

import copy
import random
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from dassl.data.datasets import DatasetBase, Datum
from yacs.config import CfgNode

from noisyprompt._internal.errors import UserError
from noisyprompt.catalog.specs import CATALOG, OWN_DATA
from noisyprompt.dassl.config import extract_task_options
from noisyprompt.data.dataset import Dataset, DatasetOrigin, Provenance, Split
from noisyprompt.noise.noise_file import read_listed_images
from noisyprompt.tasks.options import TaskOptions
from noisyprompt.tasks.sampling import apply_open_set_noise, sample_dataset

# The datasets that CoOp does not have. Our loaders read them.
EXTRA_DATASET_NAMES = ("Food101N", "Demo", OWN_DATA)
SPECS_BY_REGISTRY_NAME = {spec.registry_name: spec for spec in CATALOG.values()}
# True while we call a project's loader. That may call another loader, and noise must be added only once.
IS_NOISE_SUPPRESSED = ContextVar("is_noise_suppressed", default=False)

# A project's dataset class, or Dassl's `build_dataset`.
Loader = Callable[[CfgNode], DatasetBase]


class ExtraDataset(DatasetBase):
    """One of our datasets as a Dassl dataset, sampled as `dassl_cfg` says. `sampled_dataset` is our form of it."""

    def __init__(self, dassl_cfg: CfgNode) -> None:
        self.sampled_dataset = dataset = sample_dataset(extract_task_options(dassl_cfg, external_dataset=False))
        if dataset.storage.embedded:
            raise UserError(
                f"The images of {dataset.name} are embedded, and Dassl's trainers need image files. Write them with "
                "`noisyprompt correct`, or use one of noisyprompt's trainers."
            )
        for path, reason in dataset.read_report.unreadable.items():
            print(f"Left out {path}: {reason}")
        super().__init__(**_convert_to_dassl_splits(dataset))


def load_clean_dataset(loader: Loader, dassl_cfg: CfgNode, options: TaskOptions) -> tuple[DatasetBase, Dataset]:
    """Call `loader` on `dassl_cfg` without label noise. Return its dataset, and the same as a `Dataset`.

    The loader samples the shots and the classes. A noise file or open-set noise in `options` then replaces the
    training images of both results.
    """
    dassl_dataset = _call_loader(loader, dassl_cfg, options.seed, options.shots)
    if isinstance(dassl_dataset, ExtraDataset):
        return dassl_dataset, dassl_dataset.sampled_dataset

    def load_all_training_items() -> list[Datum]:
        return _call_loader(loader, dassl_cfg, options.seed, -1).train_x

    dataset = _convert_from_dassl(dassl_dataset, dassl_cfg.DATASET.NAME, options)
    if options.noise_file and dataset.train:
        all_items = load_all_training_items()
        full_dataset = replace(dataset, train=_convert_to_split(all_items))
        listed_images = read_listed_images(options.noise_file, full_dataset, options.shots)
        items_by_path = {item.impath: item for item in all_items}
        dassl_dataset._train_x = [items_by_path[path] for path in listed_images.paths]
        dataset = replace(dataset, train=listed_images)
    open_set_dataset = apply_open_set_noise(options, dataset, lambda: _convert_to_split(load_all_training_items()))
    if open_set_dataset is not dataset:
        DatasetBase.__init__(dassl_dataset, **_convert_to_dassl_splits(open_set_dataset))
    return dassl_dataset, open_set_dataset


def relabel_items(items: Sequence[Datum], labels: Sequence[int], class_names: Sequence[str]) -> list[Datum]:
    """Return copies of `items` with `labels` and their `class_names`. Other splits may share the original objects."""
    copies = [copy.copy(item) for item in items]
    for item, label in zip(copies, labels, strict=True):
        item._label, item._classname = label, class_names[label]
    return copies


def _call_loader(loader: Loader, dassl_cfg: CfgNode, seed: int, shots: int) -> DatasetBase:
    cfg = dassl_cfg.clone()
    cfg.defrost()
    cfg.SEED, cfg.DATASET.NUM_SHOTS = seed, shots
    random.seed(seed)  # Dassl samples the shots from the global generator.
    token = IS_NOISE_SUPPRESSED.set(True)
    try:
        return loader(cfg)
    finally:
        IS_NOISE_SUPPRESSED.reset(token)


def _convert_to_dassl_splits(dataset: Dataset) -> dict[str, list[Any]]:
    """Return the splits of `dataset` as the keyword arguments of `DatasetBase`."""
    return {
        name: [
            Datum(impath=path, label=label, classname=dataset.class_names[label])
            for path, label in zip(split.paths, split.labels, strict=True)
        ]
        for name, split in {"train_x": dataset.train, "val": dataset.val, "test": dataset.test}.items()
    }


def _convert_to_split(items: list[Datum] | None) -> Split:
    return Split(tuple(item.impath for item in items or ()), tuple(int(item.label) for item in items or ()))


def _convert_from_dassl(dassl_dataset: DatasetBase, registry_name: str, options: TaskOptions) -> Dataset:
    if len(dassl_dataset.classnames) != dassl_dataset.num_classes:
        raise UserError(f"{registry_name} has no training image for some labels. Number its classes from 0.")
    root, class_names = Path(options.source.root), tuple(map(str, dassl_dataset.classnames))
    train, val, test = map(_convert_to_split, (dassl_dataset.train_x, dassl_dataset.val, dassl_dataset.test))
    spec = SPECS_BY_REGISTRY_NAME.get(registry_name)
    if spec is None:
        return Dataset(registry_name, class_names, root, train, val, test, provenance=Provenance(DatasetOrigin.DASSL))
    return Dataset(
        spec.name,
        class_names,
        root / spec.directory / spec.image_base,
        Split() if spec.evaluation_only else train,
        val,
        test,
        template=spec.template,
        provenance=spec.provenance,
    )
