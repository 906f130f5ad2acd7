"""Tests in real checkouts of Dassl, CoOp and PromptSRC. `docs/contributing.md` says how to run them."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch

from noisyprompt.commands import coop_train
from noisyprompt.config.options import get_task_options
from noisyprompt.denoise.losses import Labels
from noisyprompt.prompts.model import encode_text
from noisyprompt.runs.dassl_log import read_dassl_log
from noisyprompt.tasks.building import build_task
from noisyprompt.tasks.sampling import sample_dataset
from noisyprompt.training.batches import Batch
from noisyprompt.training.trainer import Trainer
from tests.support.files import CHECKOUT, read_csv_rows, read_result
from tests.support.processes import run_python
from tests.support.runs import to_cli_arguments

pytestmark = pytest.mark.slow

COOP_CONFIG = "configs/trainers/CoOp/rn50_ep50.yaml"
SMALL_DATA_PAIRS = ["DATASET.NUM_SHOTS", "4", "DATALOADER.NUM_WORKERS", "0"]
SHORT_RUN_PAIRS = [*SMALL_DATA_PAIRS, "OPTIM.MAX_EPOCH", "2"]
DEEP_PROMPT_CONFIGS = {"MaPLe": "vit_b16_c2_ep5_batch4_2ctx", "PromptSRC": "vit_b16_c2_ep20_batch4_4+4ctx"}
# The following are plugins, which the launcher imports before `train.py`.
INTERRUPT_PLUGIN = """
from dassl.engine import TrainerX
def interrupt(self):
    if self.epoch == 2:
        raise SystemExit("interrupted")
TrainerX.before_epoch = interrupt
"""
# Builds the project's CoOp on a tiny random CLIP, and PoND, and saves the labels that each would train on.
SAVE_LABELS_PLUGIN = """
import json, clip.model, dassl.engine, trainers.coop
trainers.coop.load_clip_to_cpu = lambda cfg: clip.model.CLIP(32, 224, 1, 64, 32, 77, 49408, 64, 1, 1)
def build_trainer(cfg, build=dassl.engine.build_trainer):
    items = build(cfg).train_loader_x.dataset.data_source
    cfg.defrost()
    cfg.TRAINER.NAME = "PoND"
    task = build(cfg).task
    labels = [[(item.impath, item.label) for item in items], list(zip(task.dataset.train.paths, task.given_labels))]
    with open("labels.json", "w") as file:
        json.dump(labels, file)
    raise SystemExit
dassl.engine.build_trainer = build_trainer
"""
# Registers a dataset of the project's that calls one of ours.
PROJECT_DATASET_PLUGIN = """
from dassl.data.datasets import DATASET_REGISTRY, DatasetBase
@DATASET_REGISTRY.register()
class ProjectData(DatasetBase):
    def __init__(self, cfg):
        cfg = cfg.clone(); cfg.defrost(); cfg.DATASET.NAME = "OwnData"
        inner = DATASET_REGISTRY.get("OwnData")(cfg)
        super().__init__(train_x=inner.train_x, test=inner.test)
"""
# Takes one step of upstream's trainer on a CPU in fp32, and saves its inputs and outputs.
SAVE_STEP_PLUGIN = """
import dassl.engine, torch
def build_trainer(cfg, build=dassl.engine.build_trainer):
    trainer = build(cfg)
    model, batch = trainer.model, next(iter(trainer.train_loader_x))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.01 * torch.randn_like(parameter)
    trainer.save_model(0, cfg.OUTPUT_DIR)
    logits = model.eval()(batch["img"])
    model.train()
    trainer.batch_idx, trainer.num_batches = 0, 2
    loss = trainer.forward_backward(batch)["loss"]
    torch.save({"images": batch["img"], "labels": batch["label"], "logits": logits, "loss": loss}, "step.pt")
    raise SystemExit
