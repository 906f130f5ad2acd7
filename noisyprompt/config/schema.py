"""The config as a tree of frozen dataclasses. Free of torch.

A field's key is its path in upper case: `config.optim.lr` is `OPTIM.LR`. Keys and field order are stored in `run.json`,
and the keys that Dassl or its forks define keep their names and defaults. `docs/config.md` explains each.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from operator import attrgetter
from typing import Annotated, Any, Literal

from yacs.config import CfgNode

from noisyprompt._internal.errors import UserError
from noisyprompt.config.constraints import (
    DEFAULT_ONLY,
    Constraint,
    Fraction,
    Key,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    require_minimum,
    require_numbers,
)
from noisyprompt.config.method_options import (
    CoOpOptions,
    JoAPROptions,
    MaPLeOptions,
    NAMVPOptions,
    NLPromptOptions,
    PoNDOptions,
    PromptSRCOptions,
    PTNLOptions,
    TecoPromptOptions,
)
from noisyprompt.config.settings import Settings, flatten_settings, nest_settings
from noisyprompt.kernel_em.options import KernelEMOptions
from noisyprompt.noise.synthetic import NOISE_TYPES

# In `DATASET.NOISE_FILE`, this placeholder is replaced by the run's seed.
SEED_PLACEHOLDER = "{seed}"
# The name under which `Config.evaluated_run` is stored.
_EVALUATED_RUN_KEY = "EVALUATED_RUN"

_VIEWS = Constraint(
    "'fresh' or a number of cached crops from 0 to 1000",
    lambda value: value == "fresh" or (type(value) is int and 0 <= value <= 1000),
)
# Dassl's augmentations in the order in which it applies them, each with the fields of `InputConfig` that it reads.
AUGMENTATION_FIELDS = {
    "random_translation": (),
    "random_crop": ("crop_padding",),
    "imagenet_policy": (),
    "cifar10_policy": (),
    "svhn_policy": (),
    "randaugment": ("randaugment_n", "randaugment_m"),
    "randaugment_fixmatch": ("randaugment_n",),
    "randaugment2": ("randaugment_n",),
    "colorjitter": ("colorjitter_b", "colorjitter_c", "colorjitter_s", "colorjitter_h"),
    "randomgrayscale": ("rgs_p",),
    "gaussian_blur": ("gb_p",),
    "cutout": ("cutout_n", "cutout_len"),
    "gaussian_noise": ("gn_mean", "gn_std"),
}
_RANDOM_TRANSFORMS = ("random_resized_crop", "random_flip", *AUGMENTATION_FIELDS)
_TRANSFORMS = Constraint(
    "a list that contains 'normalize'", lambda value: "normalize" in value, (*_RANDOM_TRANSFORMS, "normalize")
)
_CROP_SCALE = require_numbers(
    "(low, high) within 0 to 1", lambda value: len(value) == 2 and 0 < value[0] <= value[1] <= 1
)
_IMAGE_SIZE = require_numbers("two numbers", lambda value: len(value) in (0, 2))
_CHANNEL_VALUES = require_numbers("three numbers", lambda value: len(value) in (0, 3))
_TEMPLATE = Constraint("a sentence with {} for the class name", lambda value: not value or "{}" in value)


@dataclass(frozen=True)
class DatasetConfig:
    """`DATASET`: the data, its sampling and its label noise."""

    root: str = ""
    name: str = ""
    num_shots: Annotated[int, require_minimum(-1)] = -1
    subsample_classes: Literal["all", "base", "new"] = "all"
    noise_rate: Fraction = 0.0
    noise_type: Annotated[str, Constraint(choices=NOISE_TYPES)] = "sym"
    noise_model: Annotated[str, Constraint("one encoder", bool)] = "RN50"
    noise_file: str = ""
    test_data: str = ""
    images: str = ""
    path_column: str = ""
    label_column: str = ""
    decisions: str = ""
    class_names: str = ""
    descriptions: str = ""
    template: Annotated[str, _TEMPLATE] = ""
    source_domains: Annotated[tuple[str, ...], DEFAULT_ONLY] = ()
    target_domains: Annotated[tuple[str, ...], DEFAULT_ONLY] = ()

    def __post_init__(self) -> None:
        if self.noise_file and self.noise_rate:
            raise UserError("DATASET.NOISE_FILE holds the noisy labels already. Leave DATASET.NOISE_RATE at 0.")


@dataclass(frozen=True)
class InputConfig:
    """`INPUT`: image preprocessing and augmentation."""

    views: Annotated[int | str, _VIEWS] = "fresh"
    transforms: Annotated[tuple[str, ...], _TRANSFORMS] = ("normalize",)
    rrcrop_scale: Annotated[tuple[float, float], _CROP_SCALE] = (0.08, 1.0)
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    resize_mode: Literal["auto", "crop", "squash"] = "auto"
    # `size`, `pixel_mean` and `pixel_std` are checked against the backbone. If empty, its values apply.
    size: Annotated[tuple[int, ...], _IMAGE_SIZE] = ()
    pixel_mean: Annotated[tuple[float, ...], _CHANNEL_VALUES] = ()
    pixel_std: Annotated[tuple[float, ...], _CHANNEL_VALUES] = ()
    no_transform: Annotated[bool, DEFAULT_ONLY] = False
    # Added to `transforms` in every view of an image except the first.
    strong_transforms: Annotated[tuple[str, ...], Constraint(choices=_RANDOM_TRANSFORMS)] = ()
    crop_padding: NonNegativeInt = 4
    randaugment_n: NonNegativeInt = 2
    randaugment_m: Annotated[int, Constraint("from 0 to 30", lambda value: 0 <= value <= 30)] = 10
    colorjitter_b: NonNegativeFloat = 0.4
    colorjitter_c: NonNegativeFloat = 0.4
    colorjitter_s: NonNegativeFloat = 0.4
    colorjitter_h: Annotated[float, Constraint("from 0 to 0.5", lambda value: 0 <= value <= 0.5)] = 0.1
    rgs_p: Fraction = 0.2
    gb_p: Fraction = 0.5
    cutout_n: NonNegativeInt = 1
    cutout_len: NonNegativeInt = 16
    gn_mean: float = 0.0
    gn_std: NonNegativeFloat = 0.15

    def __post_init__(self) -> None:
        if self.views == 0 and (self.strong_transforms or AUGMENTATION_FIELDS.keys() & self.transforms):
            raise UserError(
                "INPUT.VIEWS is 0, which trains on center crops without augmentation. Set it above 0, or to fresh."
            )


@dataclass(frozen=True)
class TrainLoaderConfig:
    """`DATALOADER.TRAIN_X`: the batches of training images."""

    batch_size: PositiveInt = 32
    sampler: Literal["RandomSampler", "RandomClassSampler"] = "RandomSampler"
    n_ins: PositiveInt = 16

    def __post_init__(self) -> None:
        if self.sampler == "RandomClassSampler" and self.batch_size % self.n_ins:
            raise UserError(
                f"DATALOADER.TRAIN_X.BATCH_SIZE ({self.batch_size}) must be a multiple of DATALOADER.TRAIN_X.N_INS "
                f"({self.n_ins}), the samples of each class in a batch of RandomClassSampler."
            )


@dataclass(frozen=True)
class TestLoaderConfig:
    """`DATALOADER.TEST`: the batches of test images."""

    batch_size: PositiveInt = 32
    sampler: Annotated[str, DEFAULT_ONLY] = "SequentialSampler"


@dataclass(frozen=True)
class DataLoaderConfig:
    """`DATALOADER`: batching."""

    num_workers: NonNegativeInt = 4
    train_x: TrainLoaderConfig = field(default_factory=TrainLoaderConfig)
    test: TestLoaderConfig = field(default_factory=TestLoaderConfig)
    k_transforms: PositiveInt = 1
    return_img0: Annotated[bool, DEFAULT_ONLY] = False


@dataclass(frozen=True)
class BackboneConfig:
    """`MODEL.BACKBONE`: the frozen encoders."""

    name: str = ""
    pretrained: Annotated[bool, DEFAULT_ONLY] = True


@dataclass(frozen=True)
class HeadConfig:
    """`MODEL.HEAD`: Dassl's classification head, which no method here has."""

    name: Annotated[str, DEFAULT_ONLY] = ""


