"""The packed text tower against open_clip's, with each prompt model's layout."""

import open_clip
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt._internal.errors import UserError
from noisyprompt.models import text_tower
from noisyprompt.models.packing import PackedSequences
from noisyprompt.models.text_tower import TextEncoder
from noisyprompt.models.tokens import END_ID, START_ID, make_placeholder_ids
from noisyprompt.prompts.coop import CoOp
from noisyprompt.prompts.maple import MaPLe
from noisyprompt.prompts.namvp import NAMVPPrompts
from noisyprompt.prompts.promptsrc import PromptSRC
from tests.support.models import load_clip_features
from tests.support.towers import FEW_CLASS_NAMES, MANY_CLASS_NAMES, assert_features_match, build_prompt_model

LAYOUTS = {"end": "x x x x x {}.", "middle": "x x {} x x x.", "front": "{} x x x x x."}


def encode_with_open_clip(clip, texts, vectors, deep_prompts=()):
    """Run `clip.encode_text` on all 77 tokens, with `vectors` as the embeddings of the placeholders `x`, in order."""
    token_ids = open_clip.tokenize(texts)
    is_placeholder = token_ids == open_clip.tokenize(["x"])[0, 1]
    hooks = [
        clip.token_embedding.register_forward_hook(
            lambda _, __, embeddings: embeddings.masked_scatter(is_placeholder[..., None], vectors)
        )
    ]
    for block, prompt in zip(clip.transformer.resblocks[1:], deep_prompts, strict=False):

        def overwrite_tokens(_, inputs, prompt=prompt):
            tokens = inputs[0]
            parts = [tokens[:, :1], prompt.expand(len(tokens), -1, -1), tokens[:, 1 + len(prompt) :]]
            return torch.cat(parts, 1), *inputs[1:]

        hooks.append(block.register_forward_pre_hook(overwrite_tokens))
    try:
        return clip.encode_text(token_ids)
    finally:
        for hook in hooks:
            hook.remove()


def encode_prompts(model):
    return model.training_text_encoder(*model.get_text_prompts())


@pytest.mark.parametrize("class_names", [FEW_CLASS_NAMES, MANY_CLASS_NAMES], ids=["few", "many"])
@pytest.mark.parametrize("is_class_specific", [False, True])
@pytest.mark.parametrize("position", LAYOUTS)
def test_text_encoder_matches_open_clip_for_coop(stock_clips, weight_files, position, is_class_specific, class_names):
    settings = {
        "TRAINER.COOP.N_CTX": 5,
        "TRAINER.COOP.CSC": is_class_specific,
        "TRAINER.COOP.CLASS_TOKEN_POSITION": position,
    }
    model = build_prompt_model(CoOp, weight_files["vit"], class_names, settings)
    texts = [LAYOUTS[position].format(name) for name in model.classes.prompt_names]
    expected = encode_with_open_clip(stock_clips["vit"], texts, model.context.expand(len(class_names), 5, -1))
    assert_features_match(encode_prompts(model)[0], expected, [model.context])


def test_text_encoder_matches_initial_phrase(stock_clips, weight_files):
    settings = {"TRAINER.COOP.CTX_INIT": "a_photo of a", "TRAINER.COOP.CSC": True}
    model = build_prompt_model(CoOp, weight_files["vit"], FEW_CLASS_NAMES, settings)
    assert model.context.shape == (4, 128)
    texts = [f"a photo of a {name}." for name in model.classes.prompt_names]
    assert_features_match(encode_prompts(model)[0], stock_clips["vit"].encode_text(open_clip.tokenize(texts)))


@pytest.mark.parametrize("uses_checkpointing", [False, True])
@pytest.mark.parametrize(("model_class", "layout"), [(MaPLe, "x x of a {}."), (PromptSRC, "x x x x {}.")])
def test_text_encoder_matches_open_clip_for_deep_prompts(
    stock_clips, weight_files, model_class, layout, uses_checkpointing, monkeypatch
):
    if uses_checkpointing:
        monkeypatch.setitem(text_tower.MAX_STORED_ACTIVATIONS, "cpu", 0)
    model = build_prompt_model(model_class, weight_files["vit"], MANY_CLASS_NAMES)
    texts = [layout.format(name) for name in model.classes.prompt_names]
    vectors = model.context.expand(len(texts), -1, -1)
    expected = encode_with_open_clip(stock_clips["vit"], texts, vectors, model.deep_text_prompts)
    assert_features_match(encode_prompts(model)[0], expected, [model.context, *model.deep_text_prompts])


@pytest.mark.parametrize("is_memory_limited", [False, True], ids=["one chunk", "chunked and partly checkpointed"])
def test_text_encoder_matches_open_clip_for_namvp(stock_clips, weight_files, is_memory_limited, monkeypatch):
    if is_memory_limited:
        monkeypatch.setitem(text_tower.MAX_STORED_ACTIVATIONS, "cpu", 100_000)
        monkeypatch.setitem(text_tower.MAX_TOKENS_PER_CHUNK, "cpu", 400)
    model = build_prompt_model(NAMVPPrompts, weight_files["vit"], MANY_CLASS_NAMES, {"TRAINER.NAMVP.N_CTX": 5})
    texts = [LAYOUTS["end"].format(name) for name in model.classes.prompt_names]
    view_vectors = [view.expand(len(texts), -1, -1) for view in torch.cat(model.contexts)]
    expected = torch.stack([encode_with_open_clip(stock_clips["vit"], texts, vectors) for vectors in view_vectors])
    # NA-MVP scales each view's gradient to that of a single prompt.
    expected.register_hook(lambda gradient: gradient * model.options.n_views)
    assert_features_match(encode_prompts(model), expected, model.contexts)


@given(st.integers(0, 30), st.lists(st.lists(st.integers(0, 2), max_size=40), min_size=1, max_size=30))
def test_text_encoder_matches_open_clip_for_any_sequences(stock_clips, weight_files, prefix_length, suffixes):
    vectors = (torch.randn(3, 128, generator=torch.Generator().manual_seed(0)) / 50).requires_grad_()
    prompts, placeholder_ids = [[0] * prefix_length + suffix + [1] for suffix in suffixes], make_placeholder_ids(0, 3)
    sequences = [(START_ID, *(placeholder_ids[index] for index in prompt), END_ID) for prompt in prompts]
    encoder = TextEncoder(load_clip_features(weight_files["vit"]).clip.text_tower, sequences)
    texts, indices = ["x " * len(prompt) for prompt in prompts], [index for prompt in prompts for index in prompt]
    expected = encode_with_open_clip(stock_clips["vit"], texts, vectors[indices])
    assert_features_match(encoder(vectors[None])[0], expected, [vectors])


def test_packed_sequences_grow_linearly_with_class_count():
    def count_mask_elements(class_count):
        sequences = [(0, *range(1, 17), 100 + index, 1, 2) for index in range(class_count)]
        packed = PackedSequences(sequences, torch.device("cpu"))
        assert 17 + 3 * class_count <= len(packed) < 1.02 * (17 + 3 * class_count)
        return packed.attention_pattern.mask.numel()

    assert count_mask_elements(2000) < 10.5 * count_mask_elements(200)


def test_prompt_longer_than_context_is_rejected(weight_files):
    with pytest.raises(UserError, match=r"takes 87 tokens.*shorter name"):
        build_prompt_model(CoOp, weight_files["vit"], ("cat", "dog " * 80))
