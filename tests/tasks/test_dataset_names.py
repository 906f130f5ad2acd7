"""Names that could mean a built-in dataset or a user's directory."""

import pytest

from noisyprompt import UserError
from noisyprompt.tasks.loading import resolve_dataset_name
from tests.support.dataset_builders import write_dataset


def test_resolve_dataset_name_rejects_directory_named_like_built_in_dataset(tmp_path, monkeypatch):
    write_dataset(tmp_path, "demo/a/1.jpg dtd/images/a/1.jpg", {"eurosat/seed1/run.json": ""})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=rf"both a built-in dataset and the directory {tmp_path}/demo. Write \./demo"):
        resolve_dataset_name("demo", "")
    names = [resolve_dataset_name(name, str(tmp_path)) for name in ("./demo", "dtd", "eurosat")]
    assert names == [f"{tmp_path}/demo", "dtd", "eurosat"]
