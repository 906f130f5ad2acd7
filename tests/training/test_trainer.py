"""The contract that every trainer fulfills."""

import dataclasses
import random
import shutil

import numpy as np
import pytest
import torch

import noisyprompt
from noisyprompt._internal.cache_directory import list_cache_files
from noisyprompt.config.methods import METHODS
from noisyprompt.models.text_tower import TextEncoder
from noisyprompt.models.tokens import tokenize_truncated
from noisyprompt.prompts.model import encode_text
from noisyprompt.training import images
from noisyprompt.training.trainer import Trainer
from tests.support.dispatch import HOST_SYNC_OPERATIONS, OperationRecorder
from tests.support.files import read_result
from tests.support.images import make_noisy_image
from tests.support.runs import create_tiny_run, have_equal_parameters, train_tiny_run

PROMPT_TRAINERS = [name for name, method in METHODS.items() if method.learns_prompts]


@torch.no_grad()
def compute_tower_outputs(model):
    """Return each tower's output on fixed inputs, which reflects the weights in whatever form it stores them."""
    clip = model.clip
    sequences = [tokenize_truncated("a photo of a cat"), tokenize_truncated("one two three four five six")]
    pixels = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)).to(clip.device)
    image_towers = [clip.image_tower, *([clip.training_image_tower] if clip.is_vit else [])]
    text_outputs = [TextEncoder(tower, sequences)() for tower in (clip.text_tower, clip.fp32_text_tower)]
    return [*(tower(pixels) for tower in image_towers), *text_outputs]


def test_tower_outputs_detect_changed_weights(get_run_arguments, tmp_path, monkeypatch):
    model = create_tiny_run(*get_run_arguments("CoOp", tmp_path)).model
    initial_outputs, layer = compute_tower_outputs(model), model.clip.text_tower.blocks[1].mlp_in
    monkeypatch.setattr(layer, "bias", layer.bias + 0.05)
    assert not all(map(torch.equal, compute_tower_outputs(model), initial_outputs, strict=True))


@pytest.mark.parametrize("name", PROMPT_TRAINERS)
def test_train_changes_only_prompts(name, get_run_arguments, tmp_path):
    trainer = create_tiny_run(*get_run_arguments(name, tmp_path))
    model = trainer.model
    initial_outputs = compute_tower_outputs(model)
    initial_parameters = {key: tensor.detach().clone() for key, tensor in model.named_parameters()}
    trainer.train()
    for key, tensor in model.named_parameters():
        assert tensor.dtype == torch.float32
        assert not torch.equal(tensor, initial_parameters[key])
    assert all(map(torch.equal, compute_tower_outputs(model), initial_outputs, strict=True))


@pytest.mark.parametrize("name", [name for name in PROMPT_TRAINERS if name != "NAMVP"])
def test_step_has_no_host_synchronization(name, get_reference_run):
    """A CUDA graph could not capture it. NA-MVP reads a value on a CPU only, to stop Sinkhorn early."""
    trainer = get_reference_run(name)
    batch = next(trainer.iterate_batches())
    with OperationRecorder() as recorder:
        loss, _ = trainer.compute_loss(batch, encode_text([trainer.model])[0])
        torch.autograd.grad(loss, list(trainer.model.parameters()))
    assert "bmm" in recorder.names
    assert not recorder.names & HOST_SYNC_OPERATIONS


@pytest.mark.parametrize("name", METHODS)
def test_train_is_deterministic_and_ignores_true_labels(name, get_run_arguments, get_reference_run, tmp_path):
    run, reference = create_tiny_run(*get_run_arguments(name, tmp_path)), get_reference_run(name)
    shuffled_labels = tuple(random.Random(0).sample(run.task.true_labels, len(run.task.true_labels)))
    dataset = dataclasses.replace(run.dataset, train=dataclasses.replace(run.dataset.train, labels=shuffled_labels))
    run.task = dataclasses.replace(run.task, true_labels=shuffled_labels, dataset=dataset)
    torch.manual_seed(123)
    run.train()
    assert have_equal_parameters(run, reference)
    assert torch.equal(run.verdict.score, reference.verdict.score)
    assert run.result["detection"] != reference.result["detection"]


@pytest.mark.parametrize("name", METHODS)
def test_load_reproduces_probabilities_and_accuracy(name, get_reference_run):
    run = get_reference_run(name)
    test_split = run.task.dataset.test
    expected = run.predictor().predict(run.dataset.get_samples(test_split.paths)).probabilities
    classifier = noisyprompt.load(run.output_dir)
    np.testing.assert_array_equal(classifier.predict_proba(test_split.paths), expected.cpu())
    is_correct = np.equal(classifier.predict(test_split.paths), [classifier.classes[i] for i in test_split.labels])
    assert 100 * is_correct.mean() == pytest.approx(read_result(run.output_dir)["accuracy"])


