"""The options of the built-in methods: one dataclass for each node under `TRAINER`. Free of torch.

A field's config key is its name in upper case. `docs/config.md` explains each key.
KernelEM's options are in `kernel_em.options`.
"""

from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Annotated, Literal, Self

from noisyprompt._internal.errors import UserError
from noisyprompt.config.constraints import (
    Constraint,
    Fraction,
    Key,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    require_minimum,
)
from noisyprompt.data.descriptions import FIXED_PROMPT_KINDS

Precision = Literal["fp16", "fp32", "amp"]
PROMPT_KINDS = (*FIXED_PROMPT_KINDS, "learned")


@dataclass(frozen=True)
class MethodOptions:
    """The base of the built-in methods' options. Construction checks each field against its annotation."""

    def __post_init__(self) -> None:
        options_class: type = type(self)
        for name, key in _get_field_keys(options_class).items():
            key.check_value(name.upper(), getattr(self, name))

    def resolve(self, coop: CoOpOptions) -> Self:
        """Return the options to train with, given the run's `coop` node. Called only on the method's own options."""
        return self

    def get_warnings(self, max_epoch: int) -> list[str]:
        """Return a warning for each option that does not work as intended in a run of `max_epoch` epochs."""
        return []


@cache
def _get_field_keys(options_class: type) -> dict[str, Key]:
    return {field.name: Key.from_field(field) for field in fields(options_class)}


@dataclass(frozen=True)
class CoOpOptions(MethodOptions):
    """`TRAINER.COOP`: the text prompt of every trainer that is built on CoOp."""

    n_ctx: PositiveInt = 16
    csc: bool = False
    ctx_init: str = ""
    class_token_position: Literal["end", "middle", "front"] = "end"
    prec: Precision = "fp16"


@dataclass(frozen=True)
class MaPLeOptions(MethodOptions):
    """`TRAINER.MAPLE`: coupled deep prompts in both towers."""

    n_ctx: PositiveInt = 2
    ctx_init: str = "a photo of a"
    prompt_depth: PositiveInt = 9
    prec: Precision = "fp16"


@dataclass(frozen=True)
class PromptSRCOptions(MethodOptions):
    """`TRAINER.PROMPTSRC`: independent deep prompts, their regularization and Gaussian prompt aggregation (GPA)."""

    n_ctx_text: PositiveInt = 4
    n_ctx_vision: PositiveInt = 4
    ctx_init: str = "a photo of a"
    prompt_depth_text: PositiveInt = 9
    prompt_depth_vision: NonNegativeInt = 9
    text_loss_weight: NonNegativeFloat = 25.0
    image_loss_weight: NonNegativeFloat = 10.0
    gpa_mean: NonNegativeFloat = 15.0
    gpa_std: PositiveFloat = 1.0
    prec: Precision = "fp16"

    def get_warnings(self, max_epoch: int) -> list[str]:
        """Return a warning if `max_epoch` is before the peak of the aggregation weights."""
        if max_epoch >= self.gpa_mean:
            return []
        return [
            f"Training ends at epoch {max_epoch}, before TRAINER.PROMPTSRC.GPA_MEAN, so the last epoch's prompts have "
            "the largest weight."
        ]


@dataclass(frozen=True)
class PTNLOptions(MethodOptions):
    """`TRAINER.PTNL`: the generalized cross-entropy (GCE) loss."""

    gce_q: PositiveFraction = 0.5


@dataclass(frozen=True)
class PoNDOptions(MethodOptions):
    """`TRAINER.POND`: sample selection and relabeling by several kinds of prompt."""

    prompts: Annotated[tuple[str, ...], Constraint("one or more prompts", bool, PROMPT_KINDS)] = PROMPT_KINDS
    expert: Literal["widest_gap", "random", "lowest_loss"] = "widest_gap"
    select: bool = True
    clean_threshold: Fraction = 0.5
    relabel: bool = True
    relabel_threshold: Fraction = 0.95
    loss: Literal["gce", "ce"] = "gce"
    gce_q: PositiveFraction = 0.5


