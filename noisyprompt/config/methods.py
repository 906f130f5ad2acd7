"""The registry of methods. Free of torch, so the built-in parts are given as `module:name` strings."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

from noisyprompt._internal.errors import UserError, make_unknown_name_error
from noisyprompt.config.keys import add_options, validate_setting
from noisyprompt.config.method_options import JoAPROptions, NLPromptOptions, PoNDOptions, PTNLOptions, TecoPromptOptions
from noisyprompt.kernel_em.options import KernelEMOptions

# A class or function, or its `module:name`.
Part = str | Callable[..., Any]

PROMPT_TRAINER = "noisyprompt.training.trainer:Trainer"
COOP_MODEL = "noisyprompt.prompts.coop:CoOp"
KERNEL_EM_RUN = "noisyprompt.training.training_free:KernelEMRun"
KERNEL_EM_DENOISER = "noisyprompt.denoise.kernel_denoiser:KernelEMDenoiser"
_LOSSES_MODULE = "noisyprompt.denoise.losses"


@dataclass(frozen=True)
class Method:
    """A prompt trainer is a prompt `model`, a `denoiser` and a `loss`. Any other method has its own `run` class."""

    name: str
    model: Part = ""
    denoiser: Part = "noisyprompt.denoise.verdict:Denoiser"
    loss: Part = f"{_LOSSES_MODULE}:compute_cross_entropy_loss"
    # The config nodes under `TRAINER` that the method reads. The first node holds its `PREC`.
    nodes: tuple[str, ...] = ("COOP",)
    # A file in `configs/trainers/`, without the extension.
    preset: str = "PoND/rn50"
    # The (dotted key, value) pairs that override the preset.
    settings: tuple[tuple[str, Any], ...] = ()
    # The subclass of `Run` that executes the method.
    run: Part = PROMPT_TRAINER
    # The dataclass of the method's own options.
    options: type | None = None
    # The module that registered the method.
    added_by: str = __name__

    @property
    def learns_prompts(self) -> bool:
        """Whether `model` is set. Methods without a prompt model accept any encoder, and ignore the training recipe."""
        return bool(self.model)

    @property
    def supports_squash(self) -> bool:
        """Whether it can resize whole images. The other methods keep the center crop of their papers."""
        return self.run == KERNEL_EM_RUN

    @property
    def needs_vit(self) -> bool:
        """Whether the method inserts prompts into the image tower, which must then be a vision transformer."""
        return self.nodes[0] in ("MAPLE", "PROMPTSRC")

    @property
    def registry_name(self) -> str:
        """The name in Dassl's registry, where CoOp and its forks already use some of our names."""
        return f"Noisy{self.name}" if self.name in ("ZeroshotCLIP", "CoOp", "MaPLe", "PromptSRC") else self.name


METHODS: dict[str, Method] = {}


def load_part(part: Part) -> Any:
    """Return the class or function that `part` is or names."""
    return resolve_name(part) if isinstance(part, str) else part


def find_method(name: str) -> Method:
    """Return the method whose name or Dassl name is `name`, ignoring case and hyphens."""
    for method in METHODS.values():
        if name.replace("-", "").lower() in (method.name.lower(), method.registry_name.lower()):
            return method
    raise UserError(f"{make_unknown_name_error('trainer', name, METHODS)} For one of your own, give --plugin.")


def get_caller_module() -> str:
    """Return the name of the module that called the caller of this function."""
    frame: Any = inspect.currentframe()
    return frame.f_back.f_back.f_globals.get("__name__", "__main__")


