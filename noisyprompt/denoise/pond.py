"""PoND: in each class, the prompt that best separates the losses (the expert) selects the clean labels."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from noisyprompt._internal.errors import UserError
from noisyprompt.config.method_options import PoNDOptions
from noisyprompt.denoise.gmm import MixtureFit, fit_mixtures
from noisyprompt.denoise.verdict import Denoiser, DenoiserContext, Scorer, Verdict
from noisyprompt.plugins import ConfigNode, read_options


class PromptLossMixture(NamedTuple):
    """One prompt's min-max scaled losses [sample], and the Gaussian mixture fitted to them in each given class."""

    losses: np.ndarray
    fit: MixtureFit


class PoND(Denoiser):
    """Keeps the low-loss samples, relabels others where the learned prompt is confident, and drops the rest."""

    needs_class_names = True

    def __init__(self, options: ConfigNode, evidence: DenoiserContext, seed: int) -> None:
        super().__init__(options, evidence, seed)
        self.pond_options = read_options(PoNDOptions, options)
        self._given_classes = self.given_labels.cpu().numpy()
        # By prompt kind. The fixed prompts' losses never change, so they are fitted once.
        self._fixed_mixtures: dict[str, PromptLossMixture] = {}
        for prompt_kind in self.pond_options.prompts:
            if prompt_kind != "learned" and (text_features := evidence.text_features(prompt_kind)) is not None:
                self._fixed_mixtures[prompt_kind] = self._fit_loss_mixture(self._compute_fixed_losses(text_features))
        if not self._fixed_mixtures and "learned" not in self.pond_options.prompts:
            raise UserError(
                f"None of TRAINER.POND.PROMPTS ({', '.join(self.pond_options.prompts)}) exists for these classes. "
                "Set DATASET.DESCRIPTIONS."
            )

    def _compute_fixed_losses(self, text_features: Tensor) -> Tensor:
        """Return the cross-entropy [sample] of the given labels under `text_features` [sentence, class, dim]."""
        scaled_images = self.evidence.logit_scale * self.evidence.image_features()
        # Eq. 1: a softmax over the classes for each sentence, then the mean of the probabilities.
        log_probabilities = torch.stack(
            [self.at_given((scaled_images @ features.T).log_softmax(1)) for features in text_features]
        )
        return math.log(len(log_probabilities)) - log_probabilities.logsumexp(0)

    def _fit_loss_mixture(self, losses: Tensor) -> PromptLossMixture:
        values = losses.cpu().double().numpy()
        scaled_losses = (values - values.min()) / (np.ptp(values) or 1)
        return PromptLossMixture(
            scaled_losses, fit_mixtures(scaled_losses, self._given_classes, self.evidence.class_count)
        )

    def _select_experts(self, mixtures: list[PromptLossMixture], epoch: int) -> np.ndarray:
        """Return the index [class] into `mixtures` of each class's expert prompt."""
        class_count = self.evidence.class_count
        if self.pond_options.expert == "random":
            return np.random.default_rng([self.seed, epoch]).integers(len(mixtures), size=class_count)
        if self.pond_options.expert == "lowest_loss":
            return np.argmin([np.bincount(self._given_classes, mixture.losses, class_count) for mixture in mixtures], 0)
        return np.argmax([mixture.fit.mean_gap for mixture in mixtures], 0)

    def judge(self, epoch: int, scores: Scorer) -> Verdict:
        options = self.pond_options
        log_probabilities = scores().logits.log_softmax(1)
        mixtures = dict(self._fixed_mixtures)
        if "learned" in options.prompts:
            mixtures["learned"] = self._fit_loss_mixture(-self.at_given(log_probabilities))
        experts = self._select_experts(list(mixtures.values()), epoch)
        posteriors = np.stack([mixture.fit.low_posterior for mixture in mixtures.values()])
        clean_posterior = torch.from_numpy(np.choose(experts[self._given_classes], posteriors)).to(
            log_probabilities.device
        )
        is_clean = (clean_posterior > options.clean_threshold) | (not options.select)

        log_confidence, predicted_labels = log_probabilities.max(1)
        is_relabeled = ~is_clean & (log_confidence.exp() > options.relabel_threshold) & options.relabel
        return Verdict(
            keep=is_clean | is_relabeled,
            target=torch.where(is_relabeled, predicted_labels, self.given_labels),
            # A mixture splits even a class without wrong labels, so the learned prompt must disagree too.
            suspect=~is_clean & (predicted_labels != self.given_labels),
            score=clean_posterior.float(),
            predicted_label=predicted_labels,
            notes={"expert_shares": {kind: float(np.mean(experts == index)) for index, kind in enumerate(mixtures)}},
            losses={kind: torch.from_numpy(mixture.losses) for kind, mixture in mixtures.items()},
        )
