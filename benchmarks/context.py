"""The options that all benchmark parts share, and the models and synthetic images that they use."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from timing import time_process

from noisyprompt.data.descriptions import BUNDLED_DIRECTORY
from noisyprompt.encoders.names import DEFAULT_BACKBONE, resolve_backbone

CHECKOUT = Path(__file__).parent.parent
ARCHITECTURES = {"rn50": "RN50-quickgelu", "vit_b32": "ViT-B-32-quickgelu", "vit_b16": "ViT-B-16-quickgelu"}
TINY_CLASS_COUNT = 3


def get_tiny_architecture(name):
    """Return the open_clip config that replaces the backbone `name`. MaPLe's preset needs nine layers."""
    vision_config = {"width": 4, "layers": (1,) * 4} if name == "rn50" else {"width": 64, "layers": 9, "patch_size": 32}
    text_config = {"width": 64, "heads": 1, "layers": 9}
    return {
        "embed_dim": 32,
        "quick_gelu": True,
        "vision_cfg": vision_config | {"image_size": 224},
        "text_cfg": text_config,
    }


@dataclass
class BenchmarkContext:
    """The flags of `run.py`. `tiny` implies `random_weights`."""

    directory: Path
    random_weights: bool
    tiny: bool = False
    upstream_command: str | None = None
    coop_checkout: Path | None = None

    def select_size(self, full, tiny):
        """Return `tiny` under `--tiny`, and otherwise `full`."""
        return tiny if self.tiny else full

    def read_class_names(self, dataset, step=1):
        """Return every `step`-th class name of the benchmark `dataset`, valid as a directory name."""
        names = list(json.loads((BUNDLED_DIRECTORY / f"{dataset}.json").read_text("utf-8"))["classes"])
        return [name.replace("/", " ") for name in names[::step][: self.select_size(None, TINY_CLASS_COUNT)]]

    def load_stock_clip(self, name):
        """Return open_clip's frozen model for the backbone `name`."""
        import open_clip

        if self.tiny:
            model = open_clip.CLIP(**get_tiny_architecture(name))
        else:
            model = open_clip.create_model(ARCHITECTURES[name], pretrained=None if self.random_weights else "openai")
        return model.eval().requires_grad_(False)

    def get_backbone(self, name):
        """Return the value of `MODEL.BACKBONE.NAME` for `name`. Random weights are written on first use."""
        if not self.random_weights:
            return resolve_backbone(name)
        path = self.directory / name / "open_clip_model.safetensors"
        if not path.exists():
            import safetensors.torch

            path.parent.mkdir()
            safetensors.torch.save_file(self.load_stock_clip(name).state_dict(), path)
            if self.tiny:
                config = {"model_cfg": get_tiny_architecture(name), "preprocess_cfg": {}}
                path.with_name("open_clip_config.json").write_text(json.dumps(config))
        return str(path) if self.tiny else f"openai:{path}"

    def get_audit_backbone(self):
        """Return the default backbone of an audit, or one CLIP if the weights are random."""
        return self.get_backbone("vit_b32") if self.random_weights else DEFAULT_BACKBONE

    def time_audit(self, dataset, output_directory):
        """Return the wall seconds and the peak memory in GB of `noisyprompt audit` on `dataset`."""
        flags = "--backbone", self.get_audit_backbone(), "--output-dir", output_directory
        return time_process("noisyprompt", "audit", dataset, *flags)

    def write_images(self, name, class_names, counts, size=(300, 200)):
        """Write the dataset `name` once, with `counts[split]` distinct JPEGs in each class. Return its directory."""
        directory, generator = self.directory / name, np.random.default_rng(0)
        for class_name in [] if directory.exists() else class_names:
            color = generator.uniform(40, 215, 3)
            for split, count in counts.items():
                (directory / split / class_name).mkdir(parents=True)
                for index in range(count):
                    pixels = generator.normal(color, 30, (max(size[1] // 8, 4), max(size[0] // 8, 4), 3))
                    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size)
                    image.save(directory / split / class_name / f"{index}.jpg")
        return directory

    def write_small_dataset(self):
        """Return the directory of 200 images in 10 classes."""
        return self.write_images("small", self.read_class_names("oxford_pets")[:10], {"train": 16, "test": 4})

    def get_caltech_root(self):
        """Return $DATA, or with random weights a root with synthetic images in Caltech101's layout and size."""
        if not self.random_weights:
            return Path(os.environ.get("DATA", "data")).absolute()
        names = self.read_class_names("caltech101")
        counts = {"train": self.select_size(41, 16), "val": 1, "test": self.select_size(25, 2)}
        self.write_images("data/caltech-101/101_ObjectCategories", names, counts)
        splits = {
            split: [
                [f"{split}/{name}/{index}.jpg", label, name]
                for label, name in enumerate(names)
                for index in range(count)
            ]
            for split, count in counts.items()
        }
        (self.directory / "data/caltech-101/split_zhou_Caltech101.json").write_text(json.dumps(splits))
        return self.directory / "data"

    def clear_cache(self):
        shutil.rmtree(self.directory / "cache", ignore_errors=True)

    def reset_output_directory(self):
        """Delete the output directory, and return its path."""
        shutil.rmtree(self.directory / "output", ignore_errors=True)
        return self.directory / "output"
