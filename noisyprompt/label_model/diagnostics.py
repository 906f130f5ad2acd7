"""Warnings about a KernelEM fit, for the audit and for training."""

from collections.abc import Iterable

from noisyprompt._internal.errors import format_truncated_list
from noisyprompt.data.classes import Classes
from noisyprompt.kernel_em.result import KernelEMFit

# Above this estimated error rate, results vary widely between samples of the same dataset.
MAX_STABLE_ERROR_RATE = 0.6
MAX_LISTED_CLASSES = 10


def _format_classes(class_indices: Iterable[int], classes: Classes) -> str:
    return format_truncated_list([f"'{classes.labels[index]}'" for index in class_indices], MAX_LISTED_CLASSES)


def format_class_warnings(fit: KernelEMFit, classes: Classes) -> tuple[str, ...]:
    """Return a message for each type of class-level error that `fit` found in `classes`, for a training run."""
    if not (diagnostics := fit.diagnostics):
        return ()
    findings = {
        "contain a cluster of other images, whose labels were ignored": [
            cluster.label for cluster in diagnostics.mixed_clusters
        ],
        "fit each other's names better than their own, so their names were ignored": diagnostics.misnamed_classes,
        "overlap other classes, so the classifier cannot tell them apart": list(diagnostics.mixtures),
    }
    return tuple(
        f"The classes {_format_classes(sorted(set(labels)), classes)} {finding}. `noisyprompt audit` shows the images."
        for finding, labels in findings.items()
        if labels
    )


def format_fit_warnings(fit: KernelEMFit, classes: Classes) -> tuple[str, ...]:
    """Return a message for each limit of `fit`: `classes` that it could not check, and an uncertain error rate."""
    warnings = []
    if fit.small_classes:
        warnings.append(
            f"The classes {_format_classes(fit.small_classes, classes)} have too few distinct images to check their "
            "labels against other images. Review them manually, or add images."
        )
    if fit.classifier.novel_class:
        warnings.append(
            "A cluster of similar images has labels that look random, so its images count as outliers. If they are of "
            "a class that is missing, add it. If their labels are right, the encoders miss the difference."
        )
    error_rate, max_error_rate = fit.label_posterior.error_rate, fit.error_rate_range[1]
    if error_rate > MAX_STABLE_ERROR_RATE:
        warnings.append(
            f"The fit may be unstable: about {error_rate:.0%} of the labels look wrong, and other images could give a "
            "clearly different result. More images, a larger backbone or better class names help."
        )
    elif fit.can_miss_errors:
        warnings.append(
            f"Up to {max_error_rate:.0%} of the labels may be wrong: the data does not determine whether more labels "
            "are wrong or their images are hard to classify. Review the audit report's sample to measure the rate."
        )
    return tuple(warnings)
