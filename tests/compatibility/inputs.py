"""The weights, images and settings behind `tests/stored/format2`. Their digests are stored, so never change them.

Only NumPy's frozen `RandomState` integers and uncompressed files are used, so the bytes are equal on every platform.
"""

import json
import zlib

import numpy as np
import open_clip
import safetensors.torch
import torch
from PIL import Image

TEXT_CONFIG = {"context_length": 77, "vocab_size": 49408, "width": 64, "heads": 1, "layers": 2}
VISION_CONFIGS = {
    "vit": {"image_size": 32, "patch_size": 16, "width": 64, "layers": 3},
    "resnet": {"image_size": 64, "width": 4, "layers": (1, 1, 1, 1)},
}
CLASS_COLORS = {"blue sky": (60, 90, 190), "green_leaf": (60, 170, 80), "red": (190, 70, 60), "yellow": (190, 170, 70)}
NOVEL_CLASS_COLOR = (170, 60, 190)
SETTINGS = {
    "USE_CUDA": False,
    "OPTIM.MAX_EPOCH": 4,
    "OPTIM.LR": 0.02,
    "DATALOADER.TRAIN_X.BATCH_SIZE": 8,
    "TRAINER.COOP.N_CTX": 4,
    "TRAINER.MAPLE.PROMPT_DEPTH": 2,
    "TRAINER.PROMPTSRC.PROMPT_DEPTH_TEXT": 2,
    "TRAINER.PROMPTSRC.PROMPT_DEPTH_VISION": 2,
    "TRAINER.PROMPTSRC.GPA_MEAN": 2,
    "TRAINER.TECOPROMPT.WINDOW": 2,
    "TRAINER.NAMVP.N_VIEWS": 2,
    "TRAINER.NAMVP.SUPERVISED_EPOCHS": 1,
    **{f"TRAINER.{node}.PREC": "fp32" for node in ("COOP", "MAPLE", "PROMPTSRC", "NAMVP")},
}


def draw_integers(name, limit, shape):
    """Return integers from -`limit` to `limit`, seeded by `name`."""
    return np.random.RandomState(zlib.crc32(name.encode())).randint(-limit, limit + 1, shape, dtype=np.int32)


def write_weights(directory, vision_config):
    state = open_clip.CLIP(32, vision_config, TEXT_CONFIG, quick_gelu=True).state_dict()
    for name, tensor in state.items():
        if tensor.is_floating_point():
            is_scale = tensor.ndim == 1 and name.endswith(("weight", "running_var"))
            state[name] = torch.tensor(draw_integers(name, 128, tuple(tensor.shape)) / 1024 + is_scale).float()
    state["logit_scale"] = torch.tensor(3.0)
    architecture = {"embed_dim": 32, "quick_gelu": True, "vision_cfg": vision_config, "text_cfg": TEXT_CONFIG}
    directory.mkdir()
    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": architecture, "preprocess_cfg": {}}))
    safetensors.torch.save_file(state, directory / "open_clip_model.safetensors")


def write_image(root, name, color, noise_amplitude):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    pixels = np.array(color) + draw_integers(name, noise_amplitude, (4, 4, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8).repeat(8, 0).repeat(10, 1)).save(root / name)


def write_inputs(root):
    """Write the models `vit` and `resnet`, the datasets `colors` and `novel`, and `labels.csv` into `root`."""
    for name, vision_config in VISION_CONFIGS.items():
        write_weights(root / name, vision_config)
    for class_name, color in CLASS_COLORS.items():
        for index in range(10):
            write_image(root, f"colors/train/{class_name}/{index}.bmp", color, 120)
            write_image(root, f"colors/test/{class_name}/{index}.bmp", color, 120)
        for index in range(28):
            write_image(root, f"novel/{class_name}/{index}.bmp", color if index < 20 else NOVEL_CLASS_COLOR, 60)
    paths = sorted(path.relative_to(root) for path in root.glob("colors/*/*/*.bmp"))
    rows = [f"{path.as_posix()},{path.parts[2]},{path.parts[1]},row {index}" for index, path in enumerate(paths)]
    (root / "labels.csv").write_text("\n".join(["filepath,label,split,note", *rows, ""]), newline="\n")


def get_fit_arguments(root, trainer):
    """Return the arguments of `noisyprompt.fit`, except `output_dir`, for the pinned run of `trainer`."""
    return {
        "dataset": root / "colors",
        "trainer": trainer,
        "backbone": root / ("resnet" if trainer == "NAMVP" else "vit"),
        "noise": 0.3,
        "settings": SETTINGS,
    }
