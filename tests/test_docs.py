"""Check the manual's links, keys, commands and examples against the code."""

import inspect
import json
import os
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import noisyprompt
from noisyprompt._internal.hashing import compute_file_digest
from noisyprompt.api import Classifier
from noisyprompt.auditing.findings import Audit
from noisyprompt.cli import COMMANDS
from noisyprompt.config import audit, run_config
from noisyprompt.config.keys import KEYS, validate_setting
from noisyprompt.config.methods import METHODS
from noisyprompt.config.settings import parse_pairs
from tests.support.files import CHECKOUT, read_csv_rows

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def extract_commands(page):
    """Return the arguments of each `noisyprompt` command in the examples of `page`."""
    blocks = re.findall(r"```(?:bash|console)\n(.*?)```", page.read_text(), re.DOTALL)
    lines = [line.removeprefix("$ ") for block in blocks for line in block.replace("\\\n", "").splitlines()]
    parts = [part.strip() for line in lines if line.startswith("noisyprompt ") for part in line.split("&&")]
    return [shlex.split(re.sub(r" > \S+| \[KEY VALUE \.\.\.\]", "", part), comments=True)[1:] for part in parts]


def test_every_key_and_trainer_is_documented():
    reference = (CHECKOUT / "docs/config.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in reference] == []
    assert [name for name in METHODS if f"`{name}`" not in (CHECKOUT / "docs/methods.md").read_text()] == []


def test_link_targets_and_anchors_exist():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"


def test_every_command_has_known_flags_and_keys(run_cli, monkeypatch):
    def check_keys(args):
        for key, value in parse_pairs(getattr(args, "pairs", [])).items():
            if not getattr(args, "plugin", None):
                validate_setting(key, value)

    monkeypatch.setattr("noisyprompt.plugins.load_plugins", lambda names: None)
    for name in COMMANDS:
        monkeypatch.setattr(import_module(f"noisyprompt.commands.{name}"), "run_command", check_keys)
    commands = [arguments for page in PAGES for arguments in extract_commands(page)]
    assert {arguments[0] for arguments in commands} == set(COMMANDS)
    for arguments in commands:
        run_cli(*arguments)


@pytest.fixture
def tiny_default_backbone(weight_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for defaults in (run_config.USER_DATA_DEFAULTS, audit._AUDIT_DEFAULTS):
        monkeypatch.setitem(defaults, "MODEL.BACKBONE.NAME", weight_files["vit"])


def write_decisions():
    """Write the `decisions.json` of a review that relabels the first image in `audit/issues.csv`."""
    row = read_csv_rows("audit/issues.csv")[0]
    label = "sun" if row["given_label"] == "tree" else "tree"
    decision = {"image": compute_file_digest(row["filepath"]).hex(), "action": "label", "label": label, "time": 1}
    Path("decisions.json").write_text(json.dumps({"format_version": 1, "decisions": [decision]}))


def test_readme_commands_run(tiny_default_backbone, run_cli):
    outputs = [run_cli(*arguments) for arguments in extract_commands(CHECKOUT / "README.md")]
    assert "of 160 labels look wrong" in outputs[1]
    assert "exists" in run_cli("data", "example", "drawings", fails=True)


def test_cleaning_tutorial_commands_run(tiny_default_backbone, run_cli):
    for arguments in extract_commands(CHECKOUT / "docs/cleaning.md"):
        if "--decisions" in arguments and not os.path.exists("decisions.json"):
            write_decisions()
        run_cli(*arguments)
    assert len(list(Path("corrected").glob("*/*.png"))) == 160
    assert len(noisyprompt.load("model").classes) == 10


def test_reproducing_tutorial_commands_run(tiny_default_backbone, weight_files, run_cli):
    page = CHECKOUT / "docs/reproducing.md"
    Path("grid.yaml").write_text(re.search(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)[1])
    outputs = []
    for arguments in extract_commands(page):
        if arguments[0] == "sweep":
            arguments += [
                "DATASET.NAME",
                "demo",
                "SEED",
                1,
                "MODEL.BACKBONE.NAME",
                weight_files["vit"],
                "OPTIM.MAX_EPOCH",
                1,
            ]
            arguments += ["--dry-run"] * ("pond_table1" in arguments)
        if "eurosat" not in arguments and arguments[1] != "paper":  # A download, and the table of the dry run.
            outputs.append(
                run_cli(*("CoOp (MAX_EPOCH 1)" if argument == "CoOp" else argument for argument in arguments))
            )
    assert any("\\begin{tabular}" in output and "PoND" in output for output in outputs)
    assert Path("accuracy.pdf").is_file()


def test_python_reference_is_complete_and_examples_run(tiny_default_backbone, run_cli):
    page = (CHECKOUT / "docs/python.md").read_text()
    for name in noisyprompt.__all__:
        assert f"`{name}" in page
        if inspect.isfunction(function := getattr(noisyprompt, name)):
            for parameter in inspect.signature(function).parameters:
                assert f"{parameter}: " in function.__doc__
                assert f"`{parameter}`" in page
    members = [*vars(Audit), *Audit.__annotations__, "predict", "predict_proba", "is_unknown"]
    assert [name for name in members if not name.startswith("_") and f"`{name}" not in page] == []
    assert all(method.__doc__ for name, method in vars(Classifier).items() if not name.startswith("_"))

    run_cli("data", "example", "drawings")
    shutil.copy(next(Path("drawings").glob("*/*")), "new.png")
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, namespace)
    assert len(namespace["findings"].labels) == 160
    assert namespace["estimator"].is_label_issue_.nonzero()[0].tolist() == [0]
