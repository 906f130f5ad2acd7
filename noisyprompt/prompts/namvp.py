"""NA-MVP's prompts (Niu and Xue, 2026): several clean and noise-aware prompts, aligned with an image's patches."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt._internal.sinkhorn import solve_sinkhorn
from noisyprompt.config.method_options import NAMVPOptions
from noisyprompt.data.classes import Classes
from noisyprompt.encoders.prompted import ClipFeatureSource
from noisyprompt.models.tokens import make_placeholder_ids
from noisyprompt.plugins import ConfigNode, read_options
from noisyprompt.prompts.coop import build_prompt_tokens
from noisyprompt.prompts.model import Output, PromptModel

# The `phase` after the warm-up, in which only the clean prompts are trained.
CLEAN_PROMPTS_ONLY = "clean prompts only"
# On a CPU, transport problems are solved in chunks that fit in its cache.
MAX_CPU_CHUNK_ELEMENTS = 400_000


def align_patches(cosines: Tensor, *, kind: str, epsilon: float, mass: float, iteration_count: int) -> Tensor:
    """Return `<plan, cosines>` [*batch] for the entropic transport plan from patches to prompts.

    No gradient flows through the plan. Each prompt receives the same mass.

    Args:
        cosines: The cosine similarities [patch, prompt, *batch].
        kind: The constraint on each patch's mass. `ot`: exactly `1 / patch_count`. `uot`: at most that mass.
            `kl`: no constraint.
        epsilon: The weight of the entropic regularization.
        mass: The total mass that `uot` transports. The other kinds transport 1.
        iteration_count: The maximum number of Sinkhorn iterations.
    """
    patch_count, prompt_count = cosines.shape[:2]
    row_mass = math.inf if kind == "kl" else 1 / patch_count
    column_mass = (mass if kind == "uot" else 1) / prompt_count

    def score_chunk(chunk: Tensor) -> Tensor:
        log_kernel = (chunk.detach() - 1).div_(epsilon)
        solution = solve_sinkhorn(
            log_kernel, row_mass, column_mass, max_iterations=iteration_count, rows_are_upper_bounds=kind != "ot"
        )
        return (solution.plan * chunk).sum((0, 1))

    problems = cosines.flatten(2)
    chunks = problems.split(MAX_CPU_CHUNK_ELEMENTS // (patch_count * prompt_count), 2) if cosines.is_cpu else [problems]
    return torch.cat([score_chunk(chunk) for chunk in chunks]).view(cosines.shape[2:])


class NAMVPPrompts(PromptModel):
    """Learns `contexts` [view, token, width]: the clean prompts, then any noise-aware prompts."""

    supports_cuda_graphs = supports_batched_runs = True

    def __init__(self, cfg: ConfigNode, source: ClipFeatureSource, classes: Classes) -> None:
        super().__init__(cfg, source, classes)
        self.options = options = read_options(NAMVPOptions, cfg)
        self.image_input = "features" if options.align == "global" else "patches"
        context_ids = make_placeholder_ids(0, options.n_ctx)
        self.token_sequences = [build_prompt_tokens(name, context_ids) for name in classes.prompt_names]
        keys = ["ctx_clean"] if options.negatives == "none" else ["ctx_clean", "ctx_noise_aware"]
        shape = options.n_views, options.n_ctx, self.text_width
        self.contexts = [self.learn(key, self.sample_initial_vectors(*shape)) for key in keys]

    def before_epoch(self, epoch: int) -> None:
        self.phase = "" if self.options.keep_itbp or epoch < self.options.supervised_epochs else CLEAN_PROMPTS_ONLY

    def get_text_prompts(self) -> tuple[Tensor, ...]:
        # Outside the forward pass, the noise-aware prompts have no gradient, so weight decay and momentum skip them.
        trains_clean_only = self.phase == CLEAN_PROMPTS_ONLY and torch.is_grad_enabled()
        views = torch.cat(self.contexts[:1] if trains_clean_only else self.contexts)
        # A score is a mean over the views. Multiplying the gradient of `views` by `n_views`, with the values
        # unchanged, gives each view the gradient scale of a single prompt.
        return (views.detach() + self.options.n_views * (views - views.detach()),)

    def forward(self, images: Tensor, text: Tensor) -> Output:
        options, logit_scale = self.options, self.clip.logit_scale
        # [set, view, class, dim]. Set 0 is the clean prompts, and set 1 the noise-aware ones.
        prompt_sets = text.unflatten(0, (-1, options.n_views))
        images = images.float()
        pooled_features = images if options.align == "global" else images[:, 0]
        scores = torch.einsum("bd,scd->bsc", pooled_features, prompt_sets.mean(1))
        if options.align != "global":
            aligned_scores = align_patches(
                torch.einsum("bpd,svcd->pvbsc", images[:, 1:], prompt_sets).contiguous(),
                kind=options.align,
                epsilon=options.align_epsilon,
                mass=options.align_mass,
                iteration_count=options.align_steps,
            )
            # The paper uses a ResNet. CLIP never trained a ViT's patch outputs against text, and alone they are weak.
            scores = scores + aligned_scores if self.clip.is_vit else aligned_scores
        rejection_logits = logit_scale * (scores[:, 1] - scores[:, 0]) if len(prompt_sets) == 2 else None
        logits = logit_scale * scores[:, 0]
        global_logits = logit_scale * pooled_features @ F.normalize(prompt_sets[0].mean(0), dim=-1).T
        return Output(logits, rejection_logits, global_logits, image_features=pooled_features)
