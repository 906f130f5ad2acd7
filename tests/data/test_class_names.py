"""The names that prompts use for a user's labels."""

import pytest

from noisyprompt import UserError
from noisyprompt.data.classes import build_classes


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (("0", "1"), True),
        (("type_a", "Class3", "n0144"), True),
        (("cat", "dog"), False),
        (("猫", "犬"), False),
        (("cat", "label"), False),
    ],
)
def test_classes_detect_opaque_names(labels, expected):
    assert build_classes(labels, "{}").has_opaque_names == expected


def test_build_classes_applies_names_file(tmp_path):
    (names_file := tmp_path / "names.json").write_text('{"TYPE B": "beagle"}')
    assert build_classes(("sea_lion", "type_b"), "{}", str(names_file)).prompt_names == ("sea lion", "beagle")
    with pytest.raises(UserError, match="none of the labels"):
        build_classes(("0", "1"), "{}", str(names_file))


def test_build_classes_keeps_case_of_single_letters_in_names_file(tmp_path):
    (names_file := tmp_path / "names.json").write_text('{"A": "capital A", "1": "one"}')
    assert build_classes(("A", "a", "1.0"), "{}", str(names_file)).prompt_names == ("capital A", "a", "one")
