from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt import UserError
from noisyprompt.training.samplers import sample_class_balanced_batches
from tests.support.runs import train_tiny_run

CLASS_SAMPLER = {"DATALOADER.TRAIN_X.SAMPLER": "RandomClassSampler", "DATALOADER.TRAIN_X.N_INS": 2}


@given(
    st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=80), st.integers(1, 3), st.integers(1, 4)
)
def test_classes_and_their_samples_are_drawn_equally_often(samples, instance_count, groups_per_batch):
    labels, keep = map(torch.tensor, zip(*samples, strict=True))
    batch_size = instance_count * groups_per_batch
    batches = sample_class_balanced_batches(labels, keep, batch_size, instance_count, torch.Generator().manual_seed(0))
    assert [len(batch) for batch in batches] == [batch_size] * max(int(keep.sum()) // batch_size, int(keep.any()))
    if not batches:
        return
    indices = torch.cat(batches)
    assert keep[indices].all()
    assert all(len(set(group)) == 1 for group in labels[indices].view(-1, instance_count).tolist())
    draw_counts = Counter(indices.tolist())
    counts_by_class = [
        [draw_counts[index] for index, sample in enumerate(samples) if sample == (label, True)]
        for label in set(labels[keep].tolist())
    ]
    assert all(max(counts) - min(counts) <= 1 for counts in counts_by_class)
    assert max(map(sum, counts_by_class)) - min(map(sum, counts_by_class)) <= instance_count


def test_trainer_uses_class_sampler(get_run_arguments, tmp_path):
    run = train_tiny_run(*get_run_arguments("CoOp", tmp_path), CLASS_SAMPLER | {"OPTIM.MAX_EPOCH": 1})
    assert [batch.labels.target.bincount().tolist() for batch in run.iterate_batches()] == [[2, 2, 2, 2]] * 5


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("NLPrompt", CLASS_SAMPLER, "forms its own batches"),
        ("CoOp", CLASS_SAMPLER | {"DATALOADER.TRAIN_X.N_INS": 3}, "must be a multiple"),
        ("CoOp", {"INPUT.STRONG_TRANSFORMS": ["cutout"]}, "K_TRANSFORMS to 2"),
        ("CoOp", {"INPUT.TRANSFORMS": ["cutout", "normalize"], "INPUT.VIEWS": 0}, "without augmentation"),
    ],
)
def test_setting_without_effect_is_rejected(name, settings, message, get_run_arguments, tmp_path):
    with pytest.raises(UserError, match=message):
        train_tiny_run(*get_run_arguments(name, tmp_path), settings)
