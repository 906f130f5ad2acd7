"""Our methods as trainers in Dassl's registry."""

import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dassl.data.datasets import DATASET_REGISTRY, build_dataset
from yacs.config import CfgNode

from noisyprompt._internal.errors import UserError
from noisyprompt._internal.hashing import compute_digest
from noisyprompt.config.methods import PROMPT_TRAINER, Method, find_method, load_part
from noisyprompt.config.options import get_task_options
from noisyprompt.config.resolve import resolve_config
from noisyprompt.dassl.config import extract_method_settings, extract_project_settings, merge_configs
from noisyprompt.dassl.data import SPECS_BY_REGISTRY_NAME, ExtraDataset, load_clean_dataset
from noisyprompt.dassl.trainer_x import PromptTrainerX, RunAsTrainerX
from noisyprompt.plugins.code_digest import compute_code_digest
from noisyprompt.runs.inputs import METHOD_CODE_INPUT, PROJECT_SETTINGS_INPUT
from noisyprompt.runs.run_directory import LOG_FILE, RunDirectory, resolve_seed
from noisyprompt.training.run import Run, get_run_class
from noisyprompt.training.trainer import Trainer


class _DasslRunMixin(Run):
    """Builds a run of the method `method_name` from a Dassl project's config and dataset."""

    method_name: str

    def __init__(self, dassl_cfg: CfgNode) -> None:
        if denoiser_name := dassl_cfg.TRAINER.DENOISER:
            raise UserError(
                f"TRAINER.DENOISER is {denoiser_name}, but it applies only to the project's own trainers, and "
                f"{self.method_name} is noisyprompt's. Choose a trainer that has the denoiser, or use `add_method`."
            )
        dataset_name = dassl_cfg.DATASET.NAME
        is_registered = dataset_name in DATASET_REGISTRY.registered_names()
        has_project_loader = is_registered and not issubclass(DATASET_REGISTRY.get(dataset_name), ExtraDataset)
        is_external = has_project_loader and dataset_name not in SPECS_BY_REGISTRY_NAME
        settings = extract_method_settings(dassl_cfg, find_method(self.method_name))
        config = resolve_seed(resolve_config(settings, external_dataset=is_external))
        if not isinstance(self, get_run_class(config)):
            raise UserError(
                f"{self.method_name} is not a plain prompt trainer. Subclass its entry in TRAINER_REGISTRY."
            )
        dataset = None
        if has_project_loader:
            _, dataset = load_clean_dataset(build_dataset, dassl_cfg, get_task_options(config))
        super().__init__(config.to_node(), dataset)
        self.cfg = merge_configs(dassl_cfg, config)
        # A subclass may read these, so they identify its run.
        self._project_settings = extract_project_settings(dassl_cfg) if self.is_user_subclass else {}
        self.check_cfg(self.cfg)  # type: ignore[attr-defined]

    @property
    def is_user_subclass(self) -> bool:
        """Whether a user defined this class, rather than `create_trainer_class`."""
        return type(self).__module__ != __name__

    @cached_property
    def run_directory(self) -> RunDirectory:
        """The output directory. The code of a user's subclass and the project's keys also identify the run."""
        directory = super().run_directory
        if self.is_user_subclass:
            directory.inputs[METHOD_CODE_INPUT] = compute_code_digest(replace(self.method, run=type(self)))
            directory.inputs[PROJECT_SETTINGS_INPUT] = compute_digest(self._project_settings).hex()
        return directory

    def has_external_log_writer(self) -> bool:
        """Return whether Dassl's logger copies standard output to this run's `log.txt`."""
        # On a resume Dassl writes `log.txt-<time>`, which `parse_test_res.py` ignores. We then append to `log.txt`.
        path = getattr(getattr(sys.stdout, "file", None), "name", None)
        return isinstance(path, str) and Path(path).resolve() == (self.output_dir / LOG_FILE).resolve()

    def is_existing_log_foreign(self) -> bool:
        """Return whether `log.txt` holds a result. Dassl starts a log even for a command that then fails."""
        path = self.output_dir / LOG_FILE
        return path.is_file() and b"=> result" in path.read_bytes()

    def get_result_fields(self) -> dict[str, Any]:
        """Return the method's fields of `result.json`, and the name and the project's keys of a user's subclass."""
        trainer_class = type(self).__name__ if self.is_user_subclass else None
        return super().get_result_fields() | {
            "trainer_class": trainer_class,
            "project_settings": self._project_settings,
        }


class DasslTrainer(_DasslRunMixin, PromptTrainerX):
    """Our prompt trainer in a Dassl project. A subclass sets `method_name` to the method that it extends."""


def create_trainer_class(method: Method) -> type:
    """Return the class that represents `method` in Dassl's trainer registry."""
    bases: tuple[type, ...] = (DasslTrainer,)
    if method.run != PROMPT_TRAINER:
        run_class = load_part(method.run)
        bases = _DasslRunMixin, run_class, PromptTrainerX if issubclass(run_class, Trainer) else RunAsTrainerX
    return type(method.registry_name, bases, {"method_name": method.name, "__module__": __name__})
