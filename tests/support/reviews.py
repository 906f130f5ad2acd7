"""Write decisions files for images of `make_image_bytes`, and apply them with `correct`."""

import json
import tempfile
from pathlib import Path

from noisyprompt._internal.hashing import compute_content_digest
from noisyprompt.correction import correct
from tests.support.dataset_builders import make_image_bytes


def get_digest(name):
    """Return the digest by which a decisions file names the image `make_image_bytes(name)`."""
    return compute_content_digest(make_image_bytes(name)).hex()


def make_decision(name, label, time=100, **fields):
    """Return the decision that gives the image `name` the class `label`, or removes it if that is None."""
    action = {"action": "label", "label": label} if label else {"action": "remove"}
    return {"image": get_digest(name), "time": time, "file": name} | action | fields


def make_rename(names, time=1, **examples):
    """Return the operation that renames classes by `names`. `examples` has the name of one image for each class."""
    digests = {class_name: [get_digest(name)] for class_name, name in examples.items()}
    return {"id": f"operation {time}", "action": "rename", "names": names, "examples": digests, "time": time}


def write_decisions(path, decisions=(), operations=(), reader_settings=None):
    """Write a decisions file with `decisions`, `operations` and `reader_settings` to `path`, and return `path`."""
    content = {"dataset": reader_settings, "class_operations": list(operations), "decisions": list(decisions)}
    path.write_text(json.dumps({"format_version": 2} | content))
    return path


def correct_images(dataset, output, labels=(), operations=(), reader_settings=None, **options):
    """Return the result of `correct` for the manual decisions `labels`, by image name, and the class `operations`."""
    decisions = [make_decision(name, label) for name, label in dict(labels).items()]
    with tempfile.TemporaryDirectory() as directory:
        path = write_decisions(Path(directory, "decisions.json"), decisions, operations, reader_settings)
        return correct(dataset, decisions=path, output=output, **options)
