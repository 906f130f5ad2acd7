import argparse
import importlib
import io
import os
import pickle
import runpy
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import torch
from yacs.config import CfgNode

from noisyprompt.encoders.pixels import OPENAI_MEAN, OPENAI_STD
from tests.support import fake_dassl
from tests.support.files import CHECKOUT
from tests.support.runs import TINY_SETTINGS, to_cli_arguments

FAKE_COOP = Path(fake_dassl.__file__).with_name("fake_coop")
REAL_DASSL = os.environ.get("NOISYPROMPT_TEST_DASSL")
# What the launcher changes in its process.
PATCHED_ATTRIBUTES = [
    (pickle, "load"),
    (pickle, "loads"),
    (torch, "load"),
    (torch.jit, "load"),
    *((owner, name) for owner in (torch.Tensor, torch.nn.Module) for name in ("cuda", "half")),
    (torch.optim.lr_scheduler._LRScheduler, "__init__"),
    (argparse.HelpFormatter, "_expand_help"),
    (np, "int"),
    (sys, "argv"),
]


class DasslProject:
    """The fake CoOp on the Dassl that is importable. It has not imported `noisyprompt.dassl` yet."""

    def __init__(self):
        self.components = importlib.import_module("components")
        self.datasets, self.trainers = self.components.DATASET_REGISTRY, self.components.TRAINER_REGISTRY
        self.defaults = importlib.import_module("dassl.config.defaults")._C

    def add_trainer(self, name, **attributes):
        """Register and return a trainer class of the project's own, with `attributes`."""
        self.trainers.register(trainer_class := type(name, (self.components.Linear,), attributes))
        return trainer_class


@pytest.fixture(params=["fake", "real"] if REAL_DASSL else ["fake"])
def dassl_directory(request, tmp_path_factory, monkeypatch, reset_plugins):
    """The directory of the fake Dassl or of a real checkout, which is on `sys.path` and on `PYTHONPATH`."""
    if request.param == "real":
        directory = Path(REAL_DASSL)
    else:
        directory = tmp_path_factory.mktemp("dassl")
        shutil.copy(fake_dassl.__file__, directory / "dassl.py")
    sys.path.insert(0, str(directory))
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    yield directory
    unload_project()


def unload_project():
    for name in list(sys.modules):
        if name.startswith("noisyprompt.dassl") or name.partition(".")[0] in ("dassl", "components", "clip"):
            del sys.modules[name]


@pytest.fixture
def project(dassl_directory):
    sys.path.insert(0, str(FAKE_COOP))
    # Imports Dassl without `wilds`. Importing this module by name would register our trainers.
    runpy.run_path(str(CHECKOUT / "noisyprompt/dassl/importing.py"))["import_dassl"]()
    return DasslProject()


@pytest.fixture
def base_settings(color_dataset, weight_files):
    """A short run at a noise rate of 0.5."""
    return TINY_SETTINGS | {
        "MODEL.BACKBONE.NAME": weight_files["vit"],
        "SEED": 2,
        "DATASET.NAME": "ClassDirectories",
        "DATASET.ROOT": str(color_dataset),
        "DATASET.NUM_SHOTS": 6,
        "DATASET.NOISE_RATE": 0.5,
        "OPTIM.NAME": "sgd",
        "OPTIM.MAX_EPOCH": 1,
        "OPTIM.LR_SCHEDULER": "cosine",
        "INPUT.SIZE": (64, 64),
        "INPUT.TRANSFORMS": ["random_resized_crop", "random_flip", "normalize"],
        "INPUT.PIXEL_MEAN": list(OPENAI_MEAN),
        "INPUT.PIXEL_STD": list(OPENAI_STD),
        "INPUT.VIEWS": 0,
        "DATALOADER.NUM_WORKERS": 0,
    }


@pytest.fixture
def build_trainer(project, base_settings):
    """A function that imports `noisyprompt.dassl` into `project`, and builds a trainer as its `train.py` would."""

    def build(name, overrides=()):
        importlib.import_module("noisyprompt.dassl")
        cfg = project.defaults.clone()
        cfg.TRAINER.LINEAR = CfgNode({"SCALE": 1})
        settings = base_settings | {"TRAINER.NAME": name, "OUTPUT_DIR": name} | dict(overrides)
        cfg.merge_from_list([argument for pair in settings.items() for argument in pair])
        cfg.freeze()
        sys.modules["dassl.utils"].set_random_seed(max(cfg.SEED, 0))
        return sys.modules["dassl.engine"].build_trainer(cfg)

    return build


@pytest.fixture
def launch(dassl_directory, base_settings, monkeypatch):
    """A function that launches the fake CoOp's `train.py` in this process, and then undoes the launcher's patches."""
    monkeypatch.setattr("multiprocessing.set_start_method", lambda *arguments, **options: None)

    def run(*flags, settings=(), launcher_flags=()):
        arguments = [*launcher_flags, FAKE_COOP / "train.py", *flags, *to_cli_arguments(base_settings | dict(settings))]
        originals = [(owner, name, vars(owner).get(name)) for owner, name in PATCHED_ATTRIBUTES]
        try:
            with redirect_stdout(io.StringIO()):
                try:
                    return importlib.import_module("noisyprompt.dassl.launcher").main(list(map(str, arguments)))
                finally:
                    sys.stdout.flush()
        finally:
            unload_project()
            for owner, name, original in originals:
                if original is not None:
                    setattr(owner, name, original)
                elif name in vars(owner):
                    delattr(owner, name)

    return run
