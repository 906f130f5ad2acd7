"""Cleaning the items of a model's list."""

import pytest

from noisyprompt.descriptions.response_parsing import extract_phrases, strip_gloss


@pytest.mark.parametrize(
    "items",
    [
        ["long ears", "I-shaped tail."],
        ["1. **long** _ears_", "- `I-shaped tail`"],
        ["**Head:**", "long\n ears", "---", "<think>", "", "word " * 17, "“I-shaped tail”"],
    ],
)
def test_extract_phrases_keeps_only_plain_phrases(items):
    assert extract_phrases(items) == ["long ears", "I-shaped tail"]


def test_strip_gloss_removes_explanation():
    phrases = extract_phrases(["**Kitty**: informal", "house-cat (common)", "Puss \u2013 dated"])
    assert list(map(strip_gloss, phrases)) == ["Kitty", "house-cat", "Puss"]
