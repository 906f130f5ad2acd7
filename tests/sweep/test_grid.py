"""Expanding and validating grid files."""

from contextlib import suppress

import pytest

from noisyprompt.catalog.specs import CATALOG
from noisyprompt.config.presets import CONFIGS_DIRECTORY
from noisyprompt.noise.synthetic import MissingFeatureExtractorError, add_label_noise
from noisyprompt.sweep.grid import read_grid

# The numbers of training runs and of evaluations in each bundled grid.
EXPECTED_RUN_COUNTS = {
    "namvp_ablation": (81, 0),
    "namvp_main": (744, 0),
    "namvp_sensitivity": (117, 0),
    "pond_figure2": (11, 0),
    "pond_figure4": (3, 0),
    "pond_figure5": (90, 0),
    "pond_figure6": (780, 0),
    "pond_table1": (2640, 0),
    "pond_table10": (180, 0),
    "pond_table11": (9, 0),
    "pond_table2": (660, 0),
    "pond_table3": (480, 0),
    "pond_table4": (420, 0),
    "pond_table8": (168, 0),
    "pond_table9": (360, 0),
    "results_ablation": (60, 0),
    "results_asymmetric": (30, 0),
    "results_caltech101": (10, 0),
    "results_deep_prompts": (18, 0),
    "results_eurosat": (150, 0),
    "results_flowers": (1, 0),
    "results_kernel_em": (182, 0),
    "results_realistic": (81, 0),
}


def test_read_grid_expands_axes_variants_and_overrides(tmp_path):
    (path := tmp_path / "grid.yaml").write_text(
        "datasets: dtd\ntrainers: CoOp\nnoise: {sym: [0.25, 0.5], asym: 0.3}\nseeds: [1, 2]\nshots: [2, 4]\n"
        "variants: [{}, {seeds: 1}, {trainers: PoND, noise: 0.5, seeds: 3}]"
    )
    configs = read_grid(str(path), tmp_path, {"DATASET.NUM_SHOTS": 8}).configs
    assert {config.dataset.num_shots for config in configs} == {8}
    runs = [
        (config.trainer.name, config.dataset.noise_type, config.dataset.noise_rate, config.seed) for config in configs
    ]
    noises = [("sym", 0.25), ("sym", 0.5), ("asym", 0.3)]
    assert runs == [*(("CoOp", *noise, seed) for noise in noises for seed in (1, 2)), ("PoND", "sym", 0.5, 3)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trainer: [PoND]", "Did you mean 'trainers'?"),
        ("variants: [{}, {OPTIM.LR: [0.1, -1]}]", "OPTIM.LR is -1.0"),
        ("shots: [5, 99]", "is 99, but the largest class has 10"),
        ("shots: []", "is empty"),
        (f"shots: {list(range(200))}\nOPTIM.LR: {list(range(1, 200))}", "the limit is 50,000"),
    ],
    ids=["name", "value", "shots", "empty", "size"],
)
def test_sweep_validates_whole_grid_before_writing(line, message, grid_file, run_cli, tmp_path):
    (tmp_path / "invalid.yaml").write_text(grid_file.read_text() + line)
    assert message in run_cli("sweep", tmp_path / "invalid.yaml", "--output-dir", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONFIGS_DIRECTORY / "grids").glob("*.yaml")))
def test_bundled_grid_has_expected_runs_and_feasible_noise(name, tmp_path):
    grid = read_grid(name, tmp_path, {})
    assert (len(grid.configs), len(grid.evaluations)) == EXPECTED_RUN_COUNTS[name]
    datasets = [config.dataset for config in grid.configs]
    noise_settings = {(dataset.name, dataset.num_shots, dataset.noise_type, dataset.noise_rate) for dataset in datasets}
    for dataset_name, shot_count, noise_type, rate in noise_settings:
        class_count = CATALOG[dataset_name].class_count
        with suppress(MissingFeatureExtractorError):
            # Raises a UserError if the rate cannot be reached with this many shots.
            add_label_noise(
                list(range(class_count)) * shot_count, class_count, noise_type=noise_type, rate=rate, seed=1
            )
