import pytest

from noisyprompt.plugins.syntax_tree import summarize_source

SOURCE = """\
import a.b
from . import c
from ..d import e as f

class Loss[T]:
    pass

def compute(x: T, *, scale=0, name=None):
    y = {**x, "é\\U0001fae9": [1, 2.0, False]}
    return f"{y!r:>{scale}}", t"{x + 1}"
"""


def digest_with(old, new):
    assert old in SOURCE
    return summarize_source(SOURCE.replace(old, new).encode()).digest


def test_summary_is_pinned():
    """Stored runs hold these digests, so they must not change with the release or with the version of Python."""
    assert summarize_source(SOURCE.encode()) == (
        "e50c5b6b1b67b6a5c10cf327a16453382954adfcc766014b9902e8f4ab0c4e4a",
        ["a.b", ".c", "..d.e"],
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import a.b", '"""A docstring."""\n\nimport a.b  # A comment.'),
        ("pass", '"""A docstring."""'),
        ("None):", "None,\n):\n    'A docstring.'"),
        ("[1, 2.0, False]", "[\n0x1, (2.00), False,\n]"),
        ('"é', "u'é' \""),
        ("x + 1", "x+1"),
        ("\n", "\r\n"),
        ("    ", "\t"),
    ],
)
def test_digest_ignores_comments_docstrings_and_formatting(old, new):
    assert digest_with(old, new) == digest_with("", "")


def test_digest_ignores_docstring_of_empty_module():
    assert summarize_source(b'"""A package."""') == summarize_source(b"")


def test_digest_changes_with_every_edit():
    edits = [("", ""), ("=0", "=False"), ("=0", "=0.0"), ("=0", "=None"), ("=0", "=''"), ("=0", "=[]"), ("=0", "")]
    edits += [("1, 2.0", "2.0, 1"), ("[1, 2.0, False]", "[[1, 2.0], False]"), ("!r", ""), ("..d", ".d"), ("*, ", "")]
    edits += [("    return", "return"), ("é", "e"), ("x + 1", "x - 1"), ("def", "def def")]
    assert len({digest_with(*edit) for edit in edits}) == len(edits)
