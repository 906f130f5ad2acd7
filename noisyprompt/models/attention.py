"""Multi-head attention for short sequences, with deterministic gradients on every device.

PyTorch's fused kernels are used only where no gradient is needed. Their backward pass is several times slower on a
CPU, and nondeterministic on a GPU, so that a resumed run would diverge from an uninterrupted one.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from noisyprompt.models.weights import HEAD_DIM

SCORE_SCALE = HEAD_DIM**-0.5


class AttentionPattern(NamedTuple):
    """Block-sparse attention: a token attends to the first `prefix_length` tokens, and to its block of `block_size`.

    `mask` [token, prefix_length + block_size] is added to the scores. In the methods, `scores` and `weights` are
    [head, token, prefix_length + block_size], and all other tensors are [head, token, head dim].
    """

    prefix_length: int
    block_size: int
    mask: Tensor | None = None

    def _split_blocks(self, tensor: Tensor) -> Tensor:
        return tensor.view(-1, self.block_size, tensor.shape[-1])

    def compute_scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return the dot product of each of `queries` with the `keys` that it attends to."""
        block_scores = torch.bmm(self._split_blocks(queries), self._split_blocks(keys).mT)
        block_scores = block_scores.view(len(queries), -1, self.block_size)
        if not self.prefix_length:
            return block_scores
        return torch.cat([torch.bmm(queries, keys[:, : self.prefix_length].mT), block_scores], -1)

    def gather(self, weights: Tensor, values: Tensor, out: Tensor) -> None:
        """Write to `out`, for each token, the sum of the `values` that it attends to, weighted by `weights`."""
        block_weights = self._split_blocks(weights[..., self.prefix_length :])
        torch.bmm(block_weights, self._split_blocks(values), out=self._split_blocks(out))
        if self.prefix_length:
            out.baddbmm_(weights[..., : self.prefix_length], values[:, : self.prefix_length])

    def scatter(self, weights: Tensor, values: Tensor, out: Tensor) -> None:
        """The transpose of `gather`: for each token, sum the `values` of the tokens that attend to it."""
        block_weights = self._split_blocks(weights[..., self.prefix_length :])
        torch.bmm(block_weights.mT, self._split_blocks(values), out=self._split_blocks(out))
        if self.prefix_length:
            out[:, : self.prefix_length].add_(torch.bmm(weights[..., : self.prefix_length].mT, values))


def _split_heads(tokens: Tensor, part_count: int) -> Tensor:
    """View [batch, token, part * width] as [part, batch, head, token, head dim]."""
    return tokens.unflatten(-1, (part_count, -1, HEAD_DIM)).permute(2, 0, 3, 1, 4)


def _merge_heads(heads: Tensor) -> Tensor:
    """View [part, batch, head, token, head dim] as [batch, token, part, head, head dim]."""
    return heads.permute(1, 3, 0, 2, 4)


def _copy_contiguous(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


class _BlockSparseAttention(torch.autograd.Function):
    """Computes in fp32. The backward pass is explicit, as autograd would allocate a full tensor for each slice."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, pattern: AttentionPattern) -> Tensor:
        heads = _copy_contiguous(_split_heads(qkv, 3), torch.float32)
        queries, keys, values = heads.flatten(1, 2)
        scores = pattern.compute_scores(queries, keys).mul_(SCORE_SCALE)
        weights = (scores if pattern.mask is None else scores.add_(pattern.mask)).softmax(-1)
        ctx.pattern = pattern
        ctx.save_for_backward(qkv, weights)
        output = torch.empty_like(heads[:1])
        pattern.gather(weights, values, output.flatten(0, 2))
        return _copy_contiguous(_merge_heads(output), qkv.dtype).flatten(2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        pattern, (qkv, weights) = ctx.pattern, ctx.saved_tensors
        heads = _copy_contiguous(_split_heads(qkv, 3), torch.float32)
        queries, keys, values = heads.flatten(1, 2)
        grad_output = _copy_contiguous(_split_heads(gradient, 1), torch.float32).flatten(0, 2)
        grad_scores = pattern.compute_scores(grad_output, values).mul_(weights)
        grad_scores.addcmul_(weights, grad_scores.sum(-1, keepdim=True), value=-1).mul_(SCORE_SCALE)
        grad_heads = torch.empty_like(heads)
        grad_queries, grad_keys, grad_values = grad_heads.flatten(1, 2)
        pattern.gather(grad_scores, keys, grad_queries)
        pattern.scatter(grad_scores, queries, grad_keys)
        pattern.scatter(weights, grad_output, grad_values)
        return _copy_contiguous(_merge_heads(grad_heads), qkv.dtype).flatten(2), None


def compute_attention(qkv: Tensor, pattern: AttentionPattern | None = None) -> Tensor:
    """Return the attention output [batch, token, width] for queries, keys and values `qkv` [batch, token, 3 * width].

    Without `pattern`, each token attends to all tokens.
    """
    if pattern or (qkv.requires_grad and torch.is_grad_enabled()):
        return _BlockSparseAttention.apply(qkv, pattern or AttentionPattern(0, qkv.shape[1]))
    if qkv.is_cpu and qkv.dtype == torch.bfloat16:
        # The fused kernel uses MKL, and is twice as slow as these two matrix multiplications in oneDNN.
        queries, keys, values = _copy_contiguous(_split_heads(qkv, 3), qkv.dtype)
        return ((queries.mul_(SCORE_SCALE) @ keys.mT).softmax(-1) @ values).transpose(1, 2).flatten(2)
    return F.scaled_dot_product_attention(*_split_heads(qkv, 3)).transpose(1, 2).flatten(2)
