"""Trace a predictor into an ONNX model, and verify that model in onnxruntime."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.exporting.network import ExportNetwork, build_network
from noisyprompt.models.layers import disable_onednn
from noisyprompt.training.predictors import Predictor

OPSET_VERSION = 18
PROBABILITY_TOLERANCE = 1e-3
MAX_CAUSE_LENGTH = 300


def write_onnx(predictor: Predictor, metadata: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Write `predictor` to `path`. Return the stored metadata: `metadata` with `inputs` and `outputs` added.

    Torch writes weights of over 1.5 GiB to a second file, `path` with `.data` appended.
    """
    network = build_network(predictor).eval()
    input_names = ["images", *(f"images_{number}" for number in range(2, len(network.inputs) + 1))]
    # A batch size other than the trace's also verifies the dynamic batch dimension.
    test_images = _generate_random_images(network, batch_size=1)
    with torch.no_grad(), disable_onednn():
        expected_outputs = network(test_images)  # Also runs the lazy initialization, which must not be traced.
        program = _trace_network(network, input_names, list(expected_outputs))
    inputs = {name: preprocessing.to_dict() for name, preprocessing in zip(input_names, network.inputs, strict=True)}
    full_metadata = {**metadata, "inputs": inputs, "outputs": list(expected_outputs)}

    ClearMetadataAndDocStringPass()(program.model)  # Its stack traces contain local file paths.
    program.model.metadata_props.update({key: json.dumps(value) for key, value in full_metadata.items()})
    program.save(path)
    _verify_model(network, path, dict(zip(input_names, test_images, strict=True)), expected_outputs["probabilities"])
    return json.loads(json.dumps(full_metadata))


def _generate_random_images(network: ExportNetwork, batch_size: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    shapes = [(batch_size, *preprocessing.crop_size, 3) for preprocessing in network.inputs]
    return [torch.randint(256, shape, generator=generator).byte() for shape in shapes]


def _trace_network(network: ExportNetwork, input_names: list[str], output_names: list[str]) -> Any:
    images = _generate_random_images(network, batch_size=2)  # Torch specializes a dimension of size 1.
    dynamic_shapes = ([{0: torch.export.Dim.DYNAMIC} for _ in images],)
    try:
        traced = torch.export.export(network, (images,), dynamic_shapes=dynamic_shapes, strict=False)
        program: Any = torch.onnx.export(
            traced, input_names=input_names, output_names=output_names, opset_version=OPSET_VERSION, verbose=False
        )
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error.__cause__ or error).split())[:MAX_CAUSE_LENGTH]
        raise UserError(f"Torch cannot convert {network.subject} to ONNX ({cause}). {network.hint}") from error
    for value in (*program.model.graph.inputs, *program.model.graph.outputs):
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    return program


def _verify_model(
    network: ExportNetwork, path: Path, inputs: Mapping[str, Tensor], expected_probabilities: Tensor
) -> None:
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        (probabilities,) = session.run(["probabilities"], {name: images.numpy() for name, images in inputs.items()})
    except Exception as error:  # onnxruntime's errors share no other base class.
        cause = str(error)[:MAX_CAUSE_LENGTH]
        raise UserError(f"onnxruntime cannot run {network.subject} ({cause}). {network.hint}") from error
    max_difference = float((torch.from_numpy(probabilities) - expected_probabilities).abs().max())
    if not max_difference <= PROBABILITY_TOLERANCE:  # Also true for NaN.
        raise UserError(
            f"In onnxruntime, the probabilities of {network.subject} differ by {max_difference:.2g}, over the "
            f"tolerance of {PROBABILITY_TOLERANCE:g}. {network.hint}"
        )
