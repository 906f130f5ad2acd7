"""Each command as a whole process, on synthetic images."""

import sys
from importlib.util import find_spec

from context import CHECKOUT
from timing import print_measurement, print_process_time, time_call

import noisyprompt
from noisyprompt._internal.files import write_json
from noisyprompt.config.run_config import build_config


def measure_commands(context):
    """Time each command, compared with the same job in stock open_clip, scikit-learn and (if installed) cleanlab."""
    imagenet = context.read_class_names("imagenet")
    datasets = {
        "200 images of 10 classes": context.write_small_dataset(),
        "1,996 images of 998 classes": context.write_images("many_classes", imagenet, {"train": 2}),
        "40 photos of 12 megapixels": context.write_images(
            "photos", ["cat", "dog"], {"train": 20}, context.select_size((4000, 3000), (40, 30))
        ),
    }
    if context.tiny:
        datasets = dict([datasets.popitem()])
    backbone, run_directory = context.get_audit_backbone(), context.directory / "output"
    baseline_command = (
        sys.executable,
        CHECKOUT / "benchmarks/stock_baseline.py",
        "" if context.random_weights else "openai",
    )
    print_process_time("--help", "noisyprompt", "--help", upper_bound=1)
    print_process_time("train --help", "noisyprompt", "train", "--help", upper_bound=1)
    for dataset_description, dataset in datasets.items():
        context.clear_cache()
        print_process_time(f"data check, {dataset_description}", "noisyprompt", "data", "check", dataset)
        for command in ("audit", "train", "predict"):
            context.clear_cache()
            for cache_state in ("empty", "full"):
                if command == "predict":
                    arguments = run_directory, dataset
                else:
                    arguments = dataset, "--backbone", backbone, "--output-dir", context.reset_output_directory()
                print_process_time(
                    f"{command}, {dataset_description}, {cache_state} cache", "noisyprompt", command, *arguments
                )
        if find_spec("cleanlab"):
            print_process_time(f"  stock audit, {dataset_description}", *baseline_command, "audit", dataset)
    image = next(dataset.rglob("*.jpg"))
    context.clear_cache()
    print_process_time("predict, 1 photo, empty cache", "noisyprompt", "predict", run_directory, image)
    print_process_time("  stock zero-shot, 1 photo", *baseline_command, "predict", image)
    classifier, images = noisyprompt.load(run_directory), context.write_small_dataset().rglob("*.jpg")
    print_measurement(
        "predict in Python, each new small image", 1000 * time_call(lambda: classifier.predict(next(images))), "ms"
    )


def measure_tables(context):
    """Time `noisyprompt table` on synthetic results."""
    directory = context.reset_output_directory()
    config = build_config({"DATASET.NAME": "eurosat", "TRAINER.NAME": "PoND"})
    epochs = [{f"metric{index}": 1 / 3 for index in range(16)}] * 50
    for index in range(context.select_size(3000, 3)):
        settings = {
            "SEED": index % 10,
            "DATASET.NOISE_RATE": index // 10 % 10 / 10,
            "DATASET.NUM_SHOTS": index // 100 + 1,
        }
        result = {
            "format_version": 1,
            "accuracy": index / 30,
            "zero_shot_accuracy": 36.0,
            "epochs": epochs,
            "config": config.with_settings(settings).to_dict(),
        }
        write_json(directory / str(index) / "result.json", result)
    print_process_time("table, 3,000 runs", "noisyprompt", "table", directory, upper_bound=2)
    print_process_time("table, 1 run", "noisyprompt", "table", directory / "0", upper_bound=1)
