"""The digests that run directories store."""

from dataclasses import replace
from pathlib import Path

from noisyprompt.data.annotations import Annotation
from noisyprompt.data.classes import Classes
from noisyprompt.data.dataset import Dataset, ImageStorage, Split
from noisyprompt.data.descriptions import Descriptions
from noisyprompt.data.fingerprint import compute_task_fingerprint


def test_compute_task_fingerprint_matches_release_0_3_0():
    storage = ImageStorage({name: name.encode() for name in "abcd"})
    train, test = Split(("a", "b"), (0, 1)), Split(("c",), (1,))
    dataset = Dataset("data", ("x", "y"), Path(), train, test=test, storage=storage)
    annotations = {"a": (Annotation(0, "ann", True), Annotation(1, "bo"))}
    annotated = replace(dataset, annotations=annotations, unlabeled={"d": "train"})
    classes = Classes(("x", "y"), ("cat", "dog"), "a {}.")
    descriptions = Descriptions([["whiskers"], ["a tail"]], [["feline"], ["hound"]])
    assert compute_task_fingerprint(dataset, classes, Descriptions()) == "122a967348fcfa157b7998270734b3f0"
    assert compute_task_fingerprint(annotated, classes, descriptions) == "2d29c37fe685d9942befda550e685c73"