@dataclass(frozen=True)
class ModelConfig:
    """`MODEL`: the encoders and the initial prompts."""

    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    init_weights: str = ""


@dataclass(frozen=True)
class OptimConfig:
    """`OPTIM`: the optimizer and the learning rate schedule."""

    name: Literal["adam", "amsgrad", "adamw", "radam", "rmsprop", "sgd"] = "adam"
    lr: PositiveFloat = 0.0003
    max_epoch: PositiveInt = 10
    weight_decay: NonNegativeFloat = 5e-4
    momentum: Fraction = 0.9
    sgd_dampning: Fraction = 0.0  # Dassl's spelling.
    sgd_nesterov: bool = False
    rmsprop_alpha: Fraction = 0.99
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.999
    staged_lr: Annotated[bool, DEFAULT_ONLY] = False
    new_layers: Annotated[tuple[str, ...], DEFAULT_ONLY] = ()
    base_lr_mult: Annotated[float, DEFAULT_ONLY] = 0.1
    lr_scheduler: Literal["single_step", "multi_step", "cosine"] = "single_step"
    stepsize: Annotated[tuple[int, ...], require_numbers("one or more epochs", bool)] = (-1,)
    gamma: PositiveFloat = 0.1
    warmup_epoch: Annotated[int, require_minimum(-1)] = -1
    warmup_type: Literal["linear", "constant"] = "linear"
    warmup_cons_lr: NonNegativeFloat = 1e-5
    warmup_min_lr: NonNegativeFloat = 1e-5
    warmup_recount: Annotated[bool, DEFAULT_ONLY] = True

    def __post_init__(self) -> None:
        if self.sgd_nesterov and (self.sgd_dampning or not self.momentum):
            raise UserError("OPTIM.SGD_NESTEROV needs OPTIM.MOMENTUM above 0 and OPTIM.SGD_DAMPNING 0.")


