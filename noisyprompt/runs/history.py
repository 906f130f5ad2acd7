"""The training history, which accumulates over a run and its resumptions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainingHistory:
    """The metrics of each finished epoch, the number of gradient steps, and the elapsed seconds by activity."""

    epochs: list[dict[str, Any]] = field(default_factory=list)
    steps: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: {"total": 0.0, "encode": 0.0, "train": 0.0})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as `result.json` and `resume.pt` store them."""
        return {"epochs": self.epochs, "steps": self.steps, "seconds": self.seconds}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> TrainingHistory:
        """Return the history whose `to_dict` is `stored`."""
        return cls(epochs=stored["epochs"], steps=stored["steps"], seconds=stored["seconds"])
