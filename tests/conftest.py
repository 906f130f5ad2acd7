import functools
import http.server
import importlib
import os
import random
import sys
import threading
from pathlib import Path

import hypothesis
import pytest

from noisyprompt.cli import main
from tests.support.images import write_class_directories

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _isolated_directories(tmp_path_factory):
    os.environ["NOISYPROMPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["DATA"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def stock_clips():
    """Tiny random open_clip models, by name. No bias or scale keeps its initial value, which could hide a bug."""
    # Imported here, so that tests without a model start quickly.
    import open_clip
    import torch

    from tests.support.models import TEXT_CONFIG, VISION_CONFIGS

    torch.manual_seed(0)
    models = {
        name: open_clip.CLIP(32, vision_config, TEXT_CONFIG, quick_gelu=True).eval()
        for name, vision_config in VISION_CONFIGS.items()
    }
    for model in models.values():
        model.requires_grad_(False)
        model.logit_scale.fill_(3.0)
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1:
                tensor.uniform_(0.7, 1.3) if name.endswith(("weight", "running_var")) else tensor.normal_(0, 0.05)
    return models


@pytest.fixture(scope="session")
def weight_files(stock_clips, tmp_path_factory):
    """The path of each tiny model's weights, by name. Its config is in the same directory."""
    from tests.support.models import TEXT_CONFIG, VISION_CONFIGS, save_open_clip

    architectures = {
        name: {"embed_dim": 32, "quick_gelu": True, "vision_cfg": vision_config, "text_cfg": TEXT_CONFIG}
        for name, vision_config in VISION_CONFIGS.items()
    }
    return {
        name: str(save_open_clip(model, architectures[name], tmp_path_factory.mktemp(name)))
        for name, model in stock_clips.items()
    }


@pytest.fixture(scope="session")
def color_dataset(tmp_path_factory) -> Path:
    """A directory with `train/` and `test/` splits of four classes that even a random CLIP separates."""
    directory = tmp_path_factory.mktemp("colors")
    generator = random.Random(0)
    write_class_directories(directory / "train", 10, generator)
    write_class_directories(directory / "test", 5, generator)
    return directory


@pytest.fixture
def run_cli(capsys):
    """A function that runs a command in this process. It returns standard output, or with `fails` standard error."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        assert bool(status) == fails, stderr or stdout
        return stderr if fails else stdout

    return run


@pytest.fixture
def serve_file(tmp_path, monkeypatch):
    """A function that serves `content` as `name` from a loopback server, and returns its URL."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (directory := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def serve(name, content):
            (directory / name).write_bytes(content)
            return f"http://127.0.0.1:{server.server_port}/{name}"

        yield serve
        server.shutdown()


@pytest.fixture
def reset_plugins(tmp_path, monkeypatch):
    """Change to `tmp_path`, and return a function that unloads the plugins loaded since, as a new process would."""
    from noisyprompt.config.keys import KEYS, OPTION_NODES
    from noisyprompt.config.methods import METHODS
    from noisyprompt.noise.synthetic import NOISE_TYPES
    from noisyprompt.plugins import loading

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    snapshots = [(registry, dict(registry)) for registry in (KEYS, OPTION_NODES, METHODS, NOISE_TYPES)]

    def reset():
        for registry, snapshot in snapshots:
            registry.clear()
            registry.update(snapshot)
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]
        loading.LOADED_PLUGINS.clear()
        loading._load_installed_plugins.cache_clear()
        importlib.invalidate_caches()

    yield reset
    reset()
