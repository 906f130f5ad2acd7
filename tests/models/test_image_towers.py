"""The optimized ViT and ResNet against open_clip's."""

import open_clip
import pytest
import torch
import torch.nn.functional as F

from noisyprompt.encoders.backbone import _load_backbone
from noisyprompt.models import layers
from noisyprompt.models.text_tower import TextEncoder
from noisyprompt.models.tokens import tokenize_truncated
from noisyprompt.prompts.maple import MaPLe
from noisyprompt.prompts.promptsrc import PromptSRC
from tests.support.images import IMAGE_SIZE
from tests.support.models import load_clip_features
from tests.support.towers import FEW_CLASS_NAMES, MANY_CLASS_NAMES, assert_features_match, build_prompt_model


@pytest.fixture
def images():
    return torch.randn(3, 3, IMAGE_SIZE, IMAGE_SIZE, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def reset_backbone_cache():
    _load_backbone.cache_clear()
    yield
    _load_backbone.cache_clear()


@pytest.mark.parametrize("uses_onednn", [True, False])
@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_image_tower_matches_open_clip(
    stock_clips, weight_files, images, name, uses_onednn, reset_backbone_cache, monkeypatch
):
    if not uses_onednn:
        monkeypatch.setattr(layers, "_can_pack", lambda weight: False)
    tower, expected = load_clip_features(weight_files[name]).clip.image_tower, stock_clips[name].encode_image(images)
    assert_features_match(tower(images), expected)
    assert_features_match(tower(images, patches=True)[:, 0], expected)


def test_resnet_patches_are_attention_pool_outputs_of_all_queries(stock_clips, weight_files, images):
    pool, pool_inputs = stock_clips["resnet"].visual.attnpool, []
    with pool.register_forward_pre_hook(lambda _, inputs: pool_inputs.append(inputs[0])):
        stock_clips["resnet"].encode_image(images)
    patch_tokens = pool_inputs[0].flatten(2).mT
    tokens = torch.cat([patch_tokens.mean(1, keepdim=True), patch_tokens], 1) + pool.positional_embedding
    queries, keys, values = (
        projection(tokens).unflatten(-1, (pool.num_heads, -1)).transpose(1, 2)
        for projection in (pool.q_proj, pool.k_proj, pool.v_proj)
    )
    expected = pool.c_proj(((queries @ keys.mT / 8).softmax(-1) @ values).transpose(1, 2).flatten(2))
    assert_features_match(load_clip_features(weight_files["resnet"]).clip.image_tower(images, patches=True), expected)


@pytest.mark.parametrize("model_class", [MaPLe, PromptSRC])
def test_vit_matches_open_clip_with_deep_prompts(stock_clips, weight_files, images, model_class):
    model, visual = build_prompt_model(model_class, weight_files["vit"], FEW_CLASS_NAMES), stock_clips["vit"].visual
    prompts = [prompt.expand(len(images), -1, -1) for prompt in model.get_vision_prompts()]
    tokens = torch.cat([visual.class_embedding.expand(len(images), 1, -1), visual.conv1(images).flatten(2).mT], 1)
    image_token_count = tokens.shape[1]
    tokens = visual.ln_pre(torch.cat([tokens + visual.positional_embedding, prompts[0]], 1))
    for index, block in enumerate(visual.transformer.resblocks):
        if 0 < index < len(prompts):
            tokens = torch.cat([tokens[:, :image_token_count], prompts[index]], 1)
        tokens = block(tokens)
    learned = [tensor for name, tensor in model.named_parameters() if model_class is MaPLe or name.startswith("image")]
    assert_features_match(model.encode_images(images), visual.ln_post(tokens[:, 0]) @ visual.proj, learned)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "amp"])
@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_both_towers_are_close_to_open_clip_in_every_precision(stock_clips, weight_files, images, name, precision):
    clip, reference = load_clip_features(weight_files[name], precision, use_cuda=True).clip, stock_clips[name]
    text_features = TextEncoder(clip.text_tower, [tokenize_truncated(text) for text in MANY_CLASS_NAMES])()[0].cpu()
    assert F.cosine_similarity(text_features, reference.encode_text(open_clip.tokenize(MANY_CLASS_NAMES))).min() > 0.999
    image_features = clip.image_tower(images.to(clip.device)).cpu()
    assert F.cosine_similarity(image_features, reference.encode_image(images)).min() > 0.999
