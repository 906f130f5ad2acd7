"""Label noise that depends on image content."""

import numpy as np

from noisyprompt.noise.synthetic import NoiseRequest, compute_wrong_count


def draw_instance_noise(request: NoiseRequest) -> list[int]:
    """Return `request.labels` with noise: atypical images flip more often, to the classes that they resemble."""
    wrong_count = compute_wrong_count("instance", request.rate, len(request.labels))
    labels = np.array(request.labels)
    generator = np.random.default_rng(request.generator.getrandbits(64))
    # At an inverse temperature of 2, the nearest class receives most of an image's flips, but not all.
    logits = 2 * _compute_centroid_similarities(request.image_features(), labels, request.class_count).astype(float)
    log_probabilities = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    log_probabilities[np.arange(len(labels)), labels] = -np.inf
    # Gumbel top-k: the largest perturbed log weights are a weighted sample without replacement.
    flip_scores = np.logaddexp.reduce(log_probabilities, 1) + generator.gumbel(size=len(labels))
    flipped = np.argsort(-flip_scores, kind="stable")[:wrong_count]
    labels[flipped] = (log_probabilities + generator.gumbel(size=logits.shape))[flipped].argmax(1)
    return labels.tolist()


def draw_zero_shot_noise(request: NoiseRequest) -> list[int]:
    """Return `request.labels` with a fraction set to the model's top wrong class. Rate 1 gives all its predictions."""
    logits, labels = request.zero_shot_logits().copy(), np.array(request.labels)
    if request.rate == 1:
        return logits.argmax(1).tolist()
    wrong_count = compute_wrong_count("zero_shot", request.rate, len(request.labels))
    indices = np.arange(len(labels))
    true_logits = logits[indices, labels].copy()
    logits[indices, labels] = -np.inf
    margins = true_logits - logits.max(1)
    # The misclassified images in random order, then the others by ascending margin.
    sort_keys = np.where(margins < 0, [-request.generator.random() - 1 for _ in indices], margins)
    flipped = np.argsort(sort_keys, kind="stable")[:wrong_count]
    labels[flipped] = logits[flipped].argmax(1)
    return labels.tolist()


def _compute_centroid_similarities(features: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the cosines [image, class] of `features` with leave-one-out class centroids, in standard deviations."""
    features = _normalize_rows(features - features.mean(0))
    class_sums = np.zeros((class_count, features.shape[1]), features.dtype)
    np.add.at(class_sums, labels, features)
    cosines = features @ _normalize_rows(class_sums).T
    cosines[np.arange(len(labels)), labels] = (features * _normalize_rows(class_sums[labels] - features)).sum(1)
    return cosines / max(cosines.std(), 1e-12)


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(min=1e-12)
