"""The bundled description files, users' files, and the prompts that are made from them."""

import json

import pytest

from noisyprompt import UserError
from noisyprompt.catalog.specs import CATALOG
from noisyprompt.data.classes import build_classes
from noisyprompt.data.descriptions import BUNDLED_DIRECTORY, load_descriptions
from noisyprompt.encoders.class_text import make_description_prompts, make_synonym_prompts


@pytest.mark.parametrize("name", [name for name, spec in CATALOG.items() if not spec.descriptions])
def test_bundled_file_is_complete_and_class_specific(name):
    content = json.loads((BUNDLED_DIRECTORY / f"{name}.json").read_text("utf-8"))
    entries = content["classes"].values()
    assert content["source"] == "model-written"
    assert len(entries) == CATALOG[name].class_count - 2 * (name == "imagenet")  # Two of its names occur twice.
    assert all(len(set(entry["descriptions"])) >= 5 and len(set(entry["synonyms"])) >= 3 for entry in entries)
    assert len({text for entry in entries for text in entry["descriptions"]}) > 0.8 * 5 * len(entries)


def test_load_descriptions_reads_class_to_list_file(tmp_path):
    path = tmp_path / "descriptions.json"
    path.write_text('{"Sea Lion": ["flippers", "A sea lion is sleek."], "cat": ["fur"], "x": []}')
    descriptions = load_descriptions(str(path), build_classes(("cat", "sea_lion"), "{}"))
    assert descriptions.synonyms == []
    expected = ["A sea lion, which has flippers.", "A sea lion is sleek."]
    assert make_description_prompts("sea lion", descriptions.visual[1]) == expected


def test_load_descriptions_rejects_entry_that_is_not_list(tmp_path):
    (path := tmp_path / "descriptions.json").write_text('{"cat": "fur"}')
    with pytest.raises(UserError, match="'cat' must have a list"):
        load_descriptions(str(path), build_classes(("cat", "dog"), "{}"))


def test_make_synonym_prompts_negates_other_class():
    prompts = make_synonym_prompts(("cat", "dog"), [["kitty"], ["hound"]])
    assert prompts[0] == ["This is a photo of cat, which is also called as a kitty. It is not a dog."]