@pytest.mark.parametrize("name", ["KernelEM", "NAMVP", "MaPLe"])
def test_predict_single_image_matches_batch_and_bypasses_cache(name, get_reference_run, tmp_path):
    run = get_reference_run(name)
    classifier, path = noisyprompt.load(run.output_dir), tmp_path / "new.png"
    make_noisy_image((200, 60, 60), random.Random(name)).save(path)
    cache_file_count = len(list_cache_files())
    probabilities = classifier.predict_proba(path)
    assert len(list_cache_files()) == cache_file_count
    batch_probabilities = classifier.predict_proba([path, *run.task.dataset.test.paths])
    np.testing.assert_allclose(probabilities, batch_probabilities[:1], atol=1e-2)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("CoOp", "SEED", 0),
        ("CoOp", "INPUT.VIEWS", "fresh"),
        ("CoOp", "INPUT.VIEWS", 3),
        ("CoOp", "INPUT.TRANSFORMS", ["normalize", "random_flip"]),
        *(("CoOp", "OPTIM.NAME", name) for name in ("adam", "amsgrad", "adamw", "radam", "rmsprop")),
        ("PoND", "TRAINER.POND.LOSS", "ce"),
        ("PoND", "TRAINER.POND.EXPERT", "random"),
        ("PoND", "TRAINER.POND.EXPERT", "lowest_loss"),
        ("PoND", "TRAINER.POND.PROMPTS", ["human"]),
        *(("NAMVP", "TRAINER.NAMVP.ALIGN", kind) for kind in ("ot", "kl", "global")),
        ("NAMVP", "TRAINER.NAMVP.NEGATIVES", "explicit"),
        ("NAMVP", "TRAINER.NAMVP.RELABEL", "none"),
        ("NAMVP", "TRAINER.NAMVP.RELABEL_COST", "log_cosine"),
        ("NAMVP", "TRAINER.NAMVP.KEEP_ITBP", True),
    ],
)
def test_setting_changes_learned_parameters(name, key, value, get_run_arguments, get_reference_run, tmp_path):
    run = train_tiny_run(*get_run_arguments(name, tmp_path), {key: value})
    assert not have_equal_parameters(run, get_reference_run(name))


def test_namvp_freezes_noise_aware_prompts_after_warmup(get_run_arguments, get_reference_run, tmp_path):
    warmup_run = train_tiny_run(*get_run_arguments("NAMVP", tmp_path), {"OPTIM.MAX_EPOCH": 1})
    expected = get_reference_run("NAMVP").model.state_dict()["ctx_noise_aware"]
    assert torch.equal(warmup_run.model.state_dict()["ctx_noise_aware"], expected)


def test_streamed_patches_match_resident_patches(get_run_arguments, tmp_path, monkeypatch):
    resident_run = train_tiny_run(*get_run_arguments("NAMVP", tmp_path / "resident"), {"INPUT.VIEWS": 2})
    assert resident_run.train_images.resident_features is not None
    monkeypatch.setattr(images, "MAX_RESIDENT_BYTES", {"cpu": 0, "cuda": 0})
    streamed_run = train_tiny_run(*get_run_arguments("NAMVP", tmp_path / "streamed"), {"INPUT.VIEWS": 2})
    assert streamed_run.train_images.resident_features is None
    assert have_equal_parameters(streamed_run, resident_run)


def test_promptsrc_ends_with_gaussian_weighted_mean_of_epochs(get_run_arguments, tmp_path):
    contexts = []

    class RecordingTrainer(Trainer):
        def after_epoch(self):
            contexts.append(self.model.context.detach().clone())
            super().after_epoch()

    trainer = train_tiny_run(*get_run_arguments("PromptSRC", tmp_path), run_class=RecordingTrainer)
    weights = np.exp([-0.5, 0, -0.5]) / np.exp([-0.5, 0, -0.5]).sum()
    expected = sum(weight * context for weight, context in zip(weights, contexts, strict=True))
    torch.testing.assert_close(trainer.model.context.detach(), expected)


def test_epoch_without_selected_samples_takes_no_step(get_run_arguments, tmp_path):
    settings = {"TRAINER.POND.CLEAN_THRESHOLD": 1, "TRAINER.POND.RELABEL": False}
    result = train_tiny_run(*get_run_arguments("PoND", tmp_path), settings).result
    assert (result["steps"], result["epochs"][0]["dropped"]) == (0, 40)


def test_epoch_smaller_than_batch_takes_one_step(get_run_arguments, tmp_path):
    result = train_tiny_run(*get_run_arguments("PoND", tmp_path), {"DATALOADER.TRAIN_X.BATCH_SIZE": 64}).result
    assert result["steps"] == len(result["epochs"]) == 3


def test_nlprompt_trains_on_partial_batches(get_reference_run):
    result = get_reference_run("NLPrompt").result
    partition_sizes = [size for epoch in result["epochs"] for size in (epoch["suspects"], 40 - epoch["suspects"])]
    assert result["steps"] == np.ceil(np.divide(partition_sizes, 8)).sum()


@pytest.mark.parametrize("name", ["PoND", "NAMVP", "NLPrompt", "KernelEM"])
def test_opaque_class_names_flag_no_clean_label(name, color_dataset, weight_files, tmp_path):
    class_codes = ["0", "1", "type_b", "class 7"]
    for directory, code in zip(sorted((color_dataset / "train").iterdir()), class_codes, strict=True):
        shutil.copytree(directory, tmp_path / "data" / code)
    run = train_tiny_run(name, tmp_path / "data", weight_files["vit"], tmp_path / "run", {"DATASET.NOISE_RATE": 0})
    assert run.result["detection"]["flagged"] == 0
    assert all(epoch["kept"] == 40 for epoch in run.result["epochs"])
    assert run.result["accuracy"] is None
