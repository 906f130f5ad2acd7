"""The options that determine a task."""

from dataclasses import dataclass

from noisyprompt.data.source import DatasetSource
from noisyprompt.noise.feature_extractor import FeatureExtractor
from noisyprompt.noise.synthetic import OPEN_SET


@dataclass(frozen=True)
class TaskOptions:
    """The typed form of the `DATASET` keys, which `docs/config.md` documents."""

    source: DatasetSource
    seed: int = 1
    shots: int = -1
    # `all`, `base` or `new`.
    class_subset: str = "all"
    noise_type: str = "sym"
    noise_rate: float = 0.0
    # The options of a plugin's noise type.
    noise_options: object = None
    feature_extractor: FeatureExtractor | None = None
    noise_file: str = ""
    template: str = ""
    class_names_file: str = ""
    descriptions: str = ""
    # Whether the validation split selects the final model, and whether it replaces the test split.
    selects_on_val: bool = False
    tests_on_val: bool = False

    @property
    def is_open_set(self) -> bool:
        """Whether the noise holds classes out."""
        return self.noise_type == OPEN_SET and self.noise_rate > 0
