"""The frozen transformer block of the text and image towers."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.models.attention import AttentionPattern, compute_attention
from noisyprompt.models.layers import LayerNorm, Linear

QUICK_GELU_SLOPE = 1.702


class Block:
    """A pre-norm block from `tensors` with CLIP's names. It multiplies in `dtype`; residuals and norms stay in fp32."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        quick_gelu: bool,
        device: torch.device,
        dtype: torch.dtype,
        norm_epsilon: float = 1e-5,
    ) -> None:
        def load_tensor(name: str, scale: float = 1.0) -> Tensor:
            return (tensors[name].to(device, torch.float32) * scale).to(dtype)

        # x * sigmoid(c x) is silu(c x) / c: with c folded into the two layers, QuickGELU is one fused operation.
        slope = QUICK_GELU_SLOPE if quick_gelu else 1.0
        self.quick_gelu = quick_gelu
        self.attention_norm = LayerNorm(tensors, "ln_1", device, norm_epsilon)
        self.attention_in = Linear(load_tensor("attn.in_proj_weight"), load_tensor("attn.in_proj_bias"))
        self.attention_out = Linear(load_tensor("attn.out_proj.weight"), load_tensor("attn.out_proj.bias"))
        self.mlp_norm = LayerNorm(tensors, "ln_2", device, norm_epsilon)
        self.mlp_in = Linear(load_tensor("mlp.c_fc.weight", slope), load_tensor("mlp.c_fc.bias", slope))
        self.mlp_out = Linear(load_tensor("mlp.c_proj.weight", 1 / slope), load_tensor("mlp.c_proj.bias"))

    def __call__(
        self, tokens: Tensor, pattern: AttentionPattern | None = None, output_indices: Tensor | slice | None = None
    ) -> Tensor:
        """Transform `tokens` [batch, token, width], which attend by `pattern`.

        With `output_indices`, compute and return only those tokens, which is all that a last layer needs.
        """
        attended = compute_attention(self.attention_in(self.attention_norm(tokens)), pattern)
        if output_indices is not None:
            tokens, attended = tokens[:, output_indices], attended[:, output_indices]
        tokens = tokens + self.attention_out(attended)
        normalized = self.mlp_norm(tokens)
        hidden = F.silu(self.mlp_in(normalized)) if self.quick_gelu else self.mlp_in.forward_with_gelu(normalized)
        return tokens + self.mlp_out(hidden)
