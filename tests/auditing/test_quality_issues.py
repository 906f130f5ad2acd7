"""An audit lists blank, very dark and very blurred images."""

import json

import numpy as np
from PIL import Image, ImageFilter

from tests.support.files import read_csv_rows


def test_audit_lists_quality_issues_in_each_output(weight_files, tmp_path, run_cli):
    generator = np.random.default_rng(0)
    for index in range(12):
        (directory := tmp_path / "images" / ("red", "blue")[index % 2]).mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(0, 2, (8, 8, 1)) * ((250, 0, 0), (0, 0, 250))[index % 2]
        (image := Image.fromarray(pixels.repeat(8, 0).repeat(8, 1).astype(np.uint8))).save(directory / f"{index}.png")
    Image.new("RGBA", (30, 20)).save(directory / "blank.png")
    image.point(lambda level: level // 20).save(directory / "dark.png")
    image.filter(ImageFilter.GaussianBlur(2.5)).save(directory / "blurry.png")
    stdout = run_cli("audit", tmp_path / "images", "--backbone", weight_files["vit"], "--output-dir", tmp_path / "out")
    rows = read_csv_rows(tmp_path / "out/issues.csv")
    counts = json.loads((tmp_path / "out/summary.json").read_text())["counts"]
    for kind in ("blank", "dark", "blurry"):
        path = str(directory / f"{kind}.png")
        assert [row["filepath"] for row in rows if row[f"is_{kind}_issue"] == "True"] == [path]
        assert counts[kind] == 1
        assert f": {path}." in stdout
