"""Resuming a sweep after a benchmark's split file has changed."""

import json
import shutil

from noisyprompt.encoders.backbone import open_backbone
from noisyprompt.encoders.protocol import EncoderOptions
from tests.support.files import read_result


def test_sweep_detects_changed_split_file(tmp_path, run_cli, monkeypatch, weight_files, color_dataset):
    shutil.copytree(color_dataset / "train", tmp_path / "eurosat/2750")
    class_names = sorted(path.name for path in (color_dataset / "train").iterdir())
    rows = [[f"{name}/{index}.png", label, name] for index in range(6) for label, name in enumerate(class_names)]
    splits = {"train": rows[:12], "val": rows[12:16], "test": rows[16:]}
    (split_file := tmp_path / "eurosat/split_zhou_EuroSAT.json").write_text(json.dumps(splits))
    # The config keeps a named backbone, since a local weights file alone would make the sweep compare all inputs.
    monkeypatch.setattr(
        "noisyprompt.training.run.load_backbone",
        lambda config: open_backbone(weight_files["vit"], EncoderOptions("fp32", False)),
    )
    (tmp_path / "grid.yaml").write_text(json.dumps({"datasets": "eurosat", "shots": 2, "root": str(tmp_path)}))
    command = "sweep", tmp_path / "grid.yaml", "--output-dir", tmp_path / "out"
    run_cli(*command)
    assert read_result(next(tmp_path.rglob("result.json")).parent)["wrong_label_share"] == 0
    split_file.write_text(json.dumps(splits, indent=1))
    assert "1 finished, 0 to do" in run_cli(*command)
    split_file.write_text(json.dumps(splits | {"test": rows[20:]}))
    assert "other images, labels" in run_cli(*command, fails=True)
