"""Time the reading of large label files, and of a Parquet file with its images."""

import argparse
import io
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as arrow
import pyarrow.parquet as parquet
from PIL import Image

from noisyprompt.data.source import DatasetSource
from noisyprompt.tasks.loading import load_dataset

IMAGES_PER_DIRECTORY = 1000


def measure_reading(case_name, dataset_path):
    start_time = time.perf_counter()
    dataset = load_dataset(DatasetSource(str(dataset_path)))
    seconds = time.perf_counter() - start_time
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{case_name}: {len(dataset.train):,} images in {seconds:.1f} s, peak {peak_mb:,.0f} MB")


def write_parquet(parquet_path, count):
    """Write `count` images of 200 kB to `parquet_path` in one row group, which is the worst case for memory."""
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)).save(png := io.BytesIO(), "PNG")
    images = arrow.chunked_array([arrow.array([png.getvalue()] * 10)] * (count // 10))
    table = arrow.table({"image": images, "label": np.arange(len(images)) % 10})
    parquet.write_table(table, parquet_path, use_dictionary=False, write_batch_size=10)


def write_label_files(directory, count):
    """Write `count` images and two label files. The images are hard links: all are hashed, but one is decoded."""
    names = [(row // IMAGES_PER_DIRECTORY, row % IMAGES_PER_DIRECTORY) for row in range(count)]
    for label, index in names:
        path = directory / f"images/{label}/{index}.png"
        if index == 0:
            path.parent.mkdir(parents=True)
            Image.new("RGB", (8, 8)).save(path)
        else:
            os.link(path.with_name("0.png"), path)
    (directory / "paths.csv").write_text("".join(f"images/{label}/{index}.png,{label}\n" for label, index in names))
    (directory / "ids.csv").write_text("id,label\n" + "".join(f"{index},{label}\n" for label, index in names))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--parquet-rows", type=int, default=5000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_parquet(directory / "images.parquet", args.parquet_rows)
        measure_reading("Parquet", directory / "images.parquet")
        write_label_files(directory, args.rows)
        measure_reading("Paths", directory / "paths.csv")
        measure_reading("Names to search for", directory / "ids.csv")
        measure_reading("Class directories", directory / "images")


if __name__ == "__main__":
    main()
