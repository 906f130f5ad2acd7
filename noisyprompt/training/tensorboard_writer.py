"""A run's TensorBoard scalars."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class TensorBoardWriter:
    """Writes one step for each epoch to `run_directory`/tensorboard. The run has completed `start_epoch` epochs.

    A `KeyboardInterrupt` inside `SummaryWriter` can leave its queue in a state in which `close` waits forever for the
    writer thread. So an interrupted writer is abandoned, not closed. Its thread is a daemon, and all earlier scalars
    have been flushed.
    """

    def __init__(self, run_directory: Path, start_epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # Slow to import, and only prompt training needs it.

        # `purge_step` hides the steps that an interrupted run wrote after `start_epoch`.
        self._writer = SummaryWriter(str(run_directory / "tensorboard"), purge_step=start_epoch + 1)
        self._can_close = True

    def add_scalars(self, group: str, metrics: Mapping[str, Any], epoch: int) -> None:
        """Write the numeric values of `metrics` under the tags `group/name` at the step `epoch`, and flush them."""
        self._can_close = False
        for name, value in metrics.items():
            if isinstance(value, int | float) and name != "epoch":
                self._writer.add_scalar(f"{group}/{name}", value, epoch)
        self._writer.flush()
        self._can_close = True

    def close(self) -> None:
        """Close the event file and stop the writer thread, unless a write was interrupted."""
        if self._can_close:
            self._can_close = False
            self._writer.close()
