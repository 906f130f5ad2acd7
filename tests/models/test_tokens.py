"""The tokenizer against open_clip's."""

import open_clip
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from noisyprompt.models.tokens import tokenize, tokenize_truncated
from tests.support.processes import run_python


@pytest.fixture(scope="module")
def reference_tokenizer():
    return open_clip.SimpleTokenizer()


@settings(max_examples=300)
@given(st.text())
@example("It's a DOG'S life, isn't it?!  \t 1,024 aaaaaaa")
@example("Crème brûlée &amp;amp; cafÃ© 日本語 🐈 İ ß")
@example("<start_of_text> a<END_OF_TEXT> </w> b</w>")
def test_tokenize_matches_open_clip_for_any_text(reference_tokenizer, text):
    assert list(tokenize(text)) == reference_tokenizer.encode(text)


def test_tokenize_matches_open_clip_for_imagenet_class_names(reference_tokenizer):
    text = " ".join(open_clip.IMAGENET_CLASSNAMES)
    assert list(tokenize(text)) == reference_tokenizer.encode(text)


def test_tokenize_truncated_keeps_end_token():
    assert list(tokenize_truncated("dog " * 80)) == open_clip.tokenize("dog " * 80)[0].tolist()


@pytest.mark.slow
def test_tokenize_does_not_import_open_clip():
    script = "import sys, noisyprompt.prompts.promptsrc; from noisyprompt.models.tokens import tokenize; "
    script += "print(tokenize('a cat'), 'open_clip' in sys.modules)"
    assert run_python("-c", script).stdout == f"{tokenize('a cat')} False\n"
