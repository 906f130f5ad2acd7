"""The base class of all methods' runs: the data, the run directory, evaluation and `result.json`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from noisyprompt._internal.devices import select_device
from noisyprompt._internal.errors import UserError
from noisyprompt._internal.hashing import compute_digest
from noisyprompt._internal.random_state import GlobalRandomState
from noisyprompt.config.effective import get_effective_settings
from noisyprompt.config.methods import METHODS, load_part
from noisyprompt.config.options import get_task_options
from noisyprompt.config.resolve import get_config_warnings
from noisyprompt.config.schema import Config
from noisyprompt.data.classes import Classes
from noisyprompt.data.dataset import Dataset
from noisyprompt.data.fingerprint import compute_sample_hash
from noisyprompt.data.task import Task
from noisyprompt.denoise.verdict import Verdict
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.plugins import ConfigNode
from noisyprompt.runs.checkpoints import find_checkpoint
from noisyprompt.runs.code_changes import ACCEPT_HINT
from noisyprompt.runs.environment import describe_device, get_library_versions
from noisyprompt.runs.history import TrainingHistory
from noisyprompt.runs.inputs import compute_code_digests, compute_input_digests
from noisyprompt.runs.log import RunLogger, Verbosity, format_duration, format_result_summary
from noisyprompt.runs.provenance import check_checkpoint_compatibility, read_training_record
from noisyprompt.runs.run_directory import LOG_FILE, RESULT_FILE, RunDirectory, resolve_seed
from noisyprompt.runs.serialization import write_record
from noisyprompt.tasks.building import build_task
from noisyprompt.tasks.sampling import sample_dataset
from noisyprompt.training.evaluation import UNEVALUATED_METRICS, evaluate_split
from noisyprompt.training.factory import load_backbone
from noisyprompt.training.label_tables import write_label_tables
from noisyprompt.training.metrics import compute_detection_metrics
from noisyprompt.training.predictors import Predictor


class Run:
    """One training or evaluation of a method.

    A method is a subclass that implements `learn`, `predictor`, `restore` and `load_predictor`.

    Args:
        cfg: The run's config. The attributes `cfg` (a yacs node) and `config` (typed) have the seed resolved.
        dataset: The sampled shots and classes, if the caller has them already.
        echo: How much of the log is also printed.
    """

    # The checkpoints' subdirectory in the run directory. Empty for a method without learned state.
    checkpoint_directory_name = ""

    def __init__(self, cfg: ConfigNode, dataset: Dataset | None = None, *, echo: Verbosity = "all") -> None:
        self._last_update_time = time.perf_counter()
        self.config = config = resolve_seed(Config.from_node(cfg))
        self.cfg = config.to_node()
        self.method = METHODS[config.trainer.name]
        # Import and digest the parts together, so that the digest is of the code that runs even if a file is edited.
        for part in filter(None, (self.method.model, self.method.denoiser, self.method.loss)):
            load_part(part)
        compute_code_digests(config)
        self.dataset = dataset or sample_dataset(get_task_options(config))
        self.output_dir = Path(config.output_dir)
        self.log = RunLogger("summary" if echo == "all" and not config.verbose else echo)
        self.history = TrainingHistory()
        # The file that `load_model` read.
        self.checkpoint_path: Path | None = None
        self.is_eval_only = False
        # The content of `result.json`, once the run has finished.
        self.result: dict[str, Any] = {}

    def learn(self) -> Verdict | None:
        """Fit the method to `self.task` and save a checkpoint. Return the verdict on the given labels, if any."""
        raise NotImplementedError

    def predictor(self) -> Predictor:
        """Return a classifier with the state that `learn` or `restore` has set."""
        raise NotImplementedError

    def restore(self, checkpoint: Path) -> None:
        """Load the learned state from the file `checkpoint`."""
        raise NotImplementedError

    @classmethod
    def load_predictor(cls, cfg: ConfigNode, classes: Classes, path: Path) -> Predictor:
        """Return the predictor of a finished run with `cfg` and `classes`, without loading its dataset.

        `path` is the run directory or a checkpoint.
        """
        raise NotImplementedError

    def get_result_fields(self) -> dict[str, Any]:
        """Return the method-specific fields of `result.json`."""
        return {}

    @property
    def needs_training_images(self) -> bool:
        """Whether `task` must include the training images."""
        return not self.is_eval_only

    @cached_property
    def task(self) -> Task:
        """The dataset with its noisy labels, and the classes with their prompt names."""
        return build_task(get_task_options(self.config), self.dataset, for_training=self.needs_training_images)

    @cached_property
    def backbone(self) -> Backbone:
        """The frozen encoders."""
        return load_backbone(self.config)

    @cached_property
    def random_state(self) -> GlobalRandomState:
        """This run's state of the global generators, which is active while it trains."""
        select_device(self.config.use_cuda)  # Initializes CUDA, and with it the GPU's generator.
        return GlobalRandomState(self.config.seed)

    @cached_property
    def run_directory(self) -> RunDirectory:
        """The output directory, with the digests that identify this run."""
        input_digests = compute_input_digests(self.config, self.task, self.checkpoint_path)
        return RunDirectory(self.output_dir, self.config, input_digests)

    def has_external_log_writer(self) -> bool:
        """Return whether another program, such as Dassl, already copies standard output to this run's `log.txt`."""
        return False

    def is_existing_log_foreign(self) -> bool:
        """Return whether a `log.txt` that exists before the run starts belongs to another run."""
        return True

    def load_models(self) -> None:
        """Load the models. This precedes the creation of the run directory, so that an error leaves no directory."""
        _ = self.backbone

    def train(self) -> None:
        """Fit, evaluate and write the result, unless the run has finished already."""
        try:
            with self.random_state.activate():
                if self.start_training():
                    with self.measure_encoding_time():
                        verdict = self.learn()
                    self.finalize_training(verdict)
        finally:
            self.close()

    @classmethod
    def train_many(cls, runs: Sequence[Any]) -> None:
        """Train `runs` of this class, which differ only in seed and noise. A subclass may share work between them."""
        for run in runs:
            run.train()

    def start_training(self) -> bool:
        """Open the run directory. If the run has finished already, load its checkpoint and return False."""
        if not self.open():
            if self.checkpoint_directory_name:
                self.load_model(self.output_dir)
            return False
        given_labels, true_labels = self.task.given_labels, self.task.true_labels
        if true_labels:
            wrong_count = sum(given != true for given, true in zip(given_labels, true_labels, strict=True))
            self.log.info(f"Label noise: {wrong_count:,} of {len(given_labels):,} training labels are wrong")
        return True

    def open(self) -> bool:
        """Lock the run directory and start the log. If the run has finished already, set `result` and return False."""
        if not self.run_directory.read_finished_result():
            self.load_models()
            self.run_directory.acquire(
                self.task, needs_new_log=self.is_existing_log_foreign(), checkpoint=self.checkpoint_path
            )
        if not self.run_directory.reconcile_code():
            self.log.warning(
                f"Another release of noisyprompt started {self.output_dir}, so tables keep it apart from new runs. "
                f"{ACCEPT_HINT}"
            )
        # Read again, since another process may have finished the run before this one acquired the lock.
        if finished_result := self.run_directory.read_finished_result():
            self.result = finished_result
            self.log.info(f"{self.output_dir} holds this run, finished.\n{format_result_summary(finished_result)}")
            return False
        self.log.path = None if self.has_external_log_writer() else self.output_dir / LOG_FILE
        settings = [f"{key}: {value}" for key, value in get_effective_settings(self.config).items()]
        self.log.info("\n".join(["** Config **", *settings]), detail=True)
        dataset, device = self.task.dataset, describe_device(self.backbone.device)
        self.log.info(
            f"{self.method.name} on {dataset.name}, seed {self.config.seed}: {len(self.task.classes):,} classes, "
            f"{len(dataset.train):,} training and {len(dataset.test):,} test images, on {device}"
        )
        for warning in () if self.is_eval_only else get_config_warnings(self.config):
            self.log.warning(warning)
        if unreadable_files := dataset.read_report.unreadable:
            self.log.warning(f"Left out {len(unreadable_files):,} file(s). {RESULT_FILE} lists them.")
        return True

    def close(self) -> None:
        """Release the run directory's lock."""
        if "run_directory" in vars(self):  # Evaluating the cached property here could raise an error again.
            self.run_directory.release()

    @contextmanager
    def measure_encoding_time(self) -> Iterator[None]:
        """Add the time that the backbone spends encoding inside the block to `history`."""
        initial_seconds = self.backbone.encode_seconds
        yield
        self.history.seconds["encode"] += self.backbone.encode_seconds - initial_seconds

    def update_elapsed_time(self) -> None:
        """Add the wall-clock time since the last call, or since construction, to `history`."""
        now = time.perf_counter()
        self.history.seconds["total"] += now - self._last_update_time
        self._last_update_time = now

    def load_model(self, directory: str | Path, epoch: int | None = None) -> None:
        """Load the checkpoint for `test` from `directory`, of `epoch` if given. Upstream's checkpoints load too."""
        self.is_eval_only = not self.result
        if not self.checkpoint_directory_name:
            return
        if not directory:
            raise UserError("There is nothing to evaluate: give --model-dir, the directory of a finished run.")
        self.checkpoint_path = find_checkpoint(directory, self.checkpoint_directory_name, epoch)
        check_checkpoint_compatibility(self.checkpoint_path, self.config, self.task.classes)
        self.restore(self.checkpoint_path)
        self.log.info(f'Loading weights from "{self.checkpoint_path}"')

    def test(self, split: str | None = None) -> float | None:
        """Return the current model's accuracy in percent on `split` (by default `TEST.SPLIT`), or None if empty."""
        split = split or self.config.test.split
        if not self.is_eval_only:
            return self.evaluate(split)["accuracy"]
        if not self.task.dataset.test and not self.task.dataset.val:
            raise UserError(f"{self.dataset.name} has no test images. Give DATASET.TEST_DATA, or use `predict`.")
        if self.checkpoint_path and self.checkpoint_path.resolve().parent.parent == self.output_dir.resolve():
            self.result = self.evaluate(split)  # The training run's files must not be overwritten.
            return self.result["accuracy"]
        try:
            if self.open():
                self.write_result(self.evaluate(split, writes_tables=True))
        finally:
            self.close()
        return self.result["accuracy"]

    def evaluate(self, split_name: str, *, writes_tables: bool = False) -> dict[str, Any]:
        """Log the metrics on `split_name`, and return them as fields of `result.json`. See `evaluate_split`."""
        with self.measure_encoding_time(), self.random_state.activate():
            return evaluate_split(
                self.predictor(),
                self.backbone,
                self.task,
                split_name,
                self.config,
                self.log,
                writes_tables=writes_tables,
            )

    def finalize_training(self, verdict: Verdict | None) -> None:
        """Write the final `verdict` on the labels, evaluate, and write the result."""
        # CoOp's `parse_test_res.py` looks for the first line. MaPLe's and PromptSRC's versions look for the second.
        self.log.info("Finish training\nFinished training", detail=True)
        detection = None
        if verdict is not None:
            self.verdict = verdict
            for warning in verdict.warnings:
                self.log.warning(f"{self.output_dir}: {warning}")
            write_label_tables(self.output_dir, self.task, verdict)
            detection = compute_detection_metrics(verdict, self.task) | dict(verdict.notes)
        test_config = self.config.test
        metrics = UNEVALUATED_METRICS if test_config.no_test else self.evaluate(test_config.split, writes_tables=True)
        self.write_result(metrics | {"detection": detection})

    def write_result(self, metrics: dict[str, Any]) -> None:
        """Write `result.json` with `metrics`, which marks the run as finished."""
        self.update_elapsed_time()
        dataset = self.task.dataset
        training_record = read_training_record(self.checkpoint_path) if self.checkpoint_path else None
        image_dtypes = dict.fromkeys(str(source.encoder.dtype) for source in self.backbone.sources.values())
        result = {
            **metrics,
            "sample_hash": compute_sample_hash(dataset) if dataset.train else None,
            "data_digest": dataset.provenance.digest or None,
            "wrong_label_share": self.task.actual_noise_rate,
            "held_out_classes": dataset.open_set.held_out_classes,
            "noise_digest": compute_digest(self.task.given_labels).hex() if self.config.dataset.noise_file else None,
            "code": self.run_directory.get_code_field(),
            "template": self.task.classes.template,
            "checkpoint_folder": "" if self.is_eval_only else self.checkpoint_directory_name,
            "evaluated_checkpoint": self.checkpoint_path and str(self.checkpoint_path.absolute()),
            "trained_with": training_record and training_record["config"],
            "warnings": self.log.warnings,
            "left_out": dataset.read_report.unreadable,
            **self.history.to_dict(),
            "config": self.config.to_dict(),
            "device": describe_device(self.backbone.device),
            "dtypes": {"image_features": ", ".join(image_dtypes)},
            "versions": get_library_versions(),
        }
        result |= self.get_result_fields()
        self.log.info(f"{format_result_summary(result)}\nElapsed: {format_duration(self.history.seconds['total'])}")
        self.result = write_record(self.output_dir / RESULT_FILE, result)


def get_run_class(config: Config) -> type[Run]:
    """Return the subclass of `Run` that implements the method of `config`."""
    return load_part(METHODS[config.trainer.name].run)


def create_run(config: Config, dataset: Dataset | None = None, *, echo: Verbosity = "all") -> Run:
    """Return a run of the method of `config`. See `Run` for `dataset` and `echo`."""
    return get_run_class(config)(config.to_node(), dataset, echo=echo)


def load_run_predictor(config: Config, classes: Classes, path: Path) -> Predictor:
    """Return the predictor of a finished run with `config` and `classes`. `path` is its directory or a checkpoint."""
    select_device(config.use_cuda)
    with GlobalRandomState(config.seed).activate():
        return get_run_class(config).load_predictor(config.to_node(), classes, path)
