"""Sweeps, as whole processes."""

import json
import shutil

import torch
import yaml
from dense import make_dense_step
from timing import print_measurement, time_call, time_process
from whole_run import UPSTREAM_STEPS

from noisyprompt.config.methods import METHODS


def measure_trainers(context):
    """Time two epochs of every trainer on 10 classes, in one sweep."""
    dataset = context.write_small_dataset()
    grid = {
        "datasets": str(dataset),
        "backbones": context.get_backbone("vit_b32"),
        "trainers": list(METHODS),
        "noise": 0.5,
    }
    grid |= {"OPTIM.MAX_EPOCH": 2, "TRAINER.PROMPTSRC.GPA_MEAN": 1, "TRAINER.NAMVP.SUPERVISED_EPOCHS": 1}
    for result in run_sweep(context, grid)[1]:
        name, seconds = result["config"]["TRAINER"]["NAME"], result["seconds"]
        print_measurement(
            f"{name}: {result['steps']} steps in {seconds['train']:.2f} s; whole run", seconds["total"], "s"
        )


def run_sweep(context, grid):
    """Return the wall seconds of a sweep over `grid`, and each run's result."""
    if context.tiny:
        grid = grid | {"OPTIM.MAX_EPOCH": 2}
    (path := context.directory / "grid.yaml").write_text(yaml.dump(grid))
    elapsed, _ = time_process("noisyprompt", "sweep", path, "--output-dir", output := context.reset_output_directory())
    return elapsed, [json.loads(result_path.read_text()) for result_path in sorted(output.rglob("result.json"))]


def measure_sweeps(context):
    """Time KernelEM and PoND sweeps on EuroSAT from $DATA, or with --random-weights on synthetic images."""
    dataset = "eurosat"
    if context.random_weights:
        dataset = str(
            context.write_images(
                "eurosat",
                context.read_class_names("eurosat"),
                {"train": 64, "test": context.select_size(810, 2)},
                (64, 64),
            )
        )
    base_grid = {
        "datasets": dataset,
        "backbones": context.get_backbone("rn50"),
        "shots": 16,
        "seeds": list(range(1, context.select_size(11, 3))),
    }
    kernel_em_grid = base_grid | {"trainers": "KernelEM", "noise": {"sym": [0.25, 0.5, 0.75], "asym": 0.3}}
    run_sweep(context, kernel_em_grid)
    print_measurement("40 KernelEM runs, full cache", run_sweep(context, kernel_em_grid)[0], "s", upper_bound=30)
    pond_grid = base_grid | {"trainers": "PoND", "noise": 0.5}
    batched_results = run_sweep(context, pond_grid)[1]
    # OPTIM.GAMMA has no effect here, but distinct values prevent the runs from being batched.
    separate_results = run_sweep(
        context, pond_grid | {"variants": [{"seeds": seed, "OPTIM.GAMMA": seed} for seed in base_grid["seeds"]]}
    )[1]
    batched_seconds, separate_seconds = (
        sum(result["seconds"]["train"] for result in runs) for runs in (batched_results, separate_results)
    )
    print_measurement(
        f"ten PoND seeds, ratio of batched ({batched_seconds:.1f} s) to separate ({separate_seconds:.1f} s)",
        batched_seconds / separate_seconds,
        "",
        upper_bound=0.8,
    )
    accuracies = [
        {result["config"]["SEED"]: result["accuracy"] for result in runs}
        for runs in (batched_results, separate_results)
    ]
    print_measurement(
        "largest difference in a seed's accuracy",
        max(abs(accuracies[0][s] - accuracies[1][s]) for s in base_grid["seeds"]),
        "points",
    )
    shutil.rmtree(context.directory / "output")


def measure_gpu_sweep(context):
    """Time 40 PoND runs, compared with 40 of dense CoOp. Requires Caltech101 in $DATA, or --random-weights."""
    if not torch.cuda.is_available() and not context.tiny:
        print("There is no GPU.")
        return
    names, grid = (
        context.read_class_names("caltech101"),
        {"datasets": "caltech101", "DATASET.ROOT": str(context.get_caltech_root())},
    )
    grid |= {"backbones": context.get_backbone("rn50"), "trainers": "PoND", "shots": 16}
    grid |= {"noise": [0.125, 0.25, 0.5, 0.75], "seeds": list(range(1, context.select_size(11, 3)))}
    step_seconds = time_call(make_dense_step(context.load_stock_clip("rn50"), names, images="frozen"))
    print_measurement(
        f"40 runs of dense CoOp, each {UPSTREAM_STEPS} steps of {1000 * step_seconds:.4g} ms",
        dense_seconds := 40 * UPSTREAM_STEPS * step_seconds,
        "s",
    )
    context.clear_cache()
    for cache in ("empty", "full"):
        elapsed, results = run_sweep(context, grid)
        encode_seconds, train_seconds = (
            sum(result["seconds"][part] for result in results) for part in ("encode", "train")
        )
        step_count = sum(result["steps"] for result in results)
        print_measurement(
            f"{len(results)} runs, {cache} cache "
            f"({step_count} steps; encode {encode_seconds:.1f}, train {train_seconds:.1f})",
            elapsed,
            "s",
        )
        print_measurement("  speed-up", dense_seconds / elapsed, "x", lower_bound=50)