def check_new_name(name: str, added_by: str, owners: dict[str, str]) -> None:
    """Raise `UserError` unless the module `added_by` may register `name`, which goes into paths and config keys.

    `owners` maps each name that is registered so far to the module that registered it.
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UserError(f"{added_by} adds '{name}'. A name must be letters, digits and _, starting with a letter.")
    for existing_name, owner in owners.items():
        # A script may also be imported under its own name, and a notebook cell may be run again.
        involves_script = bool({"__main__", "__mp_main__"} & {owner, added_by})
        has_same_owner = owner == added_by or (involves_script and not owner.startswith("noisyprompt."))
        if existing_name.lower() == name.lower() and not (existing_name == name and has_same_owner):
            raise UserError(f"{added_by} adds '{name}', but {owner} has added '{existing_name}'. Choose another name.")


def add_method(
    name: str, *, like: str = "", options: type | None = None, settings: Mapping[str, Any] | None = None, **parts: Any
) -> None:
    """Register the trainer `name`: the method `like`, with `parts` replacing its `model`, `denoiser`, `loss` or `run`.

    `options` is a frozen dataclass. Its fields become the keys `TRAINER.<NAME>.<FIELD>`, in upper case.
    `settings`, by dotted key, override the recipe of `like`.
    """
    added_by = get_caller_module()
    owners = {alias: method.added_by for method in METHODS.values() for alias in (method.name, method.registry_name)}
    check_new_name(name, added_by, owners)
    base = find_method(like) if like else Method(name, model="" if "run" in parts else COOP_MODEL)
    method = replace(base, name=name, options=options, added_by=added_by, **parts)
    if not method.learns_prompts and {"denoiser", "loss"} & parts.keys():
        raise UserError(f"{name} has no prompt model, so nothing would use its denoiser or loss. Give like='CoOp'.")
    if options:
        node = add_options(f"TRAINER.{name.upper()}", options).removeprefix("TRAINER.")
        method = replace(method, nodes=tuple(dict.fromkeys((*method.nodes, node))))
    overrides = {key: validate_setting(key, value) for key, value in (settings or {}).items()}
    METHODS[name] = replace(method, settings=tuple((dict(base.settings) | overrides).items()))


def _add_model_family(suffix: str, model: str, node: str, preset: str) -> None:
    """Register the prompt `model` alone, with PTNL and with PoND. The last two names end in `suffix`."""
    base_name = suffix or "CoOp"
    add_method(base_name, model=model, nodes=(node,), preset=preset)
    add_method(f"PTNL{suffix}", like=base_name, loss=f"{_LOSSES_MODULE}:compute_ptnl_loss", options=PTNLOptions)
    add_method(
        f"PoND{suffix}",
        like=base_name,
        denoiser="noisyprompt.denoise.pond:PoND",
        loss=f"{_LOSSES_MODULE}:compute_pond_loss",
        options=PoNDOptions,
    )


add_method("ZeroshotCLIP", run="noisyprompt.training.training_free:ZeroShotRun")
_add_model_family("", COOP_MODEL, "COOP", "PoND/rn50")
_add_model_family("MaPLe", "noisyprompt.prompts.maple:MaPLe", "MAPLE", "PoNDMaPLe/vit_b16")
_add_model_family("PromptSRC", "noisyprompt.prompts.promptsrc:PromptSRC", "PROMPTSRC", "PoNDPromptSRC/vit_b16")
add_method(
    "NLPrompt",
    denoiser="noisyprompt.denoise.nlprompt:NLPrompt",
    loss=f"{_LOSSES_MODULE}:compute_nlprompt_loss",
    options=NLPromptOptions,
    preset="NLPrompt/rn50",
)
add_method(
    "TecoPrompt",
    denoiser="noisyprompt.denoise.tecoprompt:TecoPrompt",
    loss="noisyprompt.denoise.tecoprompt:compute_loss",
    options=TecoPromptOptions,
    preset="NLPrompt/rn50",
)
add_method(
    "JoAPR",
    denoiser="noisyprompt.denoise.joapr:JoAPR",
    loss="noisyprompt.denoise.joapr:compute_loss",
    options=JoAPROptions,
    preset="NLPrompt/rn50",
)
add_method(
    "NAMVP",
    model="noisyprompt.prompts.namvp:NAMVPPrompts",
    denoiser="noisyprompt.denoise.namvp:NAMVP",
    loss=f"{_LOSSES_MODULE}:compute_namvp_loss",
    nodes=("NAMVP",),
)
add_method("KernelEM", run=KERNEL_EM_RUN, options=KernelEMOptions)
add_method("KernelEMCoOp", denoiser=KERNEL_EM_DENOISER, options=KernelEMOptions)
