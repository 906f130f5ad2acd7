"""KernelEM on plain arrays of features, as a scikit-learn estimator."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.data.annotations import Annotations
from noisyprompt.kernel_em.ensemble import compute_text_scores
from noisyprompt.kernel_em.fit import fit_kernel_em
from noisyprompt.kernel_em.options import KernelEMOptions


class KernelEMClassifier(ClassifierMixin, BaseEstimator):
    """A classifier for embeddings with partly wrong labels, which also says which labels those are.

    `text_features` are the classes' text embeddings [class, dim] or [prompt, class, dim], from the same model and in
    the order of `classes_`, which is sorted. Set `equal_classes` only if the true classes are equally large.

    After `fit`, for each training sample: `posterior_`, `predicted_labels_` (the likeliest class), `label_scores_` (low
    is suspect), `is_label_issue_` and `is_outlier_`. For the whole set: `noise_rate_`, `noise_rate_range_` and
    `noise_matrix_` [true class, given label].
    """

    def __init__(
        self,
        text_features: ArrayLike | None = None,
        *,
        equal_classes: bool = False,
        options: KernelEMOptions | None = None,
    ) -> None:
        self.text_features = text_features
        self.equal_classes = equal_classes
        self.options = options

    def _to_tensor(self, rows: np.ndarray) -> Tensor:
        # Only cosines with the text need unit length. Without text, a feature's length is information too.
        tensor = torch.from_numpy(np.require(rows, requirements=["C", "W"]))
        return tensor if self.text_features is None else F.normalize(tensor, dim=-1)

    def fit(self, X: ArrayLike, y: ArrayLike) -> KernelEMClassifier:
        """Fit to features [sample, dim] and their labels."""
        features, labels = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(labels)
        self.classes_, given = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise UserError("The labels have only one class. Give samples of at least two.")
        text = torch.empty(0, len(self.classes_), features.shape[1])
        if self.text_features is not None:
            text = self._to_tensor(check_array(self.text_features, dtype=np.float32, allow_nd=True))
            if text.shape[-2:] != (expected := (len(self.classes_), features.shape[1])):
                raise UserError(f"text_features has the shape {tuple(text.shape)}, but must end in {expected}.")
            text = text.reshape(-1, *expected)
        rows, annotations = self._to_tensor(features), Annotations.from_labels(given, len(self.classes_))
        fit = fit_kernel_em(
            [rows], annotations, [compute_text_scores(rows, text)], self.options, equal_classes=self.equal_classes
        )
        self.classifier_, self.text_ = fit.classifier, text
        label_posterior = fit.label_posterior
        self.posterior_, self.noise_matrix_ = label_posterior.posterior.numpy(), fit.noise.matrix.numpy()
        self.predicted_labels_ = self.classes_[label_posterior.predicted_labels.numpy()]
        self.label_scores_ = label_posterior.label_scores.numpy()
        self.is_label_issue_, self.is_outlier_ = (
            label_posterior.is_label_issue.numpy(),
            label_posterior.is_outlier.numpy(),
        )
        self.noise_rate_, self.noise_rate_range_ = label_posterior.error_rate, fit.error_rate_range
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """[sample, class], in the order of `classes_`."""
        check_is_fitted(self)
        # In float64, so that a sample's result does not depend on how the batch around it is rounded.
        rows = self._to_tensor(validate_data(self, X, dtype=np.float32, reset=False)).double()
        logits = self.classifier_.to(torch.float64).compute_logits(
            [{"output": rows}], [compute_text_scores(rows, self.text_.double())]
        )
        return logits.softmax(1).numpy()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each sample."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
