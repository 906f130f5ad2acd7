"""Encode one partition of a dataset into the feature cache."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from torch import Tensor

from noisyprompt._internal.cache_directory import get_size_limit_bytes
from noisyprompt._internal.errors import UserError
from noisyprompt._internal.progress import create_progress_bar
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.config.methods import METHODS
from noisyprompt.config.options import get_dataset_source, is_squash_enabled
from noisyprompt.config.schema import Config
from noisyprompt.data.samples import ImageSamples, Samples
from noisyprompt.encoders.backbone import Backbone
from noisyprompt.encoders.class_text import encode_mean_prompts
from noisyprompt.precompute.partition import EncodingPartition
from noisyprompt.tasks.loading import load_dataset
from noisyprompt.training.factory import build_model, load_backbone
from noisyprompt.training.images import TrainingImageLoader

IMAGES_PER_CHUNK = 2048
# The number of images from which the cache size of the whole dataset is estimated.
PROBE_IMAGE_COUNT = 8


class EncodingResult(NamedTuple):
    """The result of encoding one partition."""

    # The number of forward passes of an image through a model, which is the number of cache misses.
    encoded_count: int
    # The device type and the precision, such as "a GPU in float16". The cache keeps separate features for each.
    device_description: str


def encode_partition(partition: EncodingPartition) -> EncodingResult:
    """Encode the features of `partition` that are not cached yet, and return how many and on which device."""
    config = partition.config
    squash = is_squash_enabled(config, is_user_data=config.dataset.name not in CATALOG)
    backbone = load_backbone(config).with_squash(squash)
    embedded = load_dataset(get_dataset_source(config)).storage.embedded if partition.has_embedded_images else {}
    initial_count = _count_encoded_images(backbone)
    learns_prompts = METHODS[config.trainer.name].learns_prompts
    input_kind = build_model(config, partition.classes).image_input if learns_prompts else ""

    def encode_images(paths: Sequence[str], *, for_training: bool) -> int:
        """Encode the images at `paths`, and return the size of their features in bytes."""
        samples = ImageSamples(list(paths), embedded)
        features = _iterate_features(config, backbone, samples, input_kind, for_training=for_training)
        return sum(tensor.nbytes for tensor in features)

    subsets = [
        (partition.train_paths, partition.total_train_count, True),
        (partition.other_paths, partition.total_other_count, False),
    ]
    required_bytes = 0.0
    for paths, total_count, for_training in subsets:
        if probe_paths := paths[:PROBE_IMAGE_COUNT]:
            required_bytes += total_count * encode_images(probe_paths, for_training=for_training) / len(probe_paths)
    _check_cache_capacity(required_bytes)
    image_count = len(partition.train_paths) + len(partition.other_paths)
    with create_progress_bar("Encoding", image_count, "image") as progress_bar:
        for paths, _, for_training in subsets:
            for chunk in batched(paths, IMAGES_PER_CHUNK):
                encode_images(chunk, for_training=for_training)
                progress_bar.update(len(chunk))
    if partition.descriptions is not None:
        for source in backbone.text_sources.values():
            encode_mean_prompts(source, partition.classes, partition.descriptions)
    return EncodingResult(_count_encoded_images(backbone) - initial_count, _describe_device(backbone))


def _iterate_features(
    config: Config, backbone: Backbone, samples: Samples, input_kind: str, *, for_training: bool
) -> Iterator[Tensor]:
    """Yield every tensor that a run or an audit reads from the cache for `samples`.

    `input_kind` is the prompt model's `image_input`, or "" for a method that learns no prompts.
    """
    # On user data, KernelEM estimates the class prior even for a model that reads patches.
    if input_kind != "patches" or config.dataset.name not in CATALOG:
        for source in backbone.sources.values():
            yield from source.get_image_features(samples).values()
    if input_kind in ("features", "patches"):
        loader = TrainingImageLoader(config, backbone.get_clip_source(), samples, input_kind)
        views = [loader.center_view] if input_kind == "patches" else []
        training_views = dict.fromkeys(loader.views + loader.other_view_loader.views)
        views += [view for view in training_views if for_training and view != loader.center_view]
        for view in views:
            yield from loader.read_features(view)


def _count_encoded_images(backbone: Backbone) -> int:
    return sum(source.encoded_image_count for source in backbone.sources.values())


def _describe_device(backbone: Backbone) -> str:
    dtypes = dict.fromkeys(str(source.encoder.dtype).removeprefix("torch.") for source in backbone.sources.values())
    return f"{'a GPU' if backbone.device.type == 'cuda' else 'a CPU'} in {' and '.join(dtypes)}"


def _check_cache_capacity(required_bytes: float) -> None:
    """Raise `UserError` if `required_bytes` exceeds the cache's limit, since new features would evict earlier ones."""
    limit_bytes = get_size_limit_bytes()
    if required_bytes > limit_bytes:
        raise UserError(
            f"The features need {required_bytes / 10**9:.3g} GB, and the cache's limit is {limit_bytes / 10**9:g} GB. "
            "Set NOISYPROMPT_CACHE_GB higher, for this command and for those that follow."
        )