@dataclass(frozen=True)
class TrainConfig:
    """`TRAIN`: how often training saves and logs."""

    checkpoint_freq: NonNegativeInt = 0
    print_freq: PositiveInt = 10
    count_iter: Annotated[str, DEFAULT_ONLY] = "train_x"


@dataclass(frozen=True)
class TestConfig:
    """`TEST`: the evaluation after training."""

    evaluator: Annotated[str, DEFAULT_ONLY] = "Classification"
    split: Literal["test", "val"] = "test"
    final_model: Literal["last_step", "best_val"] = "last_step"
    no_test: bool = False
    per_class_result: bool = False
    compute_cmat: bool = False


@dataclass(frozen=True)
class TrainerConfig:
    """`TRAINER`: the method's name, and the options of every built-in method."""

    name: str = ""
    coop: CoOpOptions = field(default_factory=CoOpOptions)
    maple: MaPLeOptions = field(default_factory=MaPLeOptions)
    promptsrc: PromptSRCOptions = field(default_factory=PromptSRCOptions)
    ptnl: PTNLOptions = field(default_factory=PTNLOptions)
    pond: PoNDOptions = field(default_factory=PoNDOptions)
    namvp: NAMVPOptions = field(default_factory=NAMVPOptions)
    nlprompt: NLPromptOptions = field(default_factory=NLPromptOptions)
    kernelem: KernelEMOptions = field(default_factory=KernelEMOptions)
    tecoprompt: TecoPromptOptions = field(default_factory=TecoPromptOptions)
    joapr: JoAPROptions = field(default_factory=JoAPROptions)


