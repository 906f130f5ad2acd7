"""The migrations from format 1. `tests/compatibility/` loads whole runs of that format."""

from pathlib import Path

import pytest
import torch

from noisyprompt import UserError
from noisyprompt.runs.migrations import migrate_backbone_name, migrate_kernel_em_tensors, migrate_resume_state


def test_migrate_backbone_name_prefixes_format_1_paths_only():
    assert migrate_backbone_name("/weights.pt", 1) == "openai:/weights.pt"
    assert migrate_backbone_name("/weights.pt", 2) == "/weights.pt"
    assert migrate_backbone_name("RN50", 1) == "RN50"


def test_migrate_resume_state_adds_missing_denoiser_state():
    assert migrate_resume_state({"buffers": {}})["denoiser"] == {}
    assert migrate_resume_state({"buffers": {}, "denoiser": {"streak": 3}})["denoiser"] == {"streak": 3}


def test_migrate_kernel_em_tensors_names_missing_tensor():
    with pytest.raises(UserError, match=r"model\.pt lacks mean"):
        migrate_kernel_em_tensors({"landmarks": torch.zeros(1)}, Path("model.pt"))
