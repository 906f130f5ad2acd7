"""CUDA graphs. A training step is hundreds of tiny kernels, and launching them one by one takes most of its time."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def can_capture_graphs(device: torch.device) -> bool:
    """Return whether steps on `device` are captured in a CUDA graph and replayed."""
    return device.type == "cuda"


class CudaGraphRunner[Result]:
    """Captures `function(inputs)` in a CUDA graph, and replays it on other inputs of the same shapes."""

    def __init__(self, function: Callable[[Sequence[Tensor]], Result], inputs: Sequence[Tensor]) -> None:
        self.static_inputs = [tensor.clone() for tensor in inputs]
        # A warm-up call: lazily initialized state, such as cuBLAS's workspace, must exist before the capture.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(self.static_inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.static_result = function(self.static_inputs)

    def __call__(self, inputs: Sequence[Tensor]) -> Result:
        """Replay the graph on `inputs`. The next call overwrites the tensors of the result."""
        for static_input, tensor in zip(self.static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self.graph.replay()
        return self.static_result
