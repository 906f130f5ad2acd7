"""The options of an audit, which trains nothing and so takes only the keys of the data, the encoders and KernelEM."""

from dataclasses import dataclass

from noisyprompt._internal.errors import UserError
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.config.keys import KEYS
from noisyprompt.config.options import get_task_options, is_squash_enabled
from noisyprompt.config.resolve import resolve_config
from noisyprompt.config.run_config import DEFAULT_SEED, USER_DATA_DEFAULTS
from noisyprompt.config.settings import Settings
from noisyprompt.kernel_em.options import KernelEMOptions
from noisyprompt.tasks.options import TaskOptions

_AUDIT_NODES = ("DATASET.", "TRAINER.KERNELEM.")
_AUDIT_KEYS = (
    "MODEL.BACKBONE.NAME",
    "INPUT.INTERPOLATION",
    "INPUT.RESIZE_MODE",
    "TRAINER.COOP.PREC",
    "SEED",
    "USE_CUDA",
)
# The encoder settings match KernelEM's defaults on user data, so that an audit and a run share cached features.
_AUDIT_DEFAULTS = USER_DATA_DEFAULTS | {
    "INPUT.INTERPOLATION": "bicubic",
    "TRAINER.NAME": "KernelEM",
    "SEED": DEFAULT_SEED,
}


@dataclass(frozen=True)
class AuditOptions:
    """The data to audit, the encoders with their settings, and the options of the label model."""

    task: TaskOptions
    backbone: str
    precision: str
    use_cuda: bool
    interpolation: str
    squash: bool
    kernel_em: KernelEMOptions

    @property
    def dataset_name(self) -> str:
        """The dataset's name in the catalog, or its absolute path."""
        return self.task.source.name


def resolve_audit_options(settings: Settings, *, external_dataset: bool = False) -> AuditOptions:
    """Return the audit's defaults overridden by `settings`. See `resolve_config` for `external_dataset`.

    Raises `UserError` for an invalid value, and for a key that an audit does not use.
    """
    for key in settings:
        # `resolve_config` reports unknown keys, with a suggestion.
        if key in KEYS and key not in _AUDIT_KEYS and not key.startswith(_AUDIT_NODES):
            accepted_keys = ", ".join([*(f"{node}*" for node in _AUDIT_NODES), *_AUDIT_KEYS])
            raise UserError(f"An audit does not use {key}. Remove it. The keys of an audit are {accepted_keys}.")
    config = resolve_config(_AUDIT_DEFAULTS, settings, external_dataset=external_dataset)
    return AuditOptions(
        task=get_task_options(config),
        backbone=config.model.backbone.name,
        precision=config.trainer.coop.prec,
        use_cuda=config.use_cuda,
        interpolation=config.input.interpolation,
        squash=is_squash_enabled(config, is_user_data=config.dataset.name not in CATALOG),
        kernel_em=config.trainer.kernelem,
    )
