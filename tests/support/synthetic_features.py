"""Gaussian clusters as the features of two encoders, for testing KernelEM without images."""

import numpy as np
import torch
import torch.nn.functional as F

from noisyprompt.data.annotations import Annotation, Annotations
from noisyprompt.kernel_em.ensemble import compute_text_scores
from noisyprompt.kernel_em.fit import fit_kernel_em

FEATURE_DIM = 64


class FeatureSampler:
    """Draws features [encoder, sample, dim]. Each encoder has its own class centers and independent noise."""

    def __init__(self, seed, class_count=40, noise_scale=0.6):
        self.generator, self.noise_scale = np.random.default_rng(seed), noise_scale
        self.centers = self.generator.normal(size=(2, class_count, FEATURE_DIM))

    def draw(self, true_labels, noise_scale=None):
        noise = self.generator.normal(size=(2, len(true_labels), FEATURE_DIM))
        return self.centers[:, true_labels] + (noise_scale or self.noise_scale) * noise

    def draw_burst(self, true_label, frame_count):
        """Draw nearly identical samples, like consecutive video frames."""
        return self.draw([true_label]) + 0.1 * self.generator.normal(size=(2, frame_count, FEATURE_DIM))


def normalize_features(features):
    return [F.normalize(torch.tensor(part, dtype=torch.float32), dim=-1) for part in features]


def fit_features(features, labels, text_features=None):
    """Each of `labels` is a class index or a list of annotations. `text_features` belong to the first encoder."""
    annotations = [label if isinstance(label, list) else [Annotation(int(label))] for label in labels]
    class_count = 1 + max(annotation.label for sample in annotations for annotation in sample)
    outputs, text_scores = normalize_features(features), []
    if text_features is not None:
        text_scores = [compute_text_scores(outputs[0], normalize_features([text_features])[0][None])]
    return fit_kernel_em(outputs, Annotations.from_samples(annotations, class_count), text_scores)
