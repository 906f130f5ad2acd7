"""Images and datasets that are passed as Python objects."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from noisyprompt import UserError
from noisyprompt.readers.in_memory import make_dataset, make_image_samples
from tests.support.dataset_builders import make_image_bytes, write_dataset
from tests.support.encoded_images import RANDOM_PIXELS, encode_pixels
from tests.support.processes import run_python


def test_import_changes_no_warning_filter_and_loads_no_large_library():
    process = run_python(
        "-c",
        "import sys, warnings, numpy, PIL.Image, tqdm; before = list(warnings.filters)\n"
        "import noisyprompt.readers.in_memory, noisyprompt.review.corrections\n"
        "print(warnings.filters == before, {'torch', 'pandas', 'datasets', 'pyarrow', 'openpyxl'} & set(sys.modules))",
    )
    assert process.stdout == "True set()\n", process.stderr


def test_make_image_samples_accepts_every_image_type(tmp_path):
    pixels = RANDOM_PIXELS
    (path := tmp_path / "a.png").write_bytes(content := encode_pixels(pixels, "PNG"))
    inputs = [path, str(path), content, Image.fromarray(pixels), pixels, pixels / 255, pixels.astype(np.int64)]
    collections = [(inputs, 7), (iter(inputs), 7), (np.stack([pixels] * 3), 3)]
    for images, image_count in [*((image, 1) for image in inputs), *collections]:
        samples = make_image_samples(images)
        assert np.array_equal([samples.open(index) for index in range(len(samples))], [pixels] * image_count)
    gray = pixels[..., 0]
    for images in (gray, gray[..., None], gray[None], np.stack([gray] * 5)):
        assert np.array_equal(make_image_samples(images).open(0), np.dstack([gray] * 3))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (RANDOM_PIXELS.transpose(2, 0, 1), "channels last"),
        (RANDOM_PIXELS / 64 - 2, "do not normalise"),
        ([RANDOM_PIXELS, None], "images#1 is of the type NoneType"),
        (7, "type int"),
        (Image.new("RGB", (0, 0)), "no pixels"),
    ],
)
def test_make_image_samples_rejects_invalid_input(images, message):
    with pytest.raises(UserError, match=message):
        make_image_samples(images)


def test_make_dataset_gives_same_result_for_lists_pairs_frames_and_hugging_face(tmp_path):
    import datasets

    write_dataset(tmp_path, "a.png b.png c.png")
    paths, labels = sorted(tmp_path.iterdir()), ["dog", "cat", None]
    contents = [make_image_bytes(path.name) for path in paths]
    features = datasets.Features(img=datasets.Image(), kind=datasets.ClassLabel(names=["dog", "cat"]))
    hub_dataset = datasets.Dataset.from_dict({"img": contents[::-1], "kind": [-1, 1, 0]}, features).select([2, 1, 0])
    results = [
        make_dataset(paths, np.array(["dog", "cat", "nan"])),
        make_dataset(contents, pd.Series(labels, dtype="string")),
        make_dataset(zip(contents, labels, strict=True)),
        make_dataset([{"image": content, "label": label} for content, label in zip(contents, labels, strict=True)]),
        make_dataset(pd.DataFrame({"id": list("abc"), "x": labels, "y": 0}), images=str(tmp_path), label_column="x"),
        make_dataset(pd.DataFrame({"label": labels}, index=list(map(str, paths)))),
        make_dataset(pd.DataFrame({"photo": contents, "label": pd.Categorical(labels)})),
        make_dataset(hub_dataset),
    ]
    for dataset in results:
        assert (dataset.class_names, dataset.train.labels, len(dataset.unlabeled)) == (("cat", "dog"), (1, 0), 1)
        assert dataset.get_samples(dataset.train.paths).read(1) == contents[1]
        assert dataset.is_user_data
    (name,) = {dataset.name for dataset in results}
    assert name.startswith("data-")
    assert make_dataset(contents, ["cat", "dog", None]).name != name
    assert make_dataset(np.stack([RANDOM_PIXELS, 255 - RANDOM_PIXELS]), np.array([3, 1])).class_names == ("1", "3")

    dataset = make_dataset(datasets.DatasetDict(train=hub_dataset, validation=hub_dataset.select([1])))
    assert (dataset.train.paths, dataset.val.paths) == (("train#0", "train#1"), ("validation#0",))
    assert dataset.val.labels == (0,)


@pytest.mark.parametrize(("labels", "message"), [(None, "no labels"), ((1,), "3 images and 1 labels")])
def test_make_dataset_rejects_missing_labels(labels, message):
    with pytest.raises(UserError, match=message):
        make_dataset(tuple(map(make_image_bytes, "abc")), labels)
