"""Kill training, encoding, sweeps and downloads at random times. The final output must not change."""

import io
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tarfile
import time

import pytest
import yaml

from noisyprompt.catalog.download import fetch_dataset
from noisyprompt.catalog.specs import DatasetResource, DatasetSpec, RemoteFile
from noisyprompt.cli import main
from noisyprompt.training.trainer import Trainer
from tests.support.files import read_result
from tests.support.runs import TINY_SETTINGS, to_cli_arguments

pytestmark = pytest.mark.slow

KILL_COUNT = 17
PRELOADED_MODULES = [
    "noisyprompt.training.trainer",
    "gdown",
    "open_clip",
    "pytest",
    "sklearn.metrics",
    "torch.utils.tensorboard",
]


@pytest.fixture(scope="module")
def process_context():
    """A fork server that has done the slow imports, so that kills interrupt the code under test."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    (warmup_process := context.Process()).start()
    warmup_process.join()
    return context


def run_command(output_directory, arguments, cache_directory=None):
    os.environ["NOISYPROMPT_CACHE"] = str(cache_directory or output_directory.with_suffix(".cache"))
    raise SystemExit(main([*map(str, arguments), "--output-dir", str(output_directory), "USE_CUDA", "False"]))


def run_download(data_root, spec):
    os.environ["NO_PROXY"] = "127.0.0.1"
    fetch_dataset(spec, data_root)


def run_with_random_kills(context, target, argument, root, after_kill=lambda directory: None):
    """Run `target(directory, argument)` in new directories under `root`, restarting it after each of the kills.

    Returns the directory of an uninterrupted run, and those of the killed runs, which have all finished.
    """

    def run_until_timeout(directory, timeout=None):
        (process := context.Process(target=target, args=(directory, argument))).start()
        process.join(timeout)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode == 0

    start_time, reference_directory = time.perf_counter(), root / "uninterrupted"
    run_until_timeout(reference_directory)
    duration, generator = time.perf_counter() - start_time, random.Random(0)
    directories, kill_count = [], 0
    for index in itertools.count():
        directories.append(directory := root / f"killed{index}")
        while not run_until_timeout(
            directory, generator.uniform(0.1, 0.9) * duration if kill_count < KILL_COUNT else None
        ):
            kill_count += 1
            after_kill(directory)
        if kill_count == KILL_COUNT:
            return reference_directory, directories


def test_train_recovers_from_kills(process_context, color_dataset, weight_files, tmp_path):
    arguments = ["train", color_dataset, "--trainer", "PoND", "--backbone", weight_files["resnet"], "--noise", 0.3]
    arguments += [*to_cli_arguments(TINY_SETTINGS), "OPTIM.MAX_EPOCH", 8, "INPUT.VIEWS", 4]
    reference_directory, directories = run_with_random_kills(process_context, run_command, arguments, tmp_path)
    for directory in directories:
        for name in ("prompt_learner/model.pth.tar-8", "labels.csv"):
            assert (directory / name).read_bytes() == (reference_directory / name).read_bytes()
        assert read_result(directory)["epochs"] == read_result(reference_directory)["epochs"]
        assert not list(directory.rglob("*.partial"))


def test_sweep_recovers_from_kills_and_shares_cache(process_context, color_dataset, weight_files, run_cli, tmp_path):
    grid = {"datasets": str(color_dataset), "backbones": weight_files["vit"], "trainers": ["PoND", "KernelEM"]}
    (tmp_path / "grid.yaml").write_text(yaml.dump(grid | {"noise": 0.4, "seeds": [0, 1, 2]} | TINY_SETTINGS))
    arguments, first_contents = ["sweep", tmp_path / "grid.yaml"], {}

    def record_finished_results(directory):
        for path in directory.rglob("result.json"):
            first_contents.setdefault(path, path.read_bytes())

    reference_directory, killed_directories = run_with_random_kills(
        process_context, run_command, arguments, tmp_path, record_finished_results
    )
    assert all(path.read_bytes() == content for path, content in first_contents.items())

    concurrent_directories = [tmp_path / "first", tmp_path / "second"]
    processes = [
        process_context.Process(target=run_command, args=(directory, arguments, tmp_path / "shared_cache"))
        for directory in concurrent_directories
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    expected_table = run_cli("table", reference_directory, "--format", "csv")
    for directory in killed_directories + concurrent_directories:
        assert run_cli("table", directory, "--format", "csv") == expected_table


def run_command_with_sigint_in_finalizer(output_directory, arguments):
    """Python ignores an exception that is raised in `__del__`, `KeyboardInterrupt` included."""

    class InterruptOnDelete:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    Trainer.after_step = lambda *_: InterruptOnDelete()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with SIGINT ignored.
    sys.argv = ["noisyprompt", *map(str, arguments), "--output-dir", str(output_directory)]
    raise SystemExit(main())


def test_sweep_stops_on_sigint_in_finalizer(process_context, color_dataset, weight_files, run_cli, tmp_path):
    grid = {"datasets": str(color_dataset), "backbones": weight_files["vit"], "trainers": "CoOp", "USE_CUDA": False}
    (tmp_path / "grid.yaml").write_text(yaml.dump(grid | TINY_SETTINGS))
    arguments, output_directory = ["sweep", tmp_path / "grid.yaml"], tmp_path / "output"
    process = process_context.Process(target=run_command_with_sigint_in_finalizer, args=(output_directory, arguments))
    process.start()
    process.join()
    assert process.exitcode == 130
    assert "1 to do" in run_cli(*arguments, "--output-dir", output_directory)


def test_download_recovers_from_kills(process_context, serve_file, tmp_path):
    image_count = 400
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for index in range(image_count):
            archive.addfile(tarfile.TarInfo(f"images/{index}.jpg"))
    remote_file = RemoteFile(serve_file("archive", buffer.getvalue()), ("images",))
    spec = DatasetSpec("toy", "Toy", "toy", "images", 1, (DatasetResource("images", (remote_file,)),))

    def assert_complete_or_absent(data_root):
        assert not (data_root / "toy/images").exists() or len(os.listdir(data_root / "toy/images")) == image_count

    _, data_roots = run_with_random_kills(process_context, run_download, spec, tmp_path, assert_complete_or_absent)
    for data_root in data_roots:
        assert len(os.listdir(data_root / "toy/images")) == image_count
