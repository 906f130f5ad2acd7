import shutil

import noisyprompt.api


def test_predict_skips_only_file_deleted_after_listing(color_dataset, weight_files, run_cli, tmp_path, monkeypatch):
    run_cli("train", color_dataset / "train", "--backbone", weight_files["vit"], "--output-dir", tmp_path / "run")
    image_directory, load = shutil.copytree(color_dataset / "test", tmp_path / "new"), noisyprompt.api.load

    def delete_file_and_load(run_directory):
        (image_directory / "red/2.png").unlink()
        return load(run_directory)

    monkeypatch.setattr(noisyprompt.api, "load", delete_file_and_load)
    lines = run_cli("predict", tmp_path / "run", image_directory).splitlines()
    assert (lines[0], len(lines)) == ("filepath,predicted_label,confidence,is_unknown,outlier_score", 20)
