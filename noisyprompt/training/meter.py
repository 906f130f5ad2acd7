"""Average an epoch's step metrics, and log them in Dassl's format."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import TypeGuard

import torch
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.runs.log import RunLogger, format_duration

FLUSH_INTERVAL_SECONDS = 1.0
# The seconds of a whole step, and of loading its batch.
TIMING_KEYS = ("time", "data")


class EpochMeter:
    """Logs every `print_frequency`-th of the `batch_count` steps of `epoch`, which counts from 0.

    The metrics stay on the device for up to `FLUSH_INTERVAL_SECONDS`, so that a step needs no host synchronization.
    """

    def __init__(
        self, log: RunLogger, epoch: int, epoch_count: int, batch_count: int, learning_rate: float, print_frequency: int
    ) -> None:
        self.log, self.epoch, self.epoch_count, self.batch_count = log, epoch, epoch_count, batch_count
        self.learning_rate, self.print_frequency = learning_rate, print_frequency
        self._last_flush_time = self._last_step_time = time.perf_counter()
        self._pending_steps: list[dict[str, Tensor | float]] = []
        self._totals: dict[str, float] = {}
        self._counts: Counter[str] = Counter()
        self._step_count = 0

    def add_step(self, metrics: Mapping[str, Tensor | float], data_seconds: float) -> None:
        """Record a step's scalar `metrics`, and `data_seconds`, the loading time of its batch."""
        now = time.perf_counter()
        detached = {name: value.detach() if isinstance(value, Tensor) else value for name, value in metrics.items()}
        self._pending_steps.append({"time": now - self._last_step_time, "data": data_seconds} | detached)
        self._last_step_time = now
        if now - self._last_flush_time > FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> dict[str, float]:
        """Log the pending steps, and return each metric's mean so far. Raise `UserError` if a loss is not finite."""
        lines = []
        for values in self._read_pending_steps():
            self._step_count += 1
            for name, value in values.items():
                self._totals[name] = self._totals.get(name, 0) + value
                self._counts[name] += 1
            if not math.isfinite(values.get("loss", 0)):
                raise UserError(
                    f"The loss is not finite in epoch {self.epoch + 1}. Lower OPTIM.LR, or set PREC to fp32."
                )
            if self._step_count % self.print_frequency == 0 or self.batch_count < self.print_frequency:
                lines.append(self._format_step(values))
        if lines:
            self.log.info("\n".join(lines), detail=True)
        self._pending_steps.clear()
        self._last_flush_time = time.perf_counter()
        return {name: self._get_mean(name) for name in self._totals if name not in TIMING_KEYS}

    def _read_pending_steps(self) -> list[dict[str, float]]:
        """Return the pending metrics as numbers. All GPU tensors are copied in one transfer."""
        # As in CoOp's trainers, a metric may also be a Python number, or a tensor on the CPU or of shape [1].
        values = [value for metrics in self._pending_steps for value in metrics.values()]
        gpu_values = [value.float().reshape(()) for value in values if _is_on_gpu(value)]
        transferred = iter(torch.stack(gpu_values).tolist() if gpu_values else [])
        return [
            {name: next(transferred) if _is_on_gpu(value) else float(value) for name, value in metrics.items()}
            for metrics in self._pending_steps
        ]

    def _get_mean(self, name: str) -> float:
        """Return the mean over the steps that logged `name`."""
        return self._totals[name] / self._counts[name]

    def _format_step(self, values: dict[str, float]) -> str:
        fields = []
        for name, value in values.items():
            decimals = 3 if name in TIMING_KEYS else 4
            fields.append(f"{name} {value:.{decimals}f} ({self._get_mean(name):.{decimals}f})")
        remaining_steps = (self.epoch_count - self.epoch) * self.batch_count - self._step_count
        remaining_seconds = self._get_mean("time") * remaining_steps
        return (
            f"epoch [{self.epoch + 1}/{self.epoch_count}] batch [{self._step_count}/{self.batch_count}] "
            f"{' '.join(fields)} lr {self.learning_rate:.4e} eta {format_duration(remaining_seconds)}"
        )


def _is_on_gpu(value: Tensor | float) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and not value.is_cpu
