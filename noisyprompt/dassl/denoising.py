"""`TRAINER.DENOISER`: give a project's own trainer a denoiser's selection and labels before each epoch."""

import copy
from pathlib import Path
from typing import Any

import torch
from dassl.data.datasets import build_dataset
from dassl.data.samplers import build_sampler
from torch.utils.data import DataLoader
from yacs.config import CfgNode

from noisyprompt._internal.errors import UserError
from noisyprompt.config.host import find_denoising_method
from noisyprompt.config.options import get_task_options
from noisyprompt.config.resolve import resolve_config
from noisyprompt.config.schema import Config
from noisyprompt.dassl.config import extract_settings, extract_task_settings
from noisyprompt.dassl.data import load_clean_dataset, relabel_items
from noisyprompt.dassl.safe_loading import load_torch_file
from noisyprompt.denoise.verdict import Scores, Verdict
from noisyprompt.encoders.names import OPENAI_MODELS, find_local_path
from noisyprompt.runs.checkpoints import save_torch_file
from noisyprompt.runs.log import RunLogger
from noisyprompt.tasks.building import build_task
from noisyprompt.training.factory import build_denoiser, load_backbone
from noisyprompt.training.images import ImageLoader
from noisyprompt.training.label_tables import write_label_tables
from noisyprompt.training.metrics import compute_selection_metrics, format_selection_metrics

# The denoiser's frozen CLIP, for a trainer whose own backbone is not one.
FALLBACK_BACKBONE = "RN50"
STATE_FILE = "denoiser/state-{epoch}.pt"


class DenoiserMixin:
    """Calls a `HostDenoising` from the hooks of a Dassl trainer, if `TRAINER.DENOISER` is set."""

    _denoising: HostDenoising | None = None

    def __init__(self, cfg: CfgNode, *args: Any, **kwargs: Any) -> None:
        self._denoiser_config = _build_denoiser_config(cfg) if cfg.TRAINER.DENOISER else None
        super().__init__(cfg, *args, **kwargs)  # type: ignore[call-arg]

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if self._denoiser_config:  # Not in `__init__`, since an evaluation needs no denoiser.
            self._denoising = HostDenoising(self, self._denoiser_config)
        return super().train(*args, **kwargs)  # type: ignore[misc]

    def before_epoch(self) -> None:
        if self._denoising:
            self._denoising.start_epoch()
        super().before_epoch()  # type: ignore[misc]

    def forward_backward(self, *args: Any, **kwargs: Any) -> Any:
        if self._denoising:
            self._denoising.check_epoch_started()
        return super().forward_backward(*args, **kwargs)  # type: ignore[misc]

    def save_model(self, epoch: int, directory: str, *args: Any, **kwargs: Any) -> None:
        if self._denoising:
            self._denoising.save_state(Path(directory), epoch + 1)
        super().save_model(epoch, directory, *args, **kwargs)  # type: ignore[misc]

    def after_train(self) -> None:
        if self._denoising:
            self._denoising.write_final_verdict()
        super().after_train()  # type: ignore[misc]


def _build_denoiser_config(cfg: CfgNode) -> Config:
    """Return the config of the method that `TRAINER.DENOISER` of `cfg` names. The project's recipe is not validated."""
    method = find_denoising_method(cfg.TRAINER.DENOISER)
    if cfg.SEED < 0:
        raise UserError(f"SEED is {cfg.SEED}, but TRAINER.DENOISER needs a seed. Give --seed 1, or SEED 0.")
    # The first node is the prompt model's, which the project's trainer replaces.
    prefixes = ("OPTIM.MAX_EPOCH", "DATALOADER.NUM_WORKERS", *(f"TRAINER.{node}." for node in method.nodes[1:]))
    options = {key: value for key, value in extract_settings(cfg).items() if key.startswith(prefixes)}
    backbone = cfg.MODEL.BACKBONE.NAME
    is_clip = backbone in OPENAI_MODELS or (backbone and find_local_path(backbone))
    frozen_clip = {"MODEL.BACKBONE.NAME": backbone if is_clip else FALLBACK_BACKBONE, "INPUT.INTERPOLATION": "bicubic"}
    layers = extract_task_settings(cfg), options, frozen_clip, {"TRAINER.NAME": method.name}
    return resolve_config(*layers, external_dataset=True)


