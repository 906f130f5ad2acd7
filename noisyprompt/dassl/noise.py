"""Give our noisy labels to a Dassl project's trainers, without changing those trainers."""

import operator
from typing import Any

from yacs.config import CfgNode

from noisyprompt._internal.errors import UserError
from noisyprompt.dassl.config import extract_task_options
from noisyprompt.dassl.data import IS_NOISE_SUPPRESSED, load_clean_dataset, relabel_items
from noisyprompt.tasks.building import make_noisy_labels


def _is_noise_requested(cfg: CfgNode) -> bool:
    return bool(cfg.DATASET.get("NOISE_RATE") or cfg.DATASET.get("NOISE_FILE"))


class NoisyDatasetMixin:
    """Replaces the training labels of a Dassl dataset by the noisy ones that `cfg` requests."""

    # The number of datasets that have received noise in this process.
    noisy_dataset_count = 0

    def __init__(self, cfg: CfgNode, *args: Any, **kwargs: Any) -> None:
        if IS_NOISE_SUPPRESSED.get() or not _is_noise_requested(cfg):
            super().__init__(cfg, *args, **kwargs)  # type: ignore[call-arg]
            return
        if cfg.DATASET.get("NOISE_LABEL"):  # A key of NLPrompt's Dassl and its forks.
            raise UserError(
                "This Dassl project would add noise of its own on top of noisyprompt's. Set DATASET.NOISE_LABEL False "
                "to use noisyprompt's, or remove `import noisyprompt.dassl` to use the project's."
            )
        if cfg.SEED < 0:
            raise UserError(f"SEED is {cfg.SEED}, but the noisy labels depend on the seed. Give --seed 1, or SEED 0.")

        def create_clean_instance(clean_cfg: CfgNode) -> Any:
            instance = object.__new__(type(self))
            super(NoisyDatasetMixin, instance).__init__(clean_cfg, *args, **kwargs)  # type: ignore[call-arg]
            return instance

        options = extract_task_options(cfg, external_dataset=True)
        clean_instance, dataset = load_clean_dataset(create_clean_instance, cfg, options)
        vars(self).update(vars(clean_instance))
        NoisyDatasetMixin.noisy_dataset_count += 1
        if not dataset.train:  # An evaluation-only dataset.
            return
        given_labels, true_labels = make_noisy_labels(options, dataset)
        self._train_x = relabel_items(clean_instance.train_x, given_labels, clean_instance.classnames)
        if true_labels:
            wrong_count = sum(map(operator.ne, given_labels, true_labels, strict=True))
            print(f"Label noise: {wrong_count:,} of {len(given_labels):,} training labels are wrong")


class NoiseCheckMixin:
    """Rejects a Dassl trainer that bypasses the dataset registry, and so would ignore the requested noise."""

    def __init__(self, cfg: CfgNode, *args: Any, **kwargs: Any) -> None:
        count_before = NoisyDatasetMixin.noisy_dataset_count
        super().__init__(cfg, *args, **kwargs)  # type: ignore[call-arg]
        if _is_noise_requested(cfg) and NoisyDatasetMixin.noisy_dataset_count == count_before:
            raise UserError(
                f"The trainer {cfg.TRAINER.NAME} would train on clean labels, as it loads no dataset from Dassl's "
                "registry when it is built. Write the noisy labels for it with `noisyprompt data noise`."
            )
