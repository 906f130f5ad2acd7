"""The encoder for instance-dependent label noise. Imports torch only once a noise type requests features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from noisyprompt._internal.errors import UserError
from noisyprompt.data.classes import Classes
from noisyprompt.data.samples import Samples

if TYPE_CHECKING:
    import numpy as np

    from noisyprompt.encoders.features import FeatureSource


@dataclass(frozen=True)
class NoiseEncoder:
    """A `FeatureExtractor`. It is independent of the run's backbone, so that every method gets the same labels."""

    name: str
    use_cuda: bool

    def _open_source(self) -> FeatureSource:
        from noisyprompt.encoders.backbone import open_encoder
        from noisyprompt.encoders.protocol import EncoderOptions

        return open_encoder(self.name, EncoderOptions("fp32", self.use_cuda))

    def compute_image_features(self, samples: Samples) -> np.ndarray:
        """Return the unit-norm features [sample, dim] of `samples`."""
        from noisyprompt.encoders.protocol import OUTPUT

        return self._open_source().get_image_features(samples)[OUTPUT].numpy()

    def compute_zero_shot_logits(self, samples: Samples, classes: Classes) -> np.ndarray:
        """Return the logits [sample, class] of `samples` against the template of `classes`."""
        from noisyprompt.encoders.class_text import encode_template
        from noisyprompt.encoders.protocol import OUTPUT, TextCapableEncoder

        source = self._open_source()
        if not isinstance(source.encoder, TextCapableEncoder):
            raise UserError(f"DATASET.NOISE_MODEL is {self.name}, which has no text tower. Choose a CLIP or SigLIP.")
        text_features = encode_template(source, classes).cpu()
        return (source.encoder.logit_scale * source.get_image_features(samples)[OUTPUT] @ text_features.T).numpy()
