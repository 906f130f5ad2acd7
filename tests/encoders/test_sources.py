"""Locating a model on a fake Hugging Face, and loading it where symbolic links are not allowed."""

import errno
import json
import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError

from noisyprompt import UserError
from noisyprompt.encoders import sources
from noisyprompt.encoders.model_factory import build_library_model


@pytest.fixture
def repository_files(weight_files, tmp_path, monkeypatch):
    """The paths of a fake repository's files by name. Only transformers' `config.json` is cached."""
    (cached_path := tmp_path / "config.json").write_text(json.dumps({"architectures": ["CLIPModel"]}))
    files = {path.name: path for path in Path(weight_files["vit"]).parent.iterdir()}

    def download(repository, name):
        if name not in files:
            raise RemoteEntryNotFoundError("404", response=Mock(headers={}))
        return files[name]

    monkeypatch.setattr(sources, "hf_hub_download", download)
    monkeypatch.setattr(sources, "try_to_load_from_cache", lambda _, name: {"config.json": str(cached_path)}.get(name))
    return files


def test_hub_model_ignores_cached_config_of_transformers(repository_files):
    source = sources.locate_model("hf-hub:lab/clip")
    assert (source.kind, source.weights) == ("open_clip", repository_files["open_clip_model.safetensors"])
    repository_files.clear()
    with pytest.raises(UserError, match="neither an open_clip nor a timm model"):
        sources.locate_model("hf-hub:lab/clip")


def test_disk_error_is_not_blamed_on_network(repository_files, monkeypatch):
    monkeypatch.setattr(sources, "hf_hub_download", Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))))
    with pytest.raises(UserError, match=f"{os.strerror(errno.ENOSPC)}.*HF_HOME") as error:
        sources.locate_model("hf-hub:lab/clip")
    assert "network" not in str(error.value)


def test_open_clip_model_loads_without_symbolic_links(weight_files, stock_clips, monkeypatch):
    monkeypatch.setattr(Path, "symlink_to", Mock(side_effect=OSError("A required privilege is not held")))
    model = build_library_model(sources.locate_model(weight_files["vit"]))
    torch.testing.assert_close(model.module.state_dict(), stock_clips["vit"].state_dict())
