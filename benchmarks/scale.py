"""Large problems on synthetic features. Each case is a process of its own, so that its peak memory is known."""

import itertools
import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from timing import print_measurement, time_process

from noisyprompt import KernelEMClassifier
from noisyprompt.config.run_config import build_config
from noisyprompt.encoders.optimized_encoder import ClipEncoder
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.training.trainer import Trainer

FEATURE_DIM = 1024


def measure_kernel_em(context):
    for sample_count, class_count, target_seconds in context.select_size(
        [(1600, 100, 2), (25_000, 1000, None), (100_000, 1000, 300)], [(100, 5, None)]
    ):
        _, memory = time_process(sys.executable, __file__, "fit", sample_count, class_count, target_seconds or 0)
        print_measurement("  peak memory", memory, "GB", upper_bound=6)


def measure_many_classes(context):
    """Compare test accuracy with scikit-learn's on 1,000 clean classes, then measure the cost of 3,000 classes."""
    class_count = context.select_size(1000, 5)
    for shots in (5, 16):
        time_process(sys.executable, __file__, "compare", shots, class_count)
    (seconds, memory), (more_seconds, more_memory) = (
        time_process(sys.executable, __file__, "fit", 9 * class_count, count, 0)
        for count in (class_count, 3 * class_count)
    )
    print_measurement("Three times the scores: time", more_seconds / seconds, "x", upper_bound=3)
    print_measurement(f"  memory ({memory:.1f} and {more_memory:.1f} GB)", more_memory / memory, "x", upper_bound=3)


def measure_imagenet(context):
    """Measure peak memory at 1,000 classes, 16 shots and 50,000 test images, in two epochs of two steps."""
    for name in ("PoND", "NAMVP"):
        names = [*context.read_class_names("imagenet"), "extra thing", "other thing"]
        dataset = context.write_images("imagenet", names, {"train": 16, "test": 50}, (8, 8))
        seconds, memory = time_process(
            sys.executable,
            __file__,
            "train",
            name,
            dataset,
            context.get_backbone("rn50"),
            context.reset_output_directory(),
        )
        print_measurement(f"{name} at ImageNet's size: {seconds:.0f} s, peak memory", memory, "GB", upper_bound=8)
        context.clear_cache()


def _run_fit(sample_count, class_count, target_seconds):
    torch.manual_seed(0)
    centers, true_labels = torch.randn(class_count, FEATURE_DIM), torch.arange(sample_count) % class_count
    features = F.normalize(torch.randn(sample_count, FEATURE_DIM).mul_(3).add_(centers[true_labels]))
    text_features = F.normalize(centers + 8 * torch.randn(3, class_count, FEATURE_DIM), dim=-1)
    given_labels = torch.where(torch.rand(sample_count) < 0.4, torch.randint(class_count, (sample_count,)), true_labels)
    given_labels[:class_count] = true_labels[:class_count]  # So that every class has a label.
    start_time = time.perf_counter()
    accuracy = (
        KernelEMClassifier(text_features.numpy()).fit(features.numpy(), given_labels.numpy()).predicted_labels_
        == true_labels.numpy()
    ).mean()
    title = f"KernelEM, {sample_count:,} images of {class_count:,} classes ({accuracy:.1%} right)"
    print_measurement(title, time.perf_counter() - start_time, "s", upper_bound=target_seconds)


def _run_comparison(shots, class_count):
    torch.manual_seed(0)
    centers, true_labels = torch.randn(class_count, FEATURE_DIM), torch.arange(class_count).repeat(shots + 10)
    features, true_labels = (
        F.normalize(centers[true_labels] + 4.5 * torch.randn(len(true_labels), FEATURE_DIM)).numpy(),
        true_labels.numpy(),
    )
    test_count = 10 * class_count
    train_features, test_features, labels, test_labels = (
        features[test_count:],
        features[:test_count],
        true_labels[test_count:],
        true_labels[:test_count],
    )
    start_time = time.perf_counter()
    accuracy = 100 * KernelEMClassifier().fit(train_features, labels).score(test_features, test_labels)
    seconds = time.perf_counter() - start_time
    ridge_model = KernelRidge(alpha=0.15, kernel="rbf", gamma=0.25).fit(
        train_features, np.eye(class_count, dtype=np.float32)[labels]
    )
    ridge_accuracy = 100 * (ridge_model.predict(test_features).argmax(1) == test_labels).mean()
    # The logistic baseline's `alpha` is tuned on the test set. With the default `tol`, it stops before its first step.
    baselines = (LogisticRegression(alpha=alpha, tol=1e-6) for alpha in (1, 0.1))
    logistic_accuracy = max(
        100 * baseline.fit(train_features, labels).score(test_features, test_labels) for baseline in baselines
    )
    title = f"{shots} shots in {seconds:.0f} s (exact ridge {ridge_accuracy:.1f}, logistic {logistic_accuracy:.1f})"
    print_measurement(title, accuracy, "%", lower_bound=round(max(ridge_accuracy, logistic_accuracy) - 1, 1))


def _run_training(name, dataset, backbone, output):
    def make_features(self, images, *, patches=False):
        features = F.normalize(
            torch.randn(
                len(images), *[50] * patches, self.clip.text_tower.projection.shape[-1], device=self.clip.device
            ),
            dim=-1,
        )
        return features.half() if patches else features

    class TwoStepTrainer(Trainer):
        def iterate_batches(self):
            return itertools.islice(super().iterate_batches(), 2)

    ClipFeatureSource.encode_pixels, ClipEncoder.encode_images = (
        make_features,
        lambda self, images: {"output": make_features(self, images)},
    )
    settings = {"TRAINER.NAME": name, "DATASET.NAME": dataset, "MODEL.BACKBONE.NAME": backbone, "OUTPUT_DIR": output}
    settings |= {"DATASET.NUM_SHOTS": 16, "DATASET.NOISE_RATE": 0.5, "OPTIM.MAX_EPOCH": 2}
    TwoStepTrainer(build_config(settings).to_node(), echo="none").train()


if __name__ == "__main__":
    sys.stdout = sys.stderr  # The parent discards standard output.
    case, *arguments = sys.argv[1:]
    if case == "train":
        _run_training(*arguments)
    else:
        {"fit": _run_fit, "compare": _run_comparison}[case](*map(int, arguments))
