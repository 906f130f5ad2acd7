from dataclasses import dataclass

import torch.nn.functional as F

from noisyprompt.plugins import add_method, add_noise_type, read_options


@dataclass(frozen=True)
class SCEOptions:
    reverse_weight: float = 1.0  # The key TRAINER.SCE.REVERSE_WEIGHT.

    def __post_init__(self):
        if self.reverse_weight < 0:
            raise ValueError("REVERSE_WEIGHT must be at least 0.")


def symmetric_cross_entropy(options, scores, labels):
    losses = F.cross_entropy(scores.logits, labels.target, reduction="none")
    reverse = 1 - (-losses).exp()
    return (losses + read_options(SCEOptions, options).reverse_weight * reverse).mean()


def neighbour(request):
    labels, generator = list(request.labels), request.generator
    for row in generator.sample(range(len(labels)), round(request.rate * len(labels))):
        labels[row] = (labels[row] + generator.choice([-1, 1])) % request.class_count
    return labels


add_method("SCE", like="CoOp", loss=symmetric_cross_entropy, options=SCEOptions)
add_noise_type("neighbour", neighbour)
