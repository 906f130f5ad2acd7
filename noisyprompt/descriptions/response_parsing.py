"""Reduce the items of a language model's list to plain phrases that fit into a prompt."""

import re
from collections.abc import Iterable

MAX_WORDS = 16
LEADING_BULLET = re.compile(r"^\s*(?:[-*+•]|\**\d+[.)]\**)\s+")


def extract_phrases(items: Iterable[str]) -> list[str]:
    """Return `items` without bullets, Markdown and outer punctuation. Headings, markup and long items are dropped."""
    return [item for item in map(_strip_formatting, items) if _is_phrase(item)]


def strip_gloss(synonym: str) -> str:
    """Return `synonym` without its explanation: `Kitty` for `Kitty: an informal name` or `Kitty (informal)`."""
    return re.split(r": | [-\u2013(]|\u2014", synonym)[0].strip('"“” ')


def _strip_formatting(item: str) -> str:
    return " ".join(re.sub(r"[*`]|\b_+|_+\b", "", LEADING_BULLET.sub("", item)).split()).strip('"“”.,; ')


def _is_phrase(item: str) -> bool:
    is_markup = item.endswith(":") or re.search(r'[{}<>|]|":', item) or not item.isprintable()
    return not is_markup and any(map(str.isalpha, item)) and len(item.split()) <= MAX_WORDS
