"""The noise types that depend only on the labels."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisyprompt import UserError
from noisyprompt.noise.synthetic import add_label_noise

# The output of release 0.2.0.
PINNED_LABELS = {
    "sym": "212202033103112203200213",
    "sym_global": "032312220021023201010113",
    "asym": "312331130113012331230113",
    "pairflip": "022312200220023001300133",
}
CLASS_SIZES = st.lists(st.integers(10, 30), min_size=2, max_size=9)


def draw_flips(class_sizes, noise_type, rate, seed=0):
    """Return the pair (true label, given label) of each label that the noise changes."""
    labels = [label for label, size in enumerate(class_sizes) for _ in range(size)]
    noisy_labels = add_label_noise(labels, len(class_sizes), noise_type=noise_type, rate=rate, seed=seed)
    assert set(noisy_labels) <= set(range(len(class_sizes)))
    return [(true, given) for true, given in zip(labels, noisy_labels, strict=True) if true != given]


@pytest.mark.parametrize("noise_type", PINNED_LABELS)
def test_add_label_noise_matches_pinned_labels(noise_type):
    labels = add_label_noise([0, 1, 2, 3] * 6, 4, noise_type=noise_type, rate=0.5, seed=1)
    assert "".join(map(str, labels)) == PINNED_LABELS[noise_type]


@given(CLASS_SIZES, st.sampled_from(list(PINNED_LABELS)), st.integers(0, 100), st.integers(0, 9))
def test_add_label_noise_follows_documented_rule(class_sizes, noise_type, percent, seed):
    class_count, rate = len(class_sizes), percent / 100
    flips = draw_flips(class_sizes, noise_type, rate, seed)
    flip_counts = Counter(true for true, _ in flips)
    if noise_type in ("sym_global", "pairflip"):
        assert len(flips) == percent * sum(class_sizes) // 100
        assert noise_type == "sym_global" or all(label == (true + 1) % class_count for true, label in flips)
    else:
        affected_classes = range(class_count) if noise_type == "sym" else flip_counts
        assert all(flip_counts[true] == round(rate * class_sizes[true]) for true in affected_classes)
    if noise_type == "asym":
        targets = {label for _, label in flips}
        assert len(set(flips)) == len(targets) == len(flip_counts) <= class_count // 2
        assert not targets & flip_counts.keys()
        assert min(class_sizes) * rate < 1 or len(flip_counts) == class_count // 2


@given(CLASS_SIZES, st.integers(0, 14), st.integers(0, 9))
def test_asym_global_distributes_overall_rate_over_class_pairs_of_asym(class_sizes, percent, seed):
    flips = draw_flips(class_sizes, "asym_global", percent / 100, seed)
    pairs = set(draw_flips(class_sizes, "asym", 1, seed))
    assert set(flips) <= pairs
    class_rate = percent / 100 * sum(class_sizes) / sum(class_sizes[true] for true, _ in pairs)
    assert all(abs(flips.count(pair) - class_rate * class_sizes[pair[0]]) <= 0.5 + 1e-9 for pair in pairs)


def test_asym_global_equals_asym_at_twice_the_rate():
    flips = draw_flips([16] * 10, "asym_global", 0.3)
    assert list(Counter(flips).values()) == [10] * 5
    assert flips == draw_flips([16] * 10, "asym", 0.6)


def test_asym_global_rejects_unreachable_rate():
    assert len(draw_flips([16] * 47, "asym_global", 0.5)) == 23 * 16
    with pytest.raises(UserError, match="Use the noise type sym_global"):
        draw_flips([1] * 10, "asym_global", 0.3)
    with pytest.raises(UserError, match=r"hold 50% of the labels, so it cannot reach 0\.6"):
        draw_flips([16] * 10, "asym_global", 0.6)


@pytest.mark.parametrize("noise_type", ["sym", "asym"])
@pytest.mark.parametrize(("shots", "rate"), [(1, 0.25), (2, 0.25), (1, 0.75), (2, 0.75), (1, 0.5), (4, 0.125)])
def test_add_label_noise_rejects_rate_with_large_rounding_error(noise_type, shots, rate):
    with pytest.raises(UserError, match="Use the noise type sym_global"):
        draw_flips([shots] * 40, noise_type, rate)
    assert len(draw_flips([shots] * 40, "sym_global", rate)) == shots * 40 * rate


def test_add_label_noise_rate_tolerance_boundaries():
    assert len(draw_flips([4] * 10, "sym", 0.3)) == 10  # Exactly 5 points under the rate.
    assert draw_flips([0, 0], "sym", 0.3) == []
    with pytest.raises(UserError, match=r"0 of 3 labels wrong.*Use more images"):
        draw_flips([1] * 3, "sym_global", 0.25)