@dataclass(frozen=True)
class Config:
    """A run's config. `run_config.build_config` and `resolve.resolve_config` create one from unvalidated settings."""

    version: Annotated[int, DEFAULT_ONLY] = 1
    output_dir: Annotated[str, Constraint("a directory", bool)] = "./output"
    resume: str = ""
    seed: Annotated[int, Constraint("from -1 to 4294967295", lambda value: -1 <= value < 2**32)] = -1
    use_cuda: bool = True
    verbose: bool = True
    accept_code_change: bool = False
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    input: InputConfig = field(default_factory=InputConfig)
    dataloader: DataLoaderConfig = field(default_factory=DataLoaderConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    test: TestConfig = field(default_factory=TestConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    # The (dotted key, value) pairs of the options of the plugins that the run uses.
    plugin_settings: tuple[tuple[str, Any], ...] = field(default=(), metadata={"is_key": False})
    # For a sweep's evaluation, the directory of the run that it evaluates. Users do not set it.
    evaluated_run: str = field(default="", metadata={"is_key": False})

    def __post_init__(self) -> None:
        if self.input.strong_transforms and self.dataloader.k_transforms == 1:
            raise UserError(
                "INPUT.STRONG_TRANSFORMS applies from the second view on. Set DATALOADER.K_TRANSFORMS to 2 or more."
            )

    @classmethod
    def from_node(cls, node: Mapping[str, Any]) -> Config:
        """Return the config that `node` holds, nested or by dotted key. Missing keys take their defaults.

        `node` is the output of a `to_` method or a stored config, so its values are not parsed again.
        """
        # JSON stores tuples as lists.
        settings: Settings = {
            key: tuple(value) if isinstance(value, list) else value for key, value in flatten_settings(node).items()
        }
        return cls(
            **_read_fields(cls, "", settings),
            plugin_settings=tuple((key, value) for key, value in settings.items() if is_plugin_key(key)),
            evaluated_run=settings.get(_EVALUATED_RUN_KEY, ""),
        )

    def to_settings(self) -> Settings:
        """Return every value by its dotted key."""
        settings = dict(zip(BUILT_IN_KEYS, _get_built_in_values(self), strict=True))
        settings.update(self.plugin_settings)
        if self.evaluated_run:
            settings[_EVALUATED_RUN_KEY] = self.evaluated_run
        return settings

    def to_dict(self) -> dict[str, Any]:
        """Return nested dictionaries with upper-case keys, as `run.json` and `result.json` store the config."""
        return nest_settings(self.to_settings())

    def to_node(self) -> CfgNode:
        """Return a frozen yacs node, as the plugin interface takes the config."""
        node = CfgNode(self.to_dict())
        node.freeze()
        return node

    def with_settings(self, settings: Mapping[str, Any]) -> Config:
        """Return a copy in which `settings`, by dotted key and already of the right types, replace their values."""
        if unknown_keys := [key for key in settings if key not in BUILT_IN_KEYS and not is_plugin_key(key)]:
            raise KeyError(unknown_keys[0])
        return Config.from_node({**self.to_settings(), **settings})


@cache
def _get_layout(node_class: type, prefix: str) -> dict[str, tuple[str, Key | type]]:
    """Map each field of `node_class` to its dotted key under `prefix`, and its `Key` or nested dataclass."""
    layout: dict[str, tuple[str, Key | type]] = {}
    for node_field in fields(node_class):
        if node_field.metadata.get("is_key", True):
            child = node_field.type
            entry = child if isinstance(child, type) and is_dataclass(child) else Key.from_field(node_field)
            layout[node_field.name] = prefix + node_field.name.upper(), entry
    return layout


def _read_fields(node_class: type, prefix: str, settings: Settings) -> dict[str, Any]:
    """Return the constructor arguments of `node_class` from the `settings` under `prefix`."""
    return {
        name: settings.get(key, entry.default)
        if isinstance(entry, Key)
        else entry(**_read_fields(entry, f"{key}.", settings))
        for name, (key, entry) in _get_layout(node_class, prefix).items()
    }


def _iterate_keys(node_class: type, prefix: str) -> Iterator[tuple[str, Key]]:
    for key, entry in _get_layout(node_class, prefix).values():
        if isinstance(entry, Key):
            yield key, entry
        else:
            yield from _iterate_keys(entry, f"{key}.")


BUILT_IN_KEYS: Mapping[str, Key] = dict(_iterate_keys(Config, ""))
# The node of each built-in method's options dataclass, such as `TRAINER.POND`.
BUILT_IN_OPTION_NODES: Mapping[type, str] = {
    entry: key for key, entry in _get_layout(TrainerConfig, "TRAINER.").values() if not isinstance(entry, Key)
}
_get_built_in_values = attrgetter(*map(str.lower, BUILT_IN_KEYS))


def is_plugin_key(key: str) -> bool:
    """Return whether the dotted `key` of one of our configs is an option of a plugin, loaded or not."""
    return key not in BUILT_IN_KEYS and key.count(".") == 2 and key.startswith(("TRAINER.", "DATASET."))