dassl.engine.build_trainer = build_trainer
"""


def get_path_or_skip(variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).absolute()


def run_our_train_py(*arguments):
    assert coop_train.main(list(arguments)) == 0


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    """Real EuroSAT with part of its test split, in a directory where the projects may write their pickles."""
    source = get_path_or_skip("NOISYPROMPT_TEST_DATA") / "eurosat"
    (directory := tmp_path_factory.mktemp("root") / "eurosat").mkdir()
    (directory / "2750").symlink_to(source / "2750")
    split = json.loads((source / "split_zhou_EuroSAT.json").read_text())
    (directory / "split_zhou_EuroSAT.json").write_text(json.dumps(split | {"test": split["test"][::135]}))
    return directory.parent


class UpstreamProject:
    """The unedited checkout `NOISYPROMPT_TEST_<name>`, whose scripts run on the CPU in `working_directory`."""

    def __init__(self, name, working_directory, data_root):
        self.directory, dassl_directory = map(get_path_or_skip, (f"NOISYPROMPT_TEST_{name}", "NOISYPROMPT_TEST_DASSL"))
        self.working_directory, self.data_root, self.checkouts = (
            working_directory,
            data_root,
            (self.directory, dassl_directory),
        )
        search_path = os.pathsep.join([str(dassl_directory), os.environ.get("PYTHONPATH", "")])
        self.environment = os.environ | {"PYTHONPATH": search_path, "CUDA_VISIBLE_DEVICES": ""}

    def get_file_times(self):
        paths = [path for checkout in self.checkouts for path in checkout.rglob("*") if ".git" not in path.parts]
        return {path: path.stat().st_mtime_ns for path in paths}

    def launch(self, script, *arguments, plugin=""):
        """Run `script` under the launcher, with the source code `plugin`, and check that no checkout changes."""
        (self.working_directory / "test_plugin.py").write_text(plugin)
        file_times = self.get_file_times()
        command = "-m", "noisyprompt.dassl", "--plugin", "test_plugin.py", self.directory / script, *arguments
        process = run_python(*command, cwd=self.working_directory, env=self.environment)
        assert self.get_file_times() == file_times
        return process

    def make_flags(self, trainer, output_directory, config_file=COOP_CONFIG):
        return to_cli_arguments(
            {
                "--dataset-config-file": self.directory / "configs/datasets/eurosat.yaml",
                "--config-file": self.directory / config_file,
                "--root": self.data_root,
                "--seed": 1,
                "--trainer": trainer,
                "--output-dir": output_directory,
            }
        )

    def run_train_py(self, *arguments, plugin=""):
        process = self.launch("train.py", *arguments, plugin=plugin)
        assert process.returncode == 0, process.stderr
        return process.stdout


@pytest.mark.parametrize(
    ("name", "trainer", "config_name", "denoiser"),
    [
        ("COOP", "CoOp", "rn50_ep50", ""),
        ("COOP", "CoCoOp", "vit_b16_c4_ep10_batch1_ctxv1", "PoND"),
        *(("PROMPTSRC", trainer, config_name, "") for trainer, config_name in DEEP_PROMPT_CONFIGS.items()),
    ],
)
def test_upstream_trainer_trains_resumes_and_evaluates(name, trainer, config_name, denoiser, data_root, tmp_path):
    project = UpstreamProject(name, tmp_path, data_root)
    run_directory, config_file = tmp_path / "runs/seed1", f"configs/trainers/{trainer}/{config_name}.yaml"
    settings = {
        "MODEL.BACKBONE.NAME": "RN50" if trainer == "CoOp" else "ViT-B/32",
        "DATASET.NUM_SHOTS": 2,
        "DATASET.SUBSAMPLE_CLASSES": "base",
        "DATASET.NOISE_RATE": 0.5,
        "DATALOADER.NUM_WORKERS": 1,
        "OPTIM.LR": 0.002,
        "OPTIM.MAX_EPOCH": 3,
        "TRAIN.CHECKPOINT_FREQ": 1,
        "TRAINER.PROMPTSRC.GPA_MEAN": 2,
        "TRAINER.DENOISER": denoiser,
    }
    pairs = to_cli_arguments(settings)
    arguments = [*project.make_flags(trainer, run_directory, config_file), *pairs]
    interrupted = project.launch("train.py", *arguments, plugin=INTERRUPT_PLUGIN)
    assert interrupted.stderr.endswith("interrupted\n"), interrupted.stderr
    output = project.run_train_py(*arguments)
    assert "Label noise: 5 of 10" in output and "Previous epoch: 2" in output
    assert ("epoch [3/3] labels: kept" in output) == bool(denoiser)
    # The last line of an epoch has the next one's rate: 0.002 * (1 + cos(2 pi / 3)) / 2. Upstream's stays at 0.0015.
    assert re.findall(r" lr (\S+)", output)[-1] == "5.0000e-04"

    accuracy = read_dassl_log(run_directory).metrics["accuracy"]
    assert f"* accuracy: {accuracy:.1f}0% +- 0.00%" in project.launch("parse_test_res.py", "runs", "--ci95").stdout
    evaluation_flags = "--eval-only", "--model-dir", run_directory, "--load-epoch", "3"
    project.run_train_py(*project.make_flags(trainer, tmp_path / "test", config_file), *evaluation_flags, *pairs)
    assert read_dassl_log(tmp_path / "test").metrics == read_dassl_log(run_directory).metrics


def test_pond_with_import_line_matches_standalone_run(data_root, tmp_path):
    project = UpstreamProject("COOP", tmp_path, data_root)
    copy = shutil.copytree(project.directory, tmp_path / "project", ignore=shutil.ignore_patterns(".git", "docs"))
    shutil.copy(CHECKOUT / "trainers/pond.py", copy / "trainers")
    (copy / "wilds.py").write_text("get_dataset = None")  # Dassl imports it, and CoOp never calls it.
    script = copy / "train.py"
    script.write_text(script.read_text().replace("import trainers.coop\n", "import trainers.coop, trainers.pond\n"))
    pairs = [*SHORT_RUN_PAIRS, "DATASET.NOISE_RATE", "0.5", "INPUT.VIEWS", "0"]
    dassl_run, standalone_run = tmp_path / "runs/dassl", tmp_path / "runs/standalone"
    shutil.rmtree(data_root / "eurosat/split_fewshot", ignore_errors=True)
    run_our_train_py(*project.make_flags("PoND", standalone_run), *pairs)
    process = run_python("-B", script, *project.make_flags("PoND", dassl_run), *pairs, env=project.environment)
    assert process.returncode == 0, process.stderr
    assert read_csv_rows(dassl_run / "labels.csv") == read_csv_rows(standalone_run / "labels.csv")
    assert read_result(dassl_run)["sample_hash"] == read_result(standalone_run)["sample_hash"]
    assert (dassl_run / "log.txt").read_text().count("=> result") == 1
    parser_output = project.launch("parse_test_res.py", tmp_path / "runs").stdout
    assert f"* accuracy: {read_result(standalone_run)['accuracy']:.1f}0% +- 0.00%" in parser_output
    # The few-shot pickle that the project has just written lists the same samples, so this is the same run.
    run_our_train_py(*project.make_flags("PoND", standalone_run), *pairs)


def test_upstream_coop_gets_same_noisy_labels_as_pond(data_root, tmp_path):
    project = UpstreamProject("COOP", tmp_path, data_root)
    flags = [*project.make_flags("CoOp", tmp_path / "run"), "DATASET.NUM_SHOTS", "16", "DATASET.NOISE_RATE", "0.5"]
    options = get_task_options(coop_train.build_config_from_arguments(coop_train.parse_arguments(flags)))
    task = build_task(options, sample_dataset(options))
    assert "Label noise: 80 of 160" in project.run_train_py(*flags, plugin=SAVE_LABELS_PLUGIN)
    coop_labels, pond_labels = json.loads((tmp_path / "labels.json").read_text())
    expected = [list(pair) for pair in zip(task.dataset.train.paths, task.given_labels, strict=True)]
    assert coop_labels == pond_labels == expected


def test_kernel_em_trains_on_project_dataset_and_own_data(color_dataset, weight_files, tmp_path):
    project = UpstreamProject("COOP", tmp_path, color_dataset)
    for dataset_name in ("ProjectData", "OwnData"):
        pairs = "DATASET.NAME", dataset_name, "INPUT.SIZE", "(64, 64)", "DATASET.NOISE_RATE", "0.2"
        (run_directory := tmp_path / dataset_name).mkdir()
        (run_directory / "log.txt").write_text("From a command that failed.\n")
        project.run_train_py(
            *project.make_flags("KernelEM", run_directory),
            "--backbone",
            weight_files["vit"],
            *pairs,
            plugin=PROJECT_DATASET_PLUGIN,
        )
        result = read_result(run_directory)
        assert (result["accuracy"], result["detection"]["wrong"]) == (100, 8)


def test_coop_checkpoints_load_in_both_directions(data_root, tmp_path):
    project = UpstreamProject("COOP", tmp_path, data_root)
    pairs = [*SHORT_RUN_PAIRS, "TRAINER.COOP.PREC", "fp32"]

    def read_accuracy(run_directory):
        return float(re.findall(r"\* accuracy: ([\d.]+)%", (run_directory / "log.txt").read_text())[-1])

    directions = [(project.run_train_py, run_our_train_py), (run_our_train_py, project.run_train_py)]
    for index, (train, evaluate) in enumerate(directions):
        training_run, evaluation_run = tmp_path / f"training{index}", tmp_path / f"evaluation{index}"
        train(*project.make_flags("CoOp", training_run), *pairs)
        evaluation_flags = "--eval-only", "--model-dir", str(training_run), "--load-epoch", "2"
        evaluate(*project.make_flags("CoOp", evaluation_run), *evaluation_flags, *pairs)
        assert read_accuracy(evaluation_run) == pytest.approx(read_accuracy(training_run), abs=0.1)


def test_coop_learns_same_prompt_as_upstream(data_root, tmp_path):
    """With one batch, no crops and `CTX_INIT`, nothing is random, so the optimizer and the schedule must match too."""
    project = UpstreamProject("COOP", tmp_path, data_root)
    pairs = to_cli_arguments(
        {
            "DATASET.NUM_SHOTS": 1,
            "DATALOADER.NUM_WORKERS": 0,
            "OPTIM.MAX_EPOCH": 8,
            "OPTIM.LR": 0.0002,
            "TEST.NO_TEST": True,
            "TRAINER.COOP.PREC": "fp32",
            "TRAINER.COOP.CTX_INIT": "a photo of a",
            "INPUT.TRANSFORMS": ["normalize"],
            "TRAIN.CHECKPOINT_FREQ": 1,
        }
    )
    project.run_train_py(*project.make_flags("CoOp", tmp_path / "upstream"), *pairs)
    run_our_train_py(*project.make_flags("CoOp", tmp_path / "standalone"), *pairs)

    def read_context(run_name, epoch):
        checkpoint = tmp_path / run_name / f"prompt_learner/model.pth.tar-{epoch}"
        return torch.load(checkpoint, weights_only=False)["state_dict"]["ctx"]

    total_update = (read_context("upstream", 8) - read_context("upstream", 1)).norm()
    assert (read_context("standalone", 8) - read_context("upstream", 8)).norm() < 0.01 * total_update


@pytest.mark.parametrize(("name", "config_name"), DEEP_PROMPT_CONFIGS.items())
def test_deep_prompts_match_upstream_logits_and_loss(name, config_name, data_root, tmp_path):
    project = UpstreamProject("PROMPTSRC", tmp_path, data_root)
    flags = project.make_flags(name, tmp_path / "run", f"configs/trainers/{name}/{config_name}.yaml")
    flags += ["--backbone", "ViT-B/32", *SMALL_DATA_PAIRS, f"TRAINER.{name.upper()}.PREC", "fp32", "USE_CUDA", "False"]
    project.run_train_py(*flags, plugin=SAVE_STEP_PLUGIN)
    step = torch.load(tmp_path / "step.pt")
    trainer = Trainer(coop_train.build_config_from_arguments(coop_train.parse_arguments(flags)).to_node())
    trainer.load_model(tmp_path / "run")
    logits = trainer.model.create_scorer()(step["images"]).logits
    torch.testing.assert_close(logits, step["logits"].detach(), atol=1e-3, rtol=0)
    batch = Batch(step["images"], Labels(step["labels"], None, None, None))
    loss, _ = trainer.compute_loss(batch, encode_text([trainer.model])[0])
    assert loss.item() == pytest.approx(step["loss"], abs=1e-3)
