"""CLIP's text tower on packed sequences."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from noisyprompt.models.block import Block
from noisyprompt.models.layers import LayerNorm
from noisyprompt.models.packing import PackedSequences, select_tokens
from noisyprompt.models.tokens import VOCABULARY_SIZE
from noisyprompt.models.weights import Weights

# Above this many values in the residual streams of all layers (on a CPU about 2.4 GB of activations), the earliest
# layers use gradient checkpointing.
MAX_STORED_ACTIVATIONS = {"cpu": 100_000_000, "cuda": 240_000_000}
# Larger activations miss a CPU's caches, and the allocator maps new pages for each of them.
MAX_TOKENS_PER_CHUNK = {"cpu": 2048, "cuda": 2**20}


class TextTower:
    """The frozen weights of the text tower. `TextEncoder` runs them."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        tensors = weights.tensors
        self.device, self.dtype = device, dtype
        # The embedding table stays memory-mapped, as few of its rows are ever read.
        self.token_embedding = tensors["token_embedding.weight"]
        self.width = self.token_embedding.shape[1]
        self.positional_embedding = tensors["positional_embedding"].to(device, torch.float32)
        layers = weights.list_layers("transformer.resblocks")
        self.blocks = [Block(layer, weights.quick_gelu, device, dtype) for layer in layers]
        self.final_norm = LayerNorm(tensors, "ln_final", device)
        self.projection = tensors["text_projection"].to(device, torch.float32)

    def embed(self, token_ids: Tensor) -> Tensor:
        """Return the fp32 embeddings [..., width] of `token_ids` [...], on the tower's device."""
        return self.token_embedding[token_ids.cpu()].to(self.device, torch.float32)


class TextEncoder:
    """Encodes a fixed list of token `sequences` many times, with different learned vectors at their placeholders."""

    def __init__(self, tower: TextTower, sequences: list[tuple[int, ...]]) -> None:
        self.tower = tower
        self.packed = packed = PackedSequences(sequences, tower.device)
        is_placeholder = packed.token_ids >= VOCABULARY_SIZE
        self.placeholder_nodes = is_placeholder.nonzero()[:, 0]
        self.placeholder_vector_indices = packed.token_ids[is_placeholder] - VOCABULARY_SIZE
        embeddings = tower.embed(packed.token_ids.masked_fill(is_placeholder, 0))
        embeddings = embeddings.masked_fill(is_placeholder[:, None], 0)
        self.fixed_input = (embeddings + tower.positional_embedding[packed.positions])[None]

    def __call__(self, vectors: Tensor | None = None, deep_prompts: Tensor | None = None) -> Tensor:
        """Return unnormalized features [batch, sequence, dim] for the learned `vectors` [batch, placeholder, width].

        Before each layer from the second on, `deep_prompts` [batch, layer, token, width] overwrite the tokens after
        the start token. Those tokens must be the same in all sequences.
        """
        device_type, batch_size = self.tower.device.type, 1 if vectors is None else len(vectors)
        stored_layer_count = MAX_STORED_ACTIVATIONS[device_type] // (batch_size * self.fixed_input.numel())
        chunk_size = max(1, MAX_TOKENS_PER_CHUNK[device_type] // len(self.packed))
        features = []
        for start in range(0, batch_size, chunk_size):
            chunk = (None if batch is None else batch[start : start + chunk_size] for batch in (vectors, deep_prompts))
            states = self._compute_end_states(stored_layer_count, *chunk)
            # On a CPU each batch entry is projected alone, so that its rounding does not depend on the batch size.
            features += [part @ self.tower.projection for part in (states.split(1) if states.is_cpu else [states])]
        return select_tokens(torch.cat(features), self.packed.end_index_of_sequence)

    def _compute_end_states(
        self, stored_layer_count: int, vectors: Tensor | None, deep_prompts: Tensor | None
    ) -> Tensor:
        """Return the final states [batch, end node, width]. Only the last `stored_layer_count` keep activations."""
        blocks, packed, tokens = self.tower.blocks, self.packed, self.fixed_input
        if vectors is not None:
            tokens = tokens.expand(len(vectors), -1, -1)
            learned_tokens = select_tokens(vectors, self.placeholder_vector_indices)
            tokens = tokens.index_add(1, self.placeholder_nodes, learned_tokens)
        for index, block in enumerate(blocks):
            if deep_prompts is not None and 1 <= index <= deep_prompts.shape[1]:
                prompt = deep_prompts[:, index - 1]
                tokens = torch.cat([tokens[:, :1], prompt, tokens[:, 1 + prompt.shape[1] :]], 1)
            arguments = tokens, packed.attention_pattern, packed.end_nodes if block is blocks[-1] else None
            if tokens.requires_grad and index < len(blocks) - stored_layer_count:
                tokens = checkpoint(block, *arguments, use_reentrant=False, preserve_rng_state=False)
            else:
                tokens = block(*arguments)
        return self.tower.final_norm(tokens)
