"""The label model beside cleanlab and plain kernel ridge, on the same features. Needs `pip install cleanlab`.

Each DIRECTORY has CSV files with the columns filepath and label. The true labels of NAME.csv are in NAME.truth.csv, or
else in truth.csv, which also gives a clean case and synthetic corruptions. They are used for scoring only.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from label_cases import generate_corruptions, list_label_files, load_case, remove_classless_images
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict

from noisyprompt.auditing.findings import LabelFinding
from noisyprompt.auditing.review_sample import draw_review_sample
from noisyprompt.encoders.names import DEFAULT_BACKBONE
from noisyprompt.kernel_em import calibration, fit

REVIEW_SIZE, REVIEW_DRAWS = 100, 200
# Each alternative changes one constant from its default.
ALTERNATIVES = [
    ("posterior_weight", 0.5),
    ("posterior_weight", 1.0),
    ("min_learner_weight", 10.0),
    ("min_learner_weight", 14.0),
    ("weight_shrinkage", 0.0),
    ("ISSUE_ODDS_SLOPE", 150.0),
]
# A setting that flags more of a clean file, or of one of its classes, is not eligible.
MAX_CLEAN_FLAG_RATE, MAX_CLEAN_CLASS_FLAG_RATE = 0.03, 0.1


def score_method(case, suspicion, is_flagged):
    """Return the average precision of `suspicion`, the F1 of `is_flagged`, and its rates of false flags."""
    is_false = is_flagged & ~case.is_wrong
    class_rates = [is_false[case.given_labels == label].mean() for label in np.unique(case.given_labels)]
    metrics = {"false": is_false.mean(), "class_false": max(class_rates)}
    if case.is_wrong.any():
        metrics |= {"AP": average_precision_score(case.is_wrong, suspicion), "F1": f1_score(case.is_wrong, is_flagged)}
    return metrics


def score_kernel_em(case, result):
    """Return the metrics of the fit `result`. Outliers count as flagged."""
    posterior, (low, high) = result.label_posterior, result.error_rate_range
    metrics = score_method(
        case, -posterior.label_scores.numpy(), (posterior.is_label_issue | posterior.is_outlier).numpy()
    )
    return metrics | {"low": low, "high": high, "covered": low <= case.is_wrong.mean() <= high}


def score_plain_ridge(case):
    """One kernel, leave-one-out predictions of the given labels, and a flag wherever they contradict the label."""
    blocks, labels = case.get_standardized_blocks(), torch.from_numpy(case.given_labels)
    kernel = sum((rows @ rows.T - 1).exp() for rows in blocks) / len(blocks)
    inverse, targets = torch.linalg.inv(kernel + 0.5 * torch.eye(len(labels))), F.one_hot(labels).float()
    predictions = targets - inverse @ targets / inverse.diagonal()[:, None]
    margins = ((predictions - 9 * targets).amax(1) - (predictions * targets).sum(1)).numpy()
    return score_method(case, margins, margins > 0)


def score_cleanlab(case):
    """Five-fold logistic regression on the outputs or on all blocks, whichever is better in each metric."""
    from cleanlab.filter import find_label_issues

    labels, results = np.unique(case.given_labels, return_inverse=True)[1], []
    for blocks in ([blocks["output"] for blocks in case.features], case.get_standardized_blocks()):
        features, model = (
            (torch.cat(blocks, 1) / len(blocks) ** 0.5).numpy(),
            LogisticRegression(alpha=0.1, max_iter=1000),
        )
        probabilities = cross_val_predict(model, features, labels, cv=5, method="predict_proba")
        is_flagged = find_label_issues(labels, probabilities, n_jobs=1)
        results.append(score_method(case, -probabilities[np.arange(len(labels)), labels], is_flagged))
    return {name: (min if "false" in name else max)(result[name] for result in results) for name in results[0]}


def simulate_reviews(case, result):
    """Return how often the interval after a review has the true rate, and its width over a random sample's."""
    scores, rate = result.label_posterior.label_scores.tolist(), case.is_wrong.mean()
    findings, outcomes = [LabelFinding("", "", "", score, False, "train") for score in scores], []
    for draw in range(REVIEW_DRAWS):
        sample = draw_review_sample(findings, [f"{draw} {index}" for index in range(len(scores))])
        estimate = sample.estimate_error_rate(case.is_wrong[sample.indices[:REVIEW_SIZE]])
        wrong_count = np.random.default_rng(draw).choice(case.is_wrong, REVIEW_SIZE, replace=False).sum()
        interval = binomtest(int(wrong_count), REVIEW_SIZE).proportion_ci(method="wilson")
        outcomes.append(
            (estimate.low <= rate <= estimate.high, estimate.high - estimate.low, interval.high - interval.low)
        )
    coverage, width, random_width = np.mean(outcomes, 0)
    return {"covered": coverage, "width": width / random_width}


