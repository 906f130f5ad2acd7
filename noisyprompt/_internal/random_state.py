"""A run's own state of the global random generators of Python, NumPy and torch. Does not import torch."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class GlobalRandomState:
    """The global generators as `seed` sets them in CoOp. They have this state only inside `activate`.

    Torch's CPU generator is included if torch is imported before construction, and a GPU's if CUDA is initialized.
    """

    def __init__(self, seed: int) -> None:
        torch = sys.modules.get("torch")
        self._torch_generators = [torch.default_generator, *torch.cuda.default_generators] if torch else []
        self._is_active = False
        caller_state = self._read_generators()
        random.seed(seed)
        np.random.seed(seed)
        for generator in self._torch_generators:
            generator.manual_seed(seed)
        self._state = self._read_generators()
        self._write_generators(caller_state)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Continue this state's random streams inside the block, and restore the caller's state on exit. Reentrant."""
        if self._is_active:
            yield
            return
        caller_state = self._read_generators()
        self._is_active = True
        try:
            self._write_generators(self._state)
            yield
        finally:
            self._state, self._is_active = self._read_generators(), False
            self._write_generators(caller_state)

    def state_dict(self) -> dict[str, Any]:
        """Return the current state as built-in values, which `==` compares and a restricted unpickler reads."""
        state = self._read_generators() if self._is_active else self._state
        numpy_state = state["numpy"] | {
            "state": {k: np.asarray(v).tolist() for k, v in state["numpy"]["state"].items()}
        }
        return {"python": state["python"], "numpy": numpy_state, "torch": [item.tolist() for item in state["torch"]]}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        """Continue from `stored`, a result of `state_dict`. A GPU generator missing from `stored` is unchanged."""
        with self.activate():
            torch_states = [self._state["torch"][0].new_tensor(values) for values in stored["torch"]]
            self._write_generators(stored | {"torch": torch_states})

    def _read_generators(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": [generator.get_state() for generator in self._torch_generators],
        }

    def _write_generators(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        for generator, generator_state in zip(self._torch_generators, state["torch"], strict=False):
            generator.set_state(generator_state)
