"""The whole `audit` command on up to a million small files, whose synthetic features are in the cache."""

import csv
import io
import multiprocessing
import shutil
import sys

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timing import print_measurement

from noisyprompt._internal import file_metadata_cache
from noisyprompt._internal.cache_directory import list_cache_files
from noisyprompt.data.samples import ImageSamples
from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.encoders.shards import read_keys

NOISE_RATE, OUTLIER_RATE, DUPLICATE_RATE = 0.1, 0.005, 0.005
IMAGE_SIZE = 8
IMAGES_PER_CHUNK = 32_768


def write_images(directory, class_names, count, seed):
    """Write `count` images. Return their paths in the audit's order, and their true labels (-1 for an outlier)."""
    generator = np.random.default_rng(seed)
    given_labels = np.sort(generator.integers(len(class_names), size=count))
    true_labels = np.where(
        generator.random(count) < NOISE_RATE,
        (given_labels + generator.integers(1, len(class_names), count)) % len(class_names),
        given_labels,
    )
    true_labels[generator.random(count) < OUTLIER_RATE] = -1
    pixels = generator.integers(8, 248, (count, 3 * IMAGE_SIZE**2), np.uint8)
    for row in np.flatnonzero(generator.random(count - 1) < DUPLICATE_RATE) + 1:
        if given_labels[row] == given_labels[row - 1]:
            pixels[row], true_labels[row] = pixels[row - 1] + 1, true_labels[row - 1]  # A near-duplicate.
    Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE)).save(blank := io.BytesIO(), "BMP")
    header = blank.getvalue()[: -pixels.shape[1]]
    for name in class_names:
        (directory / name).mkdir(parents=True, exist_ok=True)
    paths = [
        f"{directory}/{class_names[label]}/{seed}_{row:07}_{true_labels[row]}.bmp"
        for row, label in enumerate(given_labels)
    ]
    for path, image_pixels in zip(paths, pixels, strict=True):
        with open(path, "wb") as file:
            file.write(header + image_pixels.tobytes())
    return paths, true_labels


def prepare_inputs(directory, class_names, count, backbone):
    """Write `count` images, and cache synthetic features of them for `backbone`."""
    paths, true_labels = write_images(directory, class_names, count, 0)
    keys = ImageSamples(paths).get_digests()
    file_metadata_cache.clear_cache()  # The audit must hash and decode every file itself.
    for source in open_backbone(backbone, EncoderOptions("amp")).sources.values():
        real_features = source.get_image_features(ImageSamples(paths[:1]), use_cache=False)
        centers = {name: torch.randn(len(class_names) + 1, block.shape[1]) for name, block in real_features.items()}
        for block in centers.values():
            block[-1] = 0
        for start in range(0, count, IMAGES_PER_CHUNK):

            def make_features(indices, start=start, centers=centers):
                classes = torch.from_numpy(true_labels[start + np.array(indices)])
                rows = {name: block[classes] for name, block in centers.items()}
                return {name: F.normalize(part + 2 * torch.randn_like(part)) for name, part in rows.items()}

            source.get_image_store().get_or_encode(keys[start : start + IMAGES_PER_CHUNK], make_features)


def summarize_detection(issues_path, class_names):
    """Return a line with the F1 on wrong labels, the recall of outliers and the number of near-duplicates."""
    with open(issues_path, newline="") as file:
        rows = [
            (
                int(row["filepath"].rpartition("_")[2].removesuffix(".bmp")),
                class_names.index(row["given_label"]),
                *(row[f"is_{kind}_issue"] == "True" for kind in ("label", "outlier", "near_duplicate")),
            )
            for row in csv.DictReader(file)
        ]
    true_labels, given_labels, is_flagged, is_outlier, is_duplicate = np.array(rows).T
    is_wrong = (true_labels != given_labels) & (true_labels >= 0)
    f1 = 2 * (is_flagged & is_wrong).sum() / (is_flagged.sum() + is_wrong.sum())
    return (
        f"F1 {f1:.3f}, {is_outlier[true_labels < 0].mean():.0%} of the outliers, {is_duplicate.sum():,} near-duplicates"
    )


def call_in_subprocess(function, *arguments):
    """Return `function(*arguments)`. Keeps this process small: a child's peak memory includes its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def measure_audit(context, count):
    class_names, backbone = context.read_class_names("caltech101"), context.get_audit_backbone()
    context.clear_cache()
    directory = context.directory / "large"
    shutil.rmtree(directory, ignore_errors=True)
    call_in_subprocess(prepare_inputs, directory, class_names, count, backbone)
    seconds, peak_memory_gb = context.time_audit(directory, output := context.reset_output_directory())
    print_measurement(f"Audit of {count:,} images", seconds / 60, "min", upper_bound=15)
    print_measurement("  peak memory", peak_memory_gb, "GB", upper_bound=8)
    print(f"  {call_in_subprocess(summarize_detection, output / 'issues.csv', class_names)}", file=sys.stderr)
    return directory


def measure_large_audit(context):
    """Audit 100,000 images, then add 1% and audit again. The real encoders encode only the added images."""
    directory = measure_audit(context, context.select_size(100_000, 1000))
    old_shards = {cache_file.path for cache_file in list_cache_files()}
    write_images(directory, context.read_class_names("caltech101"), context.select_size(1000, 10), 1)
    seconds, _ = context.time_audit(directory, context.reset_output_directory())
    new_cache_row_count = sum(
        len(read_keys(cache_file.path)) for cache_file in list_cache_files() if cache_file.path not in old_shards
    )
    print_measurement(
        f"  with 1,000 more: {seconds:.0f} s, and images encoded by each model",
        new_cache_row_count / 2,
        "",
        upper_bound=1001,
    )


def measure_million_audit(context):
    """Audit a million images. Requires 20 GB of disk space."""
    measure_audit(context, context.select_size(1_000_000, 1000))
