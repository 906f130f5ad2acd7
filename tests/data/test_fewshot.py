"""Few-shot sampling and class subsets."""

from pathlib import Path

from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.fewshot import sample_shots, subsample_classes

CLASS_NAMES = ("a", "b", "c")


def make_split(class_size):
    """Return a split with the classes in the order 2, 0, 1. A path is `label/index`."""
    pairs = [(f"{label}/{index}", label) for label in (2, 0, 1) for index in range(class_size)]
    return Split(*zip(*pairs, strict=True))


def test_sample_shots_matches_coop():
    sampled = sample_shots(Dataset("", CLASS_NAMES, Path(), make_split(10), make_split(5)), 2, 1)
    assert sampled.train.paths == ("2/2", "2/1", "0/4", "0/1", "1/7", "1/9")
    assert sampled.val.paths == ("2/3", "2/4", "0/1", "0/0", "1/3", "1/0")


def test_subsample_classes_renumbers_base_and_new_classes():
    dataset = Dataset("", CLASS_NAMES, Path(), make_split(1), test=make_split(3))
    base, new = subsample_classes(dataset, "base"), subsample_classes(dataset, "new")
    assert (base.class_names, new.class_names) == (CLASS_NAMES[:2], CLASS_NAMES[2:])
    assert base.train == Split(("0/0", "1/0"), (0, 1))
    assert new.test == Split(("2/0", "2/1", "2/2"), (0, 0, 0))
