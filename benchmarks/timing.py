"""Time functions and processes, and print the measurements."""

import os
import statistics
import subprocess
import sys
import time

# On a GPU, calls are timed in groups, so that they queue up as in training.
GPU_CALLS_PER_MEASUREMENT = 20


def time_call(function, repeats=5, warmup_repeats=1):
    """Return the median seconds of `repeats` calls of `function`, after `warmup_repeats` untimed calls."""
    import torch

    call_count = GPU_CALLS_PER_MEASUREMENT if torch.cuda.is_available() and warmup_repeats else 1
    durations = []
    for _ in range(warmup_repeats + repeats):
        start_time = time.perf_counter()
        for _ in range(call_count):
            function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        durations.append((time.perf_counter() - start_time) / call_count)
    return statistics.median(durations[warmup_repeats:])


def time_process(*arguments, **environment):
    """Run the command `arguments` with `environment` added. Return its wall seconds and its peak memory in GB."""
    command = [sys.executable, "-m", *arguments] if arguments[0] == "noisyprompt" else arguments
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    start_time = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start_time, usage.ru_maxrss / 10**6


def print_measurement(title, value, unit, *, lower_bound=None, upper_bound=None):
    """Print `value`, and whether it is at least `lower_bound` or below `upper_bound`, if either is given."""
    target = ""
    if lower_bound or upper_bound:
        is_met = value >= lower_bound if lower_bound else value < upper_bound
        bound = f"at least {lower_bound}" if lower_bound else f"under {upper_bound}"
        target = f"  target {bound}: {'met' if is_met else 'MISSED'}"
    print(f"{title:<66}{value:>10.4g} {unit:<9}{target}", flush=True)


def print_process_time(title, *arguments, upper_bound=None, **environment):
    """Print the wall time of `time_process(*arguments, **environment)`."""
    print_measurement(title, time_process(*arguments, **environment)[0], "s", upper_bound=upper_bound)
