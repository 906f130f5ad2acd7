"""Escaping of CSV cells that a spreadsheet would evaluate."""

from hypothesis import given
from hypothesis import strategies as st

from noisyprompt._internal.files import escape_formula, unescape_formula


@given(st.text("'=+-@a ,\"", min_size=1))
def test_escape_formula_removes_formula_prefix_and_round_trips(text):
    assert not escape_formula(text).startswith(("=", "+", "-", "@"))
    assert unescape_formula(escape_formula(text)) == text


def test_escape_formula_keeps_negative_number():
    assert (escape_formula("-1"), escape_formula("-1+1")) == ("-1", "'-1+1")
