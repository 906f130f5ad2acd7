"""CLIP's token ids for text, and placeholder ids for learned vectors.

Importing open_clip is slower than importing torch. So its vocabulary file is read into the `tokenizers` library's
byte-pair encoder instead, and a test compares the result with open_clip's tokenizer.
"""

import gzip
import html
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from noisyprompt._internal.errors import UserError

VOCABULARY_SIZE = 49408
START_ID, END_ID = 49406, 49407
CONTEXT_LENGTH = 77

MERGES_FILE = "bpe_simple_vocab_16e6.txt.gz"
END_OF_WORD = "</w>"
SPECIAL_TOKEN_IDS = {"<start_of_text>": START_ID, "<end_of_text>": END_ID}
WORD_PATTERN = "|".join([*SPECIAL_TOKEN_IDS, r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"])
# The character for each byte, in the vocabulary's order. Bytes that are not printable map to U+0100 and above.
PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_CHARACTERS = {byte: chr(byte) for byte in PRINTABLE_BYTES} | {
    byte: chr(0x100 + index) for index, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE_BYTES)))
}


@cache
def _load_byte_pair_encoder() -> Any:
    from tokenizers import Tokenizer, models

    package = find_spec("open_clip")
    assert package and package.origin
    lines = gzip.decompress(Path(package.origin).with_name(MERGES_FILE).read_bytes()).decode().split("\n")
    tokens = [character + suffix for suffix in ("", END_OF_WORD) for character in BYTE_CHARACTERS.values()]
    # The first line is a header, and the file has more merges than CLIP uses.
    merges = [(left, right) for left, right in map(str.split, lines[1 : 1 + START_ID - len(tokens)])]
    tokens += map("".join, merges)
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    return Tokenizer(models.BPE(vocabulary, merges, end_of_word_suffix=END_OF_WORD)).compile()


@cache
def _tokenize_word(word: str) -> tuple[int, ...]:
    if word in SPECIAL_TOKEN_IDS:
        return (SPECIAL_TOKEN_IDS[word],)
    return tuple(_load_byte_pair_encoder().encode("".join(BYTE_CHARACTERS[byte] for byte in word.encode())).ids)


def tokenize(text: str) -> tuple[int, ...]:
    """Return the token ids of `text`, without the start and end tokens."""
    # Imported here, as a run whose text features are cached never tokenizes.
    import ftfy
    import regex

    cleaned = " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split()).lower()
    words = regex.findall(WORD_PATTERN, cleaned, regex.IGNORECASE)
    return tuple(token_id for word in words for token_id in _tokenize_word(word))


def tokenize_truncated(text: str) -> tuple[int, ...]:
    """Return the token ids of `text` with the start and end tokens, truncated to `CONTEXT_LENGTH`."""
    return (START_ID, *tokenize(text)[: CONTEXT_LENGTH - 2], END_ID)


def make_placeholder_ids(start: int, stop: int) -> tuple[int, ...]:
    """Return the ids that stand for the learned vectors `range(start, stop)`. They follow the vocabulary's ids."""
    return tuple(range(VOCABULARY_SIZE + start, VOCABULARY_SIZE + stop))


def add_special_tokens(token_ids: tuple[int, ...], class_name: str) -> tuple[int, ...]:
    """Return `token_ids`, the prompt of `class_name`, with the start and end tokens.

    Raise `UserError` if that exceeds `CONTEXT_LENGTH`, as truncation could give two classes the same prompt.
    """
    if len(token_ids) + 2 > CONTEXT_LENGTH:
        raise make_prompt_length_error(class_name, f"{len(token_ids) + 2} tokens, and CLIP's limit is {CONTEXT_LENGTH}")
    return (START_ID, *token_ids, END_ID)


def make_prompt_length_error(prompt: str, length: str) -> UserError:
    """Return the error for a class's `prompt` that exceeds the context. `length` is a phrase, such as "80 tokens"."""
    return UserError(
        f"The prompt for '{prompt[:60]}' takes {length}. "
        "Give the class a shorter name (DATASET.CLASS_NAMES), or use fewer context tokens."
    )
