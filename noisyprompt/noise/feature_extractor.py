"""The interface of the model behind the noise types that depend on image content."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

    from noisyprompt.data.classes import Classes
    from noisyprompt.data.samples import Samples


class FeatureExtractor(Protocol):
    """The model that `DATASET.NOISE_MODEL` names."""

    def compute_image_features(self, samples: Samples) -> np.ndarray:
        """Return the L2-normalized features [image, dim] of `samples`."""

    def compute_zero_shot_logits(self, samples: Samples, classes: Classes) -> np.ndarray:
        """Return the logits [image, class] of `samples` against the prompts of `classes`."""
