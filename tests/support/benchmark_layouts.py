"""Write tiny datasets in the layouts of the catalog's benchmarks."""

import json

from PIL import Image

# Independent of the catalog, so that an error in either fails a test. Directory, image base and registry name.
SPLIT_FILE_LAYOUTS = {
    "caltech101": ("caltech-101", "101_ObjectCategories", "Caltech101"),
    "oxford_pets": ("oxford_pets", "images", "OxfordPets"),
    "stanford_cars": ("stanford_cars", "", "StanfordCars"),
    "oxford_flowers": ("oxford_flowers", "jpg", "OxfordFlowers"),
    "food101": ("food-101", "images", "Food101"),
    "sun397": ("sun397", "SUN397", "SUN397"),
    "dtd": ("dtd", "images", "DescribableTextures"),
    "eurosat": ("eurosat", "2750", "EuroSAT"),
    "ucf101": ("ucf101", "UCF-101-midframes", "UCF101"),
}
IMAGENET_IMAGE_DIRECTORIES = {
    "imagenet": ["imagenet/images/train", "imagenet/images/val"],
    "imagenet_sketch": ["imagenet-sketch/images"],
    "imagenet_a": ["imagenet-adversarial/imagenet-a"],
    "imagenet_r": ["imagenet-rendition/imagenet-r"],
    "imagenetv2": ["imagenetv2/imagenetv2-matched-frequency-format-val"],
}
CLASS_NAMES = ("apple pie", "big_cake", "cocoa")
SPLIT_NAMES = ("train", "val", "test")
IMAGE_INDICES = range(3)


def write_benchmark(root, name):
    """Write the benchmark `name` under `root`, with three images of each of `CLASS_NAMES` in each split."""
    if name in SPLIT_FILE_LAYOUTS:
        _write_split_file_layout(root, *SPLIT_FILE_LAYOUTS[name])
    elif name == "fgvc_aircraft":
        _write_aircraft(root / name)
    elif name == "food101n":
        write_benchmark(root, "food101")
        _write_class_directories(root / "food-101n/images", CLASS_NAMES, ".jpg")
    else:
        _write_imagenet_layout(root, name)


def write_blank_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8)).save(path, "JPEG")


def _write_class_directories(directory, directory_names, extension):
    for directory_name in directory_names:
        for index in IMAGE_INDICES:
            write_blank_image(directory / directory_name / f"{index}{extension}")


def _write_split_file_layout(root, directory, image_base, registry_name):
    splits = {
        name: [
            [f"cars_{name}/{label}_{index}.jpg", label, CLASS_NAMES[label]]
            for label in (2, 0, 1)
            for index in IMAGE_INDICES
        ]
        for name in SPLIT_NAMES
    }
    for rows in splits.values():
        for path, _, _ in rows:
            write_blank_image(root / directory / image_base / path)
    (root / directory / f"split_zhou_{registry_name}.json").write_text(json.dumps(splits))


def _write_aircraft(directory):
    for split_name in SPLIT_NAMES:
        variants = {
            f"{split_name}{label}{index}": variant
            for label, variant in enumerate(CLASS_NAMES)
            for index in IMAGE_INDICES
        }
        for image_id in variants:
            write_blank_image(directory / "images" / f"{image_id}.jpg")
        lines = (f"{image_id} {variant}\n" for image_id, variant in variants.items())
        (directory / f"images_variant_{split_name}.txt").write_text("".join(lines))
    (directory / "variants.txt").write_text("\n".join(CLASS_NAMES) + "\n")


def _write_imagenet_layout(root, name):
    directory_names = [str(label) if name == "imagenetv2" else f"n0{label}" for label in range(len(CLASS_NAMES))]
    for image_directory in IMAGENET_IMAGE_DIRECTORIES[name]:
        _write_class_directories(root / image_directory, directory_names, ".JPEG")
        (root / image_directory / "README.txt").write_text("not a class")
    lines = (f"n0{label} {class_name}\n" for label, class_name in enumerate(CLASS_NAMES))
    (root / image_directory.split("/")[0] / "classnames.txt").write_text("".join(lines))
