"""Record the operators that torch dispatches."""

from torch.utils._python_dispatch import TorchDispatchMode

# A CUDA graph can capture none of these. `lift_fresh` creates a tensor from Python numbers.
HOST_SYNC_OPERATIONS = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "lift_fresh"}


class OperationRecorder(TorchDispatchMode):
    """Collects the operators' names in `names`."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.names.add(operation.overloadpacket.__name__)
        return operation(*arguments, **(options or {}))
