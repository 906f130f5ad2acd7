"""Images and datasets that are Python objects, for the Python interface."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.data.dataset import Dataset, Split
from noisyprompt.data.images import MAX_PIXELS, TOO_LARGE_REASON, ImageDecodeError, convert_to_upright_rgb
from noisyprompt.data.samples import ImageSamples
from noisyprompt.data.source import DatasetSource
from noisyprompt.readers.arrow import read_hugging_face_table
from noisyprompt.readers.assemble import assemble_dataset
from noisyprompt.readers.columns import detect_column_roles
from noisyprompt.readers.label_file import attach_reader_settings, parse_label_table
from noisyprompt.readers.records import UNLABELED_PATTERN, ReaderContext, parse_split_name
from noisyprompt.readers.table import LabelTable, build_table_from_mappings
from noisyprompt.readers.user_dataset import DatasetTables, resolve_image_directory

CHANNEL_COUNTS = (1, 3, 4)
# Resampling can leave float pixels slightly outside [0, 1].
FLOAT_RANGE_TOLERANCE = 0.1


def make_image_samples(images: Any) -> ImageSamples:
    """Return samples for `images`: one or many paths, PIL images, arrays [height, width(, channel)] or files' bytes."""
    names, embedded = [], {}
    for index, image in enumerate(_convert_to_image_list(images)):
        path_or_bytes = _encode_image(image, name := f"images#{index}")
        if isinstance(path_or_bytes, bytes):
            embedded[name] = path_or_bytes
        names.append(name if isinstance(path_or_bytes, bytes) else path_or_bytes)
    return ImageSamples(names, embedded)


def make_dataset(
    data: Any, labels: Any = None, *, images: str = "", path_column: str = "", label_column: str = ""
) -> Dataset:
    """Return the dataset in `data`, named by a digest of its content.

    `data` is images with their `labels`, (image, label) pairs, mappings, a pandas frame or a Hugging Face dataset.
    `images`, `path_column` and `label_column` are as for a label file.
    """
    options = {"images": images, "path_column": path_column, "label_column": label_column}
    return make_dataset_and_tables(data, labels, **options).dataset


def make_dataset_and_tables(
    data: Any, labels: Any = None, *, images: str = "", path_column: str = "", label_column: str = ""
) -> DatasetTables:
    """Return the result of `make_dataset` for these arguments, with the tables that it was read from."""
    source = DatasetSource(
        "", images=resolve_image_directory(images), path_column=path_column, label_column=label_column
    )
    context, tables = ReaderContext(), []
    for split, table in _convert_to_tables(data, labels):
        tables.append(parse_label_table(table, detect_column_roles(table, source), source.images, context))
        if split:
            tables[-1].records[:] = [record._replace(split=split) for record in tables[-1].records]
    records = [record for table in tables for record in table.records]
    dataset = assemble_dataset("the data", Path.cwd(), records, context)
    dataset = replace(dataset, name=f"data-{_compute_dataset_digest(dataset).hex()[:12]}")
    return DatasetTables(attach_reader_settings(dataset, source, tables), tables, [])


def _compute_dataset_digest(dataset: Dataset) -> bytes:
    def join_image_digests(paths: Sequence[str]) -> str:
        return b"".join(dataset.get_samples(paths).get_digests()).hex()

    def serialize_annotations(split: Split) -> list[list[tuple[int, str, bool]]]:
        return [
            [(annotation.label, annotation.annotator, annotation.confirmed) for annotation in image_annotations]
            for image_annotations in dataset.get_annotations(split)
        ]

    splits = [(join_image_digests(split.paths), serialize_annotations(split)) for split in dataset.splits.values()]
    return compute_digest(dataset.class_names, splits, join_image_digests(list(dataset.unlabeled)))


def _is_instance(value: Any, module_name: str, class_name: str) -> bool:
    """Return `isinstance(value, module_name.class_name)`, without importing `module_name`.

    A caller that has such a `value` has already imported the module, and CoOp has its own `datasets` package.
    """
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_in_memory_table(data: Any) -> bool:
    """Return whether `data` is a pandas frame, or a Hugging Face `Dataset` or `DatasetDict`."""
    types = [("pandas", "DataFrame"), ("datasets", "Dataset"), ("datasets", "DatasetDict")]
    return any(_is_instance(data, module_name, class_name) for module_name, class_name in types)


def _convert_to_tables(data: Any, labels: Any) -> list[tuple[str, LabelTable]]:
    """Return (split, table) pairs. The split is empty unless `data` is a `DatasetDict`."""
    is_dataset_dict = _is_instance(data, "datasets", "DatasetDict")
    is_hugging_face_dataset = _is_instance(data, "datasets", "Dataset")
    is_frame = _is_instance(data, "pandas", "DataFrame")
    if labels is not None:
        if is_dataset_dict or is_hugging_face_dataset or is_frame:
            raise UserError("A table contains its own labels. Name their column with label_column, and omit labels.")
        return [("", _build_table_from_lists(_convert_to_image_list(data), labels))]
    if is_dataset_dict:
        return [
            (_parse_split_key(str(name)), read_hugging_face_table(str(name), dataset)) for name, dataset in data.items()
        ]
    if is_hugging_face_dataset:
        return [("", read_hugging_face_table("images", data))]
    if is_frame:
        return [("", _register_image_columns(_build_table_from_frame(data)))]
    items = _convert_to_image_list(data)
    if items and all(isinstance(item, Mapping) for item in items):
        return [("", _register_image_columns(build_table_from_mappings("images", items, Path.cwd())))]
    if not items or not all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
        raise UserError("The images have no labels. Give a list of labels too, (image, label) pairs, or a table.")
    table = _build_table_from_lists([image for image, _ in items], [label for _, label in items])
    if class_names := [str(name) for name in getattr(data, "classes", ())]:  # torchvision's datasets have `classes`.
        table.class_names[1] = class_names
    return [("", table)]