class HostDenoising:
    """Replaces `train_loader_x` of the Dassl `trainer` in each epoch, as the denoiser of `config` decides.

    The trainer keeps its model, loss, transforms and sampler, and `batch["index"]` still indexes all training images.
    """

    def __init__(self, trainer: Any, config: Config) -> None:
        self.trainer, self.config = trainer, config
        options = get_task_options(config)
        _, dataset = load_clean_dataset(build_dataset, trainer.cfg, options)
        self.task = task = build_task(options, dataset)
        self.full_loader: Any = getattr(trainer, "train_loader_x", None)
        self.items = getattr(getattr(self.full_loader, "dataset", None), "data_source", [])
        expected_samples = list(zip(task.dataset.train.paths, task.given_labels, strict=True))
        if [(item.impath, item.label) for item in self.items] != expected_samples:
            raise self._make_unsupported_error("its `train_loader_x` does not hold the dataset's images and labels")
        print(f"Denoiser: {trainer.cfg.TRAINER.DENOISER}, with the frozen {config.model.backbone.name}")
        samples = task.dataset.get_samples(task.dataset.train.paths)
        # Building the denoiser must not change the trainer's batch order or augmentations.
        with torch.random.fork_rng(devices=[]):
            images = ImageLoader(config, load_backbone(config).get_clip_source(), samples, "features")
            self.denoiser = build_denoiser(config, task, images, RunLogger("all"))
        self.device = self.denoiser.given_labels.device
        # The epoch that `train_loader_x` was selected for, and whether `_restore_state` has run.
        self._selected_epoch: int | None = None
        self._is_restored = False

    def start_epoch(self) -> None:
        """Score the training set with the trainer's model, and give it a loader of the selected, relabeled samples."""
        self._restore_state()
        trainer = self.trainer
        with torch.no_grad():
            verdict = _drop_uncorrected_suspects(
                self.denoiser.judge(trainer.epoch, self._score), self.denoiser.given_labels
            )
        summary = format_selection_metrics(compute_selection_metrics(verdict, self.task))
        print(f"epoch [{trainer.epoch + 1}/{trainer.max_epoch}] {summary}")
        if verdict.keep.any():
            trainer.train_loader_x = self._build_training_loader(verdict)
        else:  # Dassl's trainers step their scheduler in the last batch, so an epoch needs one.
            print("The denoiser selected no sample, so this epoch trains on all given labels")
            trainer.train_loader_x = self.full_loader
        if hasattr(trainer, "dm"):
            trainer.dm.train_loader_x = trainer.train_loader_x
        self._selected_epoch = trainer.epoch

    def check_epoch_started(self) -> None:
        """Raise `UserError` if the trainer takes a step without this epoch's selection."""
        if self._selected_epoch != self.trainer.epoch:
            raise self._make_unsupported_error("its training loop does not call `before_epoch`")

    def save_state(self, directory: Path, completed_epochs: int) -> None:
        """Write the denoiser's state, if it has any, beside the checkpoint of `completed_epochs` in `directory`."""
        if self.denoiser.state:
            save_torch_file(directory / STATE_FILE.format(epoch=completed_epochs), self.denoiser.state)

    def write_final_verdict(self) -> None:
        """Write `labels.csv` with the denoiser's verdict under the trained model."""
        self._restore_state()
        with torch.no_grad():
            verdict = self.denoiser.report(self.trainer.max_epoch, self._score)
        for warning in verdict.warnings:
            print(f"Warning: {warning}")
        write_label_tables(Path(self.trainer.output_dir), self.task, verdict)

    def _restore_state(self) -> None:
        """On the first call, load the state that was saved with the checkpoint that the trainer resumed from."""
        cfg = self.trainer.cfg
        path = Path(cfg.RESUME or cfg.OUTPUT_DIR, STATE_FILE.format(epoch=self.trainer.start_epoch))
        if not self._is_restored and path.is_file():
            self.denoiser.state = load_torch_file(path, self.device)
        self._is_restored = True

    def _score(self, *, training_views: bool = False) -> Scores:
        trainer = self.trainer
        template = self.full_loader if training_views else trainer.test_loader
        loader = _copy_loader(
            template,
            self.items,
            batch_size=trainer.cfg.DATALOADER.TEST.BATCH_SIZE,
            # A loader draws its workers' seed from this, and otherwise from the trainer's global generator.
            generator=torch.Generator().manual_seed(hash((self.config.seed, trainer.epoch))),
        )
        trainer.set_model_mode("eval")
        first_views = (
            batch | {"img": batch["img"][0]} if isinstance(batch["img"], list) else batch for batch in loader
        )
        logits = [trainer.model_inference(trainer.parse_batch_test(batch)[0]) for batch in first_views]
        trainer.set_model_mode("train")
        return Scores(torch.cat(logits).to(self.device, torch.float32))

    def _build_training_loader(self, verdict: Verdict) -> DataLoader[Any]:
        options, full_loader = self.trainer.cfg.DATALOADER.TRAIN_X, self.full_loader
        items = relabel_items(self.items, verdict.target_label.tolist(), self.task.dataset.class_names)
        kept_indices = verdict.keep.nonzero()[:, 0].tolist()
        sampler = build_sampler(
            options.SAMPLER,
            cfg=self.trainer.cfg,
            data_source=[items[index] for index in kept_indices],
            batch_size=options.BATCH_SIZE,
            n_domain=options.N_DOMAIN,
            n_ins=options.N_INS,
        )
        order = [kept_indices[index] for index in sampler]
        drop_last = full_loader.drop_last and len(order) >= full_loader.batch_size
        return _copy_loader(full_loader, items, batch_size=full_loader.batch_size, sampler=order, drop_last=drop_last)

    def _make_unsupported_error(self, reason: str) -> UserError:
        return UserError(f"TRAINER.DENOISER cannot apply to {self.trainer.cfg.TRAINER.NAME}: {reason}.")


def _drop_uncorrected_suspects(verdict: Verdict, given_labels: torch.Tensor) -> Verdict:
    """Drop the flagged samples that still have their given label. Only the denoiser's own loss would discount them."""
    return copy.replace(verdict, keep=verdict.keep & ~(verdict.suspect & (verdict.target_label == given_labels)))


def _copy_loader(loader: Any, items: list[Any], **options: Any) -> DataLoader[Any]:
    """Return a `DataLoader` of `items` with `options`, and with the transforms and the workers of Dassl's `loader`."""
    dataset = copy.copy(loader.dataset)
    dataset.data_source = items
    shared_options = {
        name: getattr(loader, name) for name in ("num_workers", "collate_fn", "pin_memory", "worker_init_fn")
    }
    return DataLoader(dataset, **shared_options, **options)
