"""Measure speed and memory, and compare them with the targets. Run it on an idle machine."""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import commands
import encoders
import interfaces
import large_audit
import review
import scale
import steps
import sweeps
import whole_run
from context import BenchmarkContext

from noisyprompt._internal.malloc_tuning import retain_freed_memory

PARTS = {
    part.__name__.removeprefix("measure_"): part
    for part in (
        steps.measure_steps,
        steps.measure_shapes,
        steps.measure_rates,
        encoders.measure_encoders,
        encoders.measure_cold_audit,
        whole_run.measure_whole_run,
        commands.measure_commands,
        commands.measure_tables,
        review.measure_review,
        interfaces.measure_interfaces,
        interfaces.measure_describe,
        sweeps.measure_trainers,
        sweeps.measure_sweeps,
        sweeps.measure_gpu_sweep,
        large_audit.measure_large_audit,
        large_audit.measure_million_audit,
        scale.measure_kernel_em,
        scale.measure_many_classes,
        scale.measure_imagenet,
    )
}


def run_part(name, context):
    logging.disable(logging.WARNING)  # open_clip warns of every model with random weights.
    retain_freed_memory()  # As the commands do.
    print(f"\n{name}", flush=True)
    PARTS[name](context)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--random-weights", action="store_true", help="download nothing: synthetic weights and images")
    parser.add_argument("--tiny", action="store_true", help="only check that each part runs: tiny models and inputs")
    parser.add_argument("--upstream", metavar="COMMAND", help="a command that trains upstream CoOp on Caltech101")
    parser.add_argument("--coop", type=Path, help="a CoOp checkout to time the plugin in, with Dassl importable")
    parser.add_argument(
        "--directory", type=Path, help="keep the synthetic inputs and the cache here (default: discard them)"
    )
    args = parser.parse_args()
    if unknown_parts := set(args.parts) - PARTS.keys():
        parser.error(f"unknown parts: {', '.join(unknown_parts)}")
    with tempfile.TemporaryDirectory() as temporary:
        directory = (args.directory or Path(temporary)).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        os.environ["NOISYPROMPT_CACHE"] = str(directory / "cache")
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # For the scripts.
        context = BenchmarkContext(directory, args.random_weights or args.tiny, args.tiny, args.upstream, args.coop)
        for name in args.parts or PARTS:
            # A new process for each part, because a child's peak memory includes its parent's.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(run_part, name, context).result()


if __name__ == "__main__":
    main()
