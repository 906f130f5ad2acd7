"""`train.py`, with the flags of CoOp's."""

from noisyprompt.commands import coop_train


def test_build_config_merges_files_flags_and_pairs_in_order(tmp_path):
    (tmp_path / "data.yaml").write_text('DATASET:\n  NAME: "EuroSAT"\nSEED: 4')
    (tmp_path / "method.yaml").write_text(
        "SEED: 5\nINPUT:\n  SIZE: (224, 224)\n  TRANSFORMS: [random_resized_crop, normalize]\n"
        "OPTIM:\n  WARMUP_CONS_LR: 2e-5\n  LR: 1\nMODEL:\n  BACKBONE:\n    NAME: ViT-B/16"
    )

    def parse_config(*arguments):
        files = f"--dataset-config-file={tmp_path}/data.yaml", f"--config-file={tmp_path}/method.yaml"
        return coop_train.build_config_from_arguments(
            coop_train.parse_arguments([*files, "--trainer", "NoisyCoOp", *arguments])
        )

    config = parse_config()
    assert (config.seed, config.dataset.name, config.input.views, config.input.size) == (
        5,
        "eurosat",
        "fresh",
        (224, 224),
    )
    assert (config.optim.warmup_cons_lr, config.optim.lr, config.optim.name) == (2e-5, 1.0, "adam")
    assert (parse_config("--seed", "0").seed, parse_config("--seed", "0", "SEED", "7").seed) == (0, 7)
