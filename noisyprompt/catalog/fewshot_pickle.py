"""Read the few-shot samples that CoOp pickled under `split_fewshot`. This package never writes them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.restricted_pickle import RestrictedUnpickler
from noisyprompt.data.dataset import Dataset, Split


def get_fewshot_pickle_path(dataset_directory: Path, shots: int, seed: int) -> Path:
    """Return the path in `dataset_directory` at which CoOp stores its sample for `shots` and `seed`."""
    return dataset_directory / "split_fewshot" / f"shot_{shots}-seed_{seed}.pkl"


def read_fewshot_pickle(path: Path, dataset: Dataset) -> Dataset:
    """Return `dataset` with only the images that the pickle at `path` lists, whatever root its paths have."""
    pickled = path.read_bytes()
    try:
        content = RestrictedUnpickler(pickled).load()
        if set(content) not in ({"train"}, {"train", "val"}) or not content["train"]:
            raise ValueError("it must list training images, and may list validation images")
        train = _select_items(content["train"], dataset.train, dataset.image_root)
        val = _select_items(content["val"], dataset.val, dataset.image_root) if "val" in content else dataset.val
    except Exception as error:  # A corrupt pickle can raise any exception.
        raise UserError(
            f"{path} is corrupt, or belongs to another split ({error}). Delete it to sample the shots again."
        ) from error
    return replace(dataset, train=train, val=val)


def _select_items(items: list[Any], split: Split, image_root: Path) -> Split:
    """Return the images of `split` that match `items`, the stubs of Dassl's `Datum`s, by their longest path suffix."""
    prefix_length = len(os.path.join(image_root, ""))
    indices_by_path = {path[prefix_length:].replace("\\", "/"): index for index, path in enumerate(split.paths)}
    indices = []
    for item in items:
        parts = item.state["_impath"].replace("\\", "/").split("/")
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        index = next((indices_by_path[suffix] for suffix in suffixes if suffix in indices_by_path), None)
        if index is None or split.labels[index] != item.state["_label"]:
            raise ValueError(f"the split does not have {item.state['_impath']} with that label")
        indices.append(index)
    if len(set(indices)) < len(indices):
        raise ValueError("it lists an image twice")
    return split.select(indices)
