"""Register our trainers, config keys, datasets and hooks with Dassl."""

from typing import Any

from dassl.data.datasets import DATASET_REGISTRY
from dassl.engine import TRAINER_REGISTRY

from noisyprompt.config.methods import METHODS
from noisyprompt.dassl.config import add_config_keys
from noisyprompt.dassl.data import EXTRA_DATASET_NAMES, ExtraDataset
from noisyprompt.dassl.denoising import DenoiserMixin
from noisyprompt.dassl.noise import NoiseCheckMixin, NoisyDatasetMixin
from noisyprompt.dassl.trainers import create_trainer_class
from noisyprompt.plugins import load_plugins
from noisyprompt.training.run import Run

_registered_method_names: set[str] = set()


class _EndMarkerMixin:
    """Prints the line that the `parse_test_res.py` of MaPLe and PromptSRC waits for. Dassl prints only CoOp's."""

    def after_train(self) -> None:
        print("Finished training")
        super().after_train()  # type: ignore[misc]


def register_all() -> None:
    """Register the installed plugins, all methods and our datasets, and add noise and denoising to the project's."""
    load_plugins()
    register_new_methods()
    datasets = {name: type(name, (ExtraDataset,), {}) for name in EXTRA_DATASET_NAMES}
    _register_without_override(DATASET_REGISTRY, datasets, prefix="")
    _add_mixins_on_lookup(DATASET_REGISTRY, NoisyDatasetMixin)
    _add_mixins_on_lookup(TRAINER_REGISTRY, DenoiserMixin, NoiseCheckMixin, _EndMarkerMixin)


def register_new_methods() -> None:
    """Register the config keys and the methods that have been added since the last call."""
    add_config_keys()
    methods = [method for name, method in METHODS.items() if name not in _registered_method_names]
    _registered_method_names.update(METHODS)
    trainers = {method.registry_name: create_trainer_class(method) for method in methods}
    _register_without_override(TRAINER_REGISTRY, trainers, prefix="Noisy")


def _add_mixins_on_lookup(registry: Any, *mixins: type) -> None:
    """Make `registry.get`, which `build_dataset` and `build_trainer` call, subclass its result with `mixins`."""
    get_class = registry.get

    def get_class_with_mixins(name: str) -> Any:
        cls = get_class(name)
        if not isinstance(cls, type) or issubclass(cls, (Run, *mixins)):  # Our runs add their own noise.
            return cls
        return type(cls.__name__, (*mixins, cls), {"__module__": cls.__module__})

    registry.get = get_class_with_mixins


def _register_without_override(registry: Any, classes: dict[str, type], *, prefix: str) -> None:
    """Add `classes` by name to the Dassl `registry`, leaving the project every name that it registers, now or later.

    On a name clash, our class is registered with `prefix` before its name, or not at all if `prefix` is empty.
    """
    register = registry._do_register
    replaceable_classes: dict[str, type] = {}

    def register_with_prefix(name: str, cls: type) -> None:
        if prefix and prefix + name not in registry.registered_names():
            register(prefix + name, cls)

    def register_project_class(name: str, cls: type, force: bool = False) -> None:
        if replaced_class := replaceable_classes.pop(name, None):
            register_with_prefix(name, replaced_class)
        register(name, cls, force=force or bool(replaced_class))

    for name, cls in classes.items():
        if name in registry.registered_names():
            register_with_prefix(name, cls)
        else:
            register(name, cls)
            replaceable_classes[name] = cls
    registry._do_register = register_project_class
