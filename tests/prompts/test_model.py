"""`PromptModel` behaves as an `nn.Module`."""

import copy

import pytest
import torch
from torch import nn

from noisyprompt import UserError
from noisyprompt.prompts.coop import CoOp
from noisyprompt.prompts.maple import MaPLe
from noisyprompt.prompts.model import PromptModel
from noisyprompt.prompts.promptsrc import PromptSRC
from tests.support.towers import build_prompt_model

CLASS_NAMES = ["cat", "dog", "sea lion"]


@pytest.fixture
def build_model(weight_files):
    return lambda model_class: build_prompt_model(model_class, weight_files["vit"], CLASS_NAMES)


def test_state_dict_has_exactly_upstream_keys(build_model):
    assert list(build_model(PromptModel).state_dict()) == []
    assert list(build_model(CoOp).state_dict()) == ["ctx"]
    assert list(build_model(MaPLe).state_dict())[:3] == [
        "prompt_learner.ctx",
        "prompt_learner.compound_prompts_text.0",
        "prompt_learner.compound_prompts_text.1",
    ]
    model = build_model(PromptSRC)
    assert list(model.state_dict()) == [name for name, _ in model.named_parameters()]
    assert "text_encoder.transformer.resblocks.1.VPT_shallow" in model.state_dict()


@pytest.mark.parametrize("model_class", [CoOp, PromptSRC])
def test_deepcopy_shares_clip_and_copies_parameters(model_class, build_model):
    model = build_model(model_class)
    expected = model.encode_prompts(*model.get_text_prompts())
    clone = copy.deepcopy(model)
    assert clone.clip is model.clip
    assert torch.equal(clone.encode_prompts(*clone.get_text_prompts()), expected)
    clone.load_state_dict({key: torch.zeros_like(tensor) for key, tensor in clone.state_dict().items()})
    assert not any(prompt.any() for prompt in clone.get_text_prompts())
    assert torch.equal(model.encode_prompts(*model.get_text_prompts()), expected)


def test_scorer_uses_eval_mode_and_restores_each_submodule(build_model):
    class Dropping(CoOp):
        def forward(self, images, text):
            return super().forward(self.dropout(images), text)

    model, images = build_model(Dropping), torch.ones(2, 32)
    model.dropout, model.frozen = nn.Dropout(1.0), nn.Identity().eval()
    logits = model.create_scorer()(images.to(model.device)).logits
    assert logits.all()
    assert not logits.requires_grad
    assert (model.training, model.dropout.training, model.frozen.training) == (True, True, False)


def test_failed_load_changes_no_parameter(build_model, tmp_path):
    model = build_model(CoOp)
    model.bias = nn.Parameter(torch.zeros(3))
    with pytest.raises(UserError, match=r"bias has the shape \[4\]"):
        model.load_parameters({"ctx": torch.zeros_like(model.context), "bias": torch.zeros(4)}, tmp_path)
    assert model.context.all()


def test_assigning_buffers_names_register_buffer(build_model):
    with pytest.raises(UserError, match="register_buffer"):
        build_model(CoOp).buffers = {}