def format_class_issues(case, diagnostics):
    names = case.class_names
    mixed = [
        f"mixed {names[label]}: {name if isinstance(name, str) else names[name]}"
        for label, _, name in diagnostics.mixed_clusters
    ]
    mismatched = [f"mismatch {[names[label] for label in cycle]}" for cycle in diagnostics.name_assignments]
    overlapping = [
        f"overlap {names[label]}: {[names[other] for other in others]}"
        for label, others in diagnostics.mixtures.items()
    ]
    return "; ".join(mixed + mismatched + overlapping)


def print_means(title, results):
    """Print the mean of each metric over `results`, which map a method to its metrics."""
    print(title)
    for method in results[0]:
        names = dict.fromkeys(name for result in results for name in result[method])
        means = (
            f"{name} {np.mean([result[method][name] for result in results if name in result[method]]):.3f}"
            for name in names
        )
        print(f"  {method:9}", "  ".join(means), flush=True)


def compare_methods(files, corruptions, baselines):
    """Print the metrics of each of `files`, and their means for each type of `corruptions`."""
    by_corruption = defaultdict(list)
    for index, case in enumerate(files + corruptions):
        result = case.fit()
        metrics = {"KernelEM": score_kernel_em(case, result)} | {name: score(case) for name, score in baselines.items()}
        if index >= len(files):
            by_corruption[case.name].append(metrics)
            continue
        if case.is_wrong.any() and len(case.is_wrong) >= 5 * REVIEW_SIZE:
            metrics["review"] = simulate_reviews(case, result)
        issues = format_class_issues(case, result.diagnostics)
        print_means(
            f"{case.dataset}/{case.name}: {case.is_wrong.mean():.1%} of {len(case.is_wrong)} wrong. {issues}", [metrics]
        )
    for name, results in by_corruption.items():
        print_means(f"{name}: mean of {len(results)} datasets", results)


def override_constant(name, value):
    if name in fit.DAMPED_SELF_TRAINING._fields:
        return patch.object(fit, "DAMPED_SELF_TRAINING", fit.DAMPED_SELF_TRAINING._replace(**{name: value}))
    return patch.object(calibration, name, value)


def cross_validate_constants(files, corruptions):
    """For each dataset, choose a setting by AP plus F1 on the others, and print its metrics on the one left out."""
    cases = files + corruptions
    results = {"default": [score_kernel_em(case, case.fit()) for case in cases]}
    for name, value in ALTERNATIVES:
        with override_constant(name, value):
            results[f"{name}={value}"] = [score_kernel_em(case, case.fit()) for case in cases]

    def compute_objective(metrics, left_out):
        pairs = [(index < len(files), entry) for index, entry in enumerate(metrics) if cases[index].dataset != left_out]
        clean = [entry for is_file, entry in pairs if is_file and "AP" not in entry]
        if any(
            entry["false"] > MAX_CLEAN_FLAG_RATE or entry["class_false"] > MAX_CLEAN_CLASS_FLAG_RATE for entry in clean
        ):
            return 0
        # Files and corruptions count equally.
        groups = (
            [entry["AP"] + entry["F1"] for is_file, entry in pairs if is_file == kind and "AP" in entry]
            for kind in (True, False)
        )
        return sum(np.mean(group) for group in groups if group)

    for setting, metrics in results.items():
        print(f"{setting}: objective {compute_objective(metrics, None):.3f}")
    for dataset in dict.fromkeys(case.dataset for case in cases):
        setting = max(results, key=lambda setting: compute_objective(results[setting], dataset))
        for case, metrics in zip(files, results[setting], strict=False):
            if case.dataset == dataset:
                print_means(f"{dataset}/{case.name}, left out, with {setting}", [{"KernelEM": metrics}])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIRECTORY")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE, help="its first encoder must read text")
    parser.add_argument("--no-cleanlab", action="store_true", help="skip the slowest baseline")
    parser.add_argument("--cross-validate", action="store_true", help="choose the constants leave-one-dataset-out")
    args = parser.parse_args()
    files, corruptions = [], []
    for directory in args.directories:
        for path, truth_path in list_label_files(directory):
            files.append(load_case(path, truth_path, args.backbone))
            if path == truth_path:
                files[-1] = remove_classless_images(files[-1])
                corruptions += generate_corruptions(files[-1])
    if args.cross_validate:
        cross_validate_constants(files, corruptions)
    else:
        compare_methods(
            files,
            corruptions,
            {"ridge": score_plain_ridge} | ({} if args.no_cleanlab else {"cleanlab": score_cleanlab}),
        )


if __name__ == "__main__":
    main()
