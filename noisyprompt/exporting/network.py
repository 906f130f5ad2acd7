"""A predictor as one traceable module, from preprocessed images to predictions."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from noisyprompt._internal.errors import UserError
from noisyprompt.encoders.features import FeatureSource
from noisyprompt.encoders.protocol import OUTPUT
from noisyprompt.exporting.inputs import get_preprocessing
from noisyprompt.training.predictors import KernelEMPredictor, Predictor, PromptPredictor, ZeroShotPredictor

# Maps the images for each encoder to the outputs by name.
type ClassifyFunction = Callable[[Sequence[Tensor]], dict[str, Tensor]]


class ExportNetwork(nn.Module):
    """Calls `classify` with the images for each of `sources`. Encoders with equal preprocessing share an input."""

    # What an error message blames if the network cannot be converted, and what it recommends.
    subject = "this backbone"
    hint = "Train with another backbone, or use `noisyprompt predict`."

    def __init__(self, sources: Sequence[FeatureSource], classify: ClassifyFunction) -> None:
        super().__init__()
        encoder_inputs = [get_preprocessing(source.encoder, squash=source.squash) for source in sources]
        self.inputs = list(dict.fromkeys(encoder_inputs))
        self.input_indices = [self.inputs.index(preprocessing) for preprocessing in encoder_inputs]
        self.classify = classify

    def forward(self, images: list[Tensor]) -> dict[str, Tensor]:
        """Return the outputs by name. `images` has a uint8 tensor [batch, height, width, 3] for each of `inputs`."""
        return self.classify([images[index] for index in self.input_indices])


def build_network(predictor: Predictor) -> ExportNetwork:
    """Return a network that calls the towers and the classifier of `predictor`, or raise `UserError` if none can."""
    if isinstance(predictor, KernelEMPredictor):
        return _build_kernel_em_network(predictor)
    if isinstance(predictor, ZeroShotPredictor):
        return _build_zero_shot_network(predictor)
    if isinstance(predictor, PromptPredictor) and predictor.model.image_input != "patches":
        return _build_prompt_network(predictor)
    raise UserError(
        "This run cannot be exported: NA-MVP aligns patches in a loop whose length depends on the images. "
        "Use `noisyprompt predict`, or train it with TRAINER.NAMVP.ALIGN global. KernelEM, ZeroshotCLIP, and the "
        "trainers on CoOp, MaPLe and PromptSRC, such as PoND, can all be exported to ONNX."
    )


def _build_kernel_em_network(predictor: KernelEMPredictor) -> ExportNetwork:
    classifier = predictor.classifier
    sources = list(classifier.backbone.sources.values())

    def classify(images: Sequence[Tensor]) -> dict[str, Tensor]:
        features = [source.encoder.encode_images(batch) for source, batch in zip(sources, images, strict=True)]
        probabilities, is_unknown, _ = classifier.classify_features(features)
        return {"probabilities": probabilities} | ({"is_unknown": is_unknown} if classifier.can_detect_unknown else {})

    return ExportNetwork(sources, classify)


def _build_zero_shot_network(predictor: ZeroShotPredictor) -> ExportNetwork:
    sources = list(predictor.backbone.text_sources.values())

    def classify(images: Sequence[Tensor]) -> dict[str, Tensor]:
        features = [source.encoder.encode_images(batch)[OUTPUT] for source, batch in zip(sources, images, strict=True)]
        return {"probabilities": predictor.classify_features(features)}

    return ExportNetwork(sources, classify)


def _build_prompt_network(predictor: PromptPredictor) -> ExportNetwork:
    source = predictor.model.source
    predictor.model.requires_grad_(False)  # The tracer warns about each tensor that requires a gradient.

    def classify(images: Sequence[Tensor]) -> dict[str, Tensor]:
        pixels = source.encoder.normalize(images[0])
        model_input = pixels if predictor.model.image_input == "pixels" else source.encode_pixels(pixels)
        return {"probabilities": predictor.score_images(model_input).compute_probabilities()}

    network, model_class = ExportNetwork([source], classify), type(predictor.model)
    if not model_class.__module__.startswith("noisyprompt."):
        network.subject = f"the model {model_class.__name__}"
        network.hint = (
            "Its forward must not call encode_prompts or len(images), or branch on a tensor's value. Otherwise, use "
            "`noisyprompt predict`."
        )
    return network
