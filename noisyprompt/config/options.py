"""Derive from a `Config` the options that the packages below `config` take."""

from yacs.config import CfgNode

from noisyprompt.config.keys import read_options
from noisyprompt.config.methods import METHODS
from noisyprompt.config.schema import BUILT_IN_OPTION_NODES, SEED_PLACEHOLDER, Config
from noisyprompt.config.settings import nest_settings
from noisyprompt.data.source import DatasetSource
from noisyprompt.encoders.noise_encoder import NoiseEncoder
from noisyprompt.kernel_em.options import KernelEMOptions
from noisyprompt.noise.synthetic import NOISE_TYPES
from noisyprompt.tasks.options import TaskOptions


def get_dataset_source(config: Config) -> DatasetSource:
    """Return where the dataset of `config` is, and how to read it."""
    dataset = config.dataset
    return DatasetSource(
        dataset.name,
        dataset.root,
        dataset.test_data,
        dataset.images,
        dataset.path_column,
        dataset.label_column,
        dataset.decisions,
    )


def get_task_options(config: Config) -> TaskOptions:
    """Return how `config` samples its dataset, adds label noise and names the classes."""
    dataset = config.dataset
    options_class = NOISE_TYPES[dataset.noise_type].options if dataset.noise_rate else None
    return TaskOptions(
        source=get_dataset_source(config),
        seed=config.seed,
        shots=dataset.num_shots,
        class_subset=dataset.subsample_classes,
        noise_type=dataset.noise_type,
        noise_rate=dataset.noise_rate,
        noise_options=options_class and read_options(options_class, nest_settings(dict(config.plugin_settings))),
        feature_extractor=NoiseEncoder(dataset.noise_model, config.use_cuda),
        noise_file=dataset.noise_file.replace(SEED_PLACEHOLDER, str(config.seed)),
        template=dataset.template,
        class_names_file=dataset.class_names,
        descriptions=dataset.descriptions,
        selects_on_val=config.test.final_model == "best_val",
        tests_on_val=config.test.split == "val",
    )


def get_kernel_em_options(config: Config) -> KernelEMOptions:
    """Return `TRAINER.KERNELEM` of `config`, or the defaults for a method that only uses KernelEM as a fallback."""
    return config.trainer.kernelem if "KERNELEM" in METHODS[config.trainer.name].nodes else KernelEMOptions()


def is_squash_enabled(config: Config, *, is_user_data: bool) -> bool:
    """Return whether the run of `config` resizes whole images. By default KernelEM does, if `is_user_data`."""
    if config.input.resize_mode == "auto":
        return is_user_data and METHODS[config.trainer.name].supports_squash
    return config.input.resize_mode == "squash"


def get_method_node(config: Config) -> CfgNode:
    """Return the frozen node that the model, denoiser and loss of the method of `config` receive.

    The node omits other methods' options that differ from their defaults. Those options are not part of the run's
    identity, so runs that read them would share a directory and a table row.
    """
    tree = config.to_dict()
    for options_class, node in BUILT_IN_OPTION_NODES.items():
        name = node.removeprefix("TRAINER.")
        if name not in METHODS[config.trainer.name].nodes and getattr(config.trainer, name.lower()) != options_class():
            del tree["TRAINER"][name]
    method_node = CfgNode(tree)
    method_node.freeze()
    return method_node


def get_precision(config: Config) -> str:
    """Return the `PREC` that applies to the method of `config`: the one in the first of the method's `nodes`."""
    return config.to_settings()[f"TRAINER.{METHODS[config.trainer.name].nodes[0]}.PREC"]