@dataclass(frozen=True)
class NAMVPOptions(MethodOptions):
    """`TRAINER.NAMVP`: clean and noise-aware prompts, their alignment with image patches, and relabeling."""

    n_views: PositiveInt = 4
    n_ctx: PositiveInt = 16
    negatives: Literal["implicit", "explicit", "none"] = "implicit"
    align: Literal["uot", "ot", "kl", "global"] = "uot"
    align_epsilon: Annotated[float, require_minimum(0.03)] = 0.1
    align_mass: PositiveFraction = 0.8
    align_steps: PositiveInt = 10
    gce_q: PositiveFraction = 0.25
    itbp_weight: NonNegativeFloat = 0.1
    keep_itbp: bool = False
    supervised_epochs: NonNegativeInt = 10
    relabel: Literal["selective", "all", "none"] = "selective"
    relabel_cost: Literal["aligned", "probability", "log_cosine"] = "aligned"
    prec: Precision = "fp16"

    def resolve(self, coop: CoOpOptions) -> Self:
        """Return the options with `coop.n_ctx` if it is set. Reject the values of `coop` that NA-MVP cannot use.

        CoOp's `main.sh` sets CoOp's keys for any trainer, and names the run directory after them.
        """
        for name in ("csc", "class_token_position", "ctx_init"):
            if (value := getattr(coop, name)) != (default := getattr(CoOpOptions, name)):
                raise UserError(
                    f"TRAINER.COOP.{name.upper()} is {value!r}, but NA-MVP's contexts are shared by the classes, are "
                    f"initialized at random and precede the class name. Leave it at {default!r}."
                )
        if self.negatives == "none" and self.relabel == "selective":
            raise UserError(
                "TRAINER.NAMVP.NEGATIVES is 'none', but selective relabeling needs noise-aware prompts. Set "
                "TRAINER.NAMVP.RELABEL to none or all."
            )
        if coop.n_ctx == CoOpOptions.n_ctx:
            return self
        if self.n_ctx not in (NAMVPOptions.n_ctx, coop.n_ctx):
            raise UserError(
                f"TRAINER.COOP.N_CTX ({coop.n_ctx}) and TRAINER.NAMVP.N_CTX ({self.n_ctx}) both set NA-MVP's context "
                "length, and they differ. Give only one."
            )
        return replace(self, n_ctx=coop.n_ctx)

    def get_warnings(self, max_epoch: int) -> list[str]:
        """Return a warning if `max_epoch` is within the warm-up, so that relabeling never starts."""
        if self.relabel == "none" or max_epoch > self.supervised_epochs:
            return []
        return [f"Training ends at epoch {max_epoch}, within TRAINER.NAMVP.SUPERVISED_EPOCHS, so nothing is relabeled."]


@dataclass(frozen=True)
class NLPromptOptions(MethodOptions):
    """`TRAINER.NLPROMPT`: the optimal transport that separates clean from noisy samples."""

    epsilon: Annotated[float, require_minimum(0.1)] = 0.1


@dataclass(frozen=True)
class TecoPromptOptions(MethodOptions):
    """`TRAINER.TECOPROMPT`: relabeling by transport proposals that are stable over epochs."""

    epsilon: Annotated[float, require_minimum(0.005)] = 0.01
    smoothing: Fraction = 0.8
    clean_confidence: Fraction = 0.8
    middle_confidence: Fraction = 0.2
    rewrite_confidence: Fraction = 0.99
    window: PositiveInt = 8
    gce_q: Fraction = 0.5


@dataclass(frozen=True)
class JoAPROptions(MethodOptions):
    """`TRAINER.JOAPR`: the warm-up, the regularizers and the sharpening of the targets."""

    supervised_epochs: NonNegativeInt = 1
    entropy_weight: NonNegativeFloat = 0.5
    prior_weight: NonNegativeFloat = 0.5
    sharpening: Annotated[float, require_minimum(1)] = 2.0
