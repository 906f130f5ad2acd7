import pytest
import torch

from noisyprompt.denoise.verdict import DenoiserContext
from tests.compatibility.inputs import write_inputs


@pytest.fixture(scope="session")
def input_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    write_inputs(root)
    return root


@pytest.fixture(autouse=True)
def stored_class_prior(monkeypatch, request):
    """The prior that the pinned transport methods had, so that their curves do not depend on KernelEM's estimate."""
    prior = [0.2499968707561493, 0.2500625252723694, 0.24859948456287384, 0.2513411045074463]
    if "NAMVP" in request.node.name:
        prior = [0.25, 0.225, 0.3, 0.225]
    monkeypatch.setattr(DenoiserContext, "class_shares", lambda _: torch.tensor(prior))
