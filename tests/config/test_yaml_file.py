"""Reading YAML files."""

import pytest

from noisyprompt import UserError
from noisyprompt.config.yaml_file import read_yaml


@pytest.mark.parametrize(
    "text", ["seeds: 2024-13-45", "seeds: !!bool x", "a: " + "[" * 2000], ids=["date", "tag", "deep"]
)
def test_read_yaml_names_invalid_file(text, tmp_path):
    (path := tmp_path / "invalid.yaml").write_text(text)
    with pytest.raises(UserError, match=r"invalid\.yaml is not valid YAML"):
        read_yaml(path)


def test_read_yaml_keeps_slurm_time_as_string(tmp_path):
    (path := tmp_path / "grid.yaml").write_text("time: 12:00:00")
    assert read_yaml(path) == {"time": "12:00:00"}