def _parse_split_key(name: str) -> str:
    if split := "train" if UNLABELED_PATTERN.fullmatch(name) else parse_split_name(name):
        return split
    raise UserError(f"The split '{name}' is none of train, validation and test. Rename it, or omit it.")


def _build_table_from_lists(images: list[Any], labels: Any) -> LabelTable:
    if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable):
        raise UserError(f"The labels are a {type(labels).__name__}. Give a list with one label for each image.")
    labels = _convert_series_to_cells(labels) if _is_instance(labels, "pandas", "Series") else list(labels)
    if len(images) != len(labels):
        raise UserError(f"There are {len(images):,} images and {len(labels):,} labels. Give one label for each image.")
    table = LabelTable("images", ["filepath", "label"], [[None] * len(images), labels], Path.cwd())
    table.image_loaders[0] = partial(_encode_images, images)
    return table


def _convert_series_to_cells(series: Any) -> list[Any]:
    """Return the values of the pandas `series`, with None for every type of missing value."""
    return [None if is_missing else cell for cell, is_missing in zip(series.tolist(), series.isna(), strict=True)]


def _build_table_from_frame(frame: Any) -> LabelTable:
    if frame.index.dtype.kind == "O":  # The index may contain the images' names.
        frame = frame.reset_index(allow_duplicates=True)
    header = [name if isinstance(name, str) else "" for name in frame.columns]
    return LabelTable("images", header, [_convert_series_to_cells(series) for _, series in frame.items()], Path.cwd())


def _register_image_columns(table: LabelTable) -> LabelTable:
    """Move each column that contains images, rather than only paths, to `table.image_loaders`. Return `table`."""

    def is_image(cell: Any) -> bool:
        has_bytes = isinstance(cell, Mapping) and "bytes" in cell
        return has_bytes or isinstance(cell, Image.Image | bytes) or getattr(cell, "ndim", 0) > 1

    for column, cells in enumerate(table.columns):
        if any(map(is_image, cells)):
            table.image_loaders[column] = partial(_encode_images, cells)
            table.columns[column] = [None] * len(cells)
    return table


def _convert_to_image_list(images: Any) -> list[Any]:
    """Return the items of the batch `images`, or `[images]` if it is a single image."""
    if isinstance(images, str | os.PathLike | bytes | bytearray | memoryview | Image.Image | Mapping):
        return [images]
    shape = tuple(getattr(images, "shape", ()))
    # A 3-D array is one image if its first or last axis can be the channels, and otherwise a grayscale batch.
    if len(shape) == 2 or (len(shape) == 3 and (shape[2] in CHANNEL_COUNTS or shape[0] in CHANNEL_COUNTS)):
        return [images]
    if not isinstance(images, Iterable) and not hasattr(images, "__len__"):
        return [images]
    return list(images)


def _encode_images(images: Iterable[Any]) -> Iterator[bytes | str]:
    return (_encode_image(image, f"images#{index}") for index, image in enumerate(images))


def _encode_image(image: Any, name: str) -> bytes | str:
    """Return the path of `image`, or else its lossless encoding. `name` is for error messages."""
    if isinstance(image, Mapping) and "bytes" in image:  # An undecoded Hugging Face image.
        image = image["bytes"] or image.get("path")
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, Image.Image):
        if not hasattr(image, "__array__"):
            raise UserError(
                f"The image {name} is of the type {type(image).__name__}. "
                "Give a path, a PIL image, a NumPy array or the bytes of an image file."
            )
        image = _convert_array_to_image(np.asarray(image), name)
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise ImageDecodeError(name, TOO_LARGE_REASON if image.width and image.height else "it has no pixels")
    try:
        convert_to_upright_rgb(image).save(stream := io.BytesIO(), "PNG", compress_level=1)
    except (OSError, ValueError, AssertionError) as error:
        raise ImageDecodeError(name, str(error) or "its file was closed before its pixels were loaded") from error
    return stream.getvalue()


def _convert_array_to_image(pixels: np.ndarray, name: str) -> Image.Image:
    shape = pixels.shape
    if pixels.ndim == 3 and shape[2] not in CHANNEL_COUNTS and shape[0] == 1:
        pixels = pixels[0]
    elif pixels.ndim == 3 and shape[2] == 1:
        pixels = pixels[..., 0]
    has_valid_shape = pixels.ndim == 2 or (pixels.ndim == 3 and shape[2] in CHANNEL_COUNTS)
    if not has_valid_shape or not pixels.size or pixels.dtype.kind not in "biuf":
        raise UserError(
            f"The image {name} is an array of {pixels.dtype} with the shape {shape}. Give numbers as [height, width] "
            "or [height, width, channel], with 1, 3 or 4 channels last."
        )
    if pixels.dtype == np.uint16:
        return Image.fromarray(pixels if pixels.ndim == 2 else (pixels >> 8).astype(np.uint8))
    minimum, maximum = pixels.min(), pixels.max()
    if pixels.dtype.kind in "bf" and minimum >= -FLOAT_RANGE_TOLERANCE and maximum <= 1 + FLOAT_RANGE_TOLERANCE:
        return Image.fromarray((pixels.astype(np.float32).clip(0, 1) * 255).round().astype(np.uint8))
    if pixels.dtype.kind in "iu" and minimum >= 0 and maximum <= 255:
        return Image.fromarray(pixels.astype(np.uint8))
    raise UserError(
        f"The image {name} has {pixels.dtype} values from {minimum:g} to {maximum:g}. Give integers from 0 to 255, or "
        "floats from 0 to 1, and do not normalise them."
    )
