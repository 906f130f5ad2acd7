"""The headline command on Caltech101, against 50 epochs of upstream CoOp."""

import json
import os
import re
import signal
import subprocess

import torch
from context import CHECKOUT
from dense import make_dense_step
from timing import print_measurement, time_call, time_process

UPSTREAM_STEPS = 50 * (1600 // 32)


def time_upstream_step(command):
    """Return the mean seconds of the first ten steps of the shell `command`, from its log."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, shell=True, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
    ) as process:
        for line in process.stdout:
            if match := re.search(r"batch \[10/\d+\] time \S+ \((\S+)\)", line):
                os.killpg(process.pid, signal.SIGKILL)
                return float(match[1])
    raise SystemExit("The upstream command did not log its tenth step.")


def measure_whole_run(context):
    """Time `pond.sh` on Caltech101 from $DATA, or with --random-weights on synthetic images of the same size."""
    names, on_cpu = context.read_class_names("caltech101"), not torch.cuda.is_available()
    backbone, timings = context.get_backbone("rn50"), {}
    output = context.reset_output_directory()
    command = (
        "bash",
        CHECKOUT / "scripts/pond.sh",
        "caltech101",
        backbone,
        16,
        0.5,
        "DATASET.ROOT",
        context.get_caltech_root(),
        *context.select_size((), ("OPTIM.MAX_EPOCH", 2)),
    )
    context.clear_cache()
    for cache, seed in (("empty", 1), ("full", 2)):
        if cache == "full":  # Encodes the second seed's shots.
            time_process(*command, "OPTIM.MAX_EPOCH", 1, "TEST.NO_TEST", True, SEEDS=seed, OUTPUT=output / ".warm")
        timings[cache], peak_memory_gb = time_process(*command, SEEDS=seed, OUTPUT=output)
        result = json.loads(next(output.glob(f"*/PoND/*/*/seed{seed}/result.json")).read_text())
        parts = ", ".join(f"{name} {value:.1f}" for name, value in result["seconds"].items())
        print_measurement(f"pond.sh, {cache} cache ({result['steps']} steps; {parts})", timings[cache], "s")
        print_measurement(
            f"  peak memory (accuracy {result['accuracy']:.2f})", peak_memory_gb, "GB", upper_bound=on_cpu and 3
        )
    if context.upstream_command:
        baseline_name, step_seconds = "upstream CoOp", time_upstream_step(context.upstream_command)
    else:
        baseline_name, step_seconds = (
            "dense CoOp",
            time_call(make_dense_step(context.load_stock_clip("rn50"), names, images="frozen"), 3),
        )
    print_measurement(
        f"{baseline_name}: {UPSTREAM_STEPS} steps of {step_seconds:.4g} s", UPSTREAM_STEPS * step_seconds, "s"
    )
    for cache, target_speedup in (("empty", 20), ("full", 30 if on_cpu else 20)):
        print_measurement(
            f"speed-up, {cache} cache", UPSTREAM_STEPS * step_seconds / timings[cache], "x", lower_bound=target_speedup
        )
