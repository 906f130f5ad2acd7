"""Pack token sequences so that their common prefixes are encoded once.

The text tower is causal, so a token's state depends only on the tokens before it, and the sequences form a trie. The
prefix that all of them share comes first. The subtrees after it are bin-packed into blocks of one size, each within a
single block. A node's ancestors are then in the prefix and in its own block, so attention is linear in the number of
nodes and needs no gather.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from noisyprompt.models.attention import AttentionPattern

BLOCK_SIZE_CANDIDATE_COUNT = 48
# The cost of a layer apart from attention, for one node, in units of attending to one key.
NODE_COST_IN_KEYS = 450
PADDING_ID = 0


def select_tokens(tokens: Tensor, indices: Tensor) -> Tensor:
    """Return `tokens[:, indices]`, by the operation whose gradient is deterministic on this device."""
    return tokens[:, indices] if tokens.is_cuda else tokens.index_select(1, indices)


class _Suffix(NamedTuple):
    """A sequence without the common prefix. Its first `shared_length` tokens equal those of the previous suffix."""

    token_ids: tuple[int, ...]
    shared_length: int


def _count_shared_tokens(first: tuple[int, ...], second: tuple[int, ...]) -> int:
    mismatches = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(mismatches, min(len(first), len(second)))


def _group_subtrees(suffixes: list[_Suffix], max_node_count: int) -> dict[int, list[list[_Suffix]]]:
    """Group sorted `suffixes` into subtrees of at most `max_node_count` nodes. Return them by node count."""
    subtrees: list[list[_Suffix]] = []
    node_counts: list[int] = []
    for suffix in suffixes:
        new_node_count = len(suffix.token_ids) - suffix.shared_length
        if suffix.shared_length and node_counts[-1] + new_node_count <= max_node_count:
            subtrees[-1].append(suffix)
            node_counts[-1] += new_node_count
        else:
            subtrees.append([_Suffix(suffix.token_ids, 0)])
            node_counts.append(len(suffix.token_ids))
    subtrees_by_size: dict[int, list[list[_Suffix]]] = {}
    for node_count, subtree in zip(node_counts, subtrees, strict=True):
        subtrees_by_size.setdefault(node_count, []).append(subtree)
    return subtrees_by_size


def _fill_blocks(suffixes: list[_Suffix], prefix_length: int, block_size: int) -> list[list[_Suffix]]:
    """Return the suffixes in each block, the prefix's blocks included. Packs the largest fitting subtree first."""
    subtrees_by_size = _group_subtrees(suffixes, block_size)
    sizes = sorted(subtrees_by_size)
    blocks: list[list[_Suffix]] = [[] for _ in range(prefix_length // block_size)]
    free_node_count = block_size - prefix_length % block_size
    while sizes:
        blocks.append([])
        while fitting_size_count := bisect_right(sizes, free_node_count):
            size = sizes[fitting_size_count - 1]
            blocks[-1] += subtrees_by_size[size].pop()
            free_node_count -= size
            if not subtrees_by_size[size]:
                sizes.remove(size)
        free_node_count = block_size
    return blocks


def _estimate_cost(block_size: int, block_count: int) -> int:
    return block_size * block_count * (NODE_COST_IN_KEYS + block_size)


@lru_cache(maxsize=2)  # The runs of a sweep have the same sequences.
def _plan_layout(sequences: tuple[tuple[int, ...], ...]) -> tuple[int, int, list[list[_Suffix]]]:
    """Return the prefix length, the cheapest block size and each block's suffixes, for sorted, distinct `sequences`."""
    prefix_length = min(_count_shared_tokens(sequences[0], sequences[-1]), len(sequences[0]) - 1)
    suffix_ids = [sequence[prefix_length:] for sequence in sequences]
    suffixes = [_Suffix(ids, _count_shared_tokens(previous, ids)) for previous, ids in pairwise([(), *suffix_ids])]
    max_length = max(map(len, suffix_ids))
    block_sizes = range(max_length, max_length + BLOCK_SIZE_CANDIDATE_COUNT)
    layouts = ((size, _fill_blocks(suffixes, prefix_length, size)) for size in block_sizes)
    return prefix_length, *min(layouts, key=lambda layout: _estimate_cost(layout[0], len(layout[1])))


class PackedSequences:
    """The trie of `sequences` as one sequence of nodes, each with one of `token_ids` [node] and `positions` [node].

    Sequence `i` ends at the node `end_nodes[end_index_of_sequence[i]]`. Under `attention_pattern`, each node attends
    to itself and its ancestors.
    """

    def __init__(self, sequences: Sequence[tuple[int, ...]], device: torch.device) -> None:
        prefix_length, block_size, blocks = _plan_layout(tuple(sorted(set(sequences))))
        node_count, key_count = block_size * len(blocks), prefix_length + block_size
        token_ids = [*sequences[0][:prefix_length], *[PADDING_ID] * (node_count - prefix_length)]
        positions = [*range(prefix_length), *[0] * (node_count - prefix_length)]
        # Padding attends to the prefix and to itself, so that no softmax is empty.
        is_visible = torch.ones(node_count, key_count, dtype=torch.bool).tril()
        block_diagonals = torch.eye(block_size, dtype=torch.bool).repeat(len(blocks), 1)
        is_visible[prefix_length:, prefix_length:] = block_diagonals[prefix_length:]
        visible_flat_indices: list[int] = []
        end_nodes: dict[tuple[int, ...], int] = {}
        for block_index, block in enumerate(blocks):
            node = max(block_index * block_size, prefix_length)
            ancestor_columns: list[int] = []
            for suffix in block:
                del ancestor_columns[suffix.shared_length :]
                for token_id in suffix.token_ids[suffix.shared_length :]:
                    token_ids[node], positions[node] = token_id, prefix_length + len(ancestor_columns)
                    ancestor_columns.append(prefix_length + node % block_size)
                    visible_flat_indices += [node * key_count + column for column in ancestor_columns]
                    node += 1
                end_nodes[suffix.token_ids] = node - 1
        is_visible.view(-1)[torch.tensor(visible_flat_indices)] = True

        end_index_of_suffix = {suffix_ids: index for index, suffix_ids in enumerate(end_nodes)}
        end_indices = [end_index_of_suffix[sequence[prefix_length:]] for sequence in sequences]
        self.token_ids = torch.tensor(token_ids, device=device)
        self.positions = torch.tensor(positions, device=device)
        self.end_nodes = torch.tensor(list(end_nodes.values()), device=device)
        self.end_index_of_sequence = torch.tensor(end_indices, device=device)
        mask = torch.where(is_visible, 0.0, -math.inf).to(device)
        self.attention_pattern = AttentionPattern(prefix_length, block_size, mask)

    def __len__(self) -> int:
        return len(self.token_ids)
