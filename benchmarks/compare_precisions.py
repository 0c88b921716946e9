#!/usr/bin/env python3
"""Trains train_mlp in each precision, and compares its test accuracy with that of fp32.

The exit status is 1 if a mean over the seeds is more than half a point away, or a run fails. Flags
other than those below go to train_mlp. INSTEP_BACKEND chooses its backend. INSTEP_DATA, if it is
set, is the folder of its data.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

TOLERANCE = 0.5  # In points of accuracy.


class Precision(NamedTuple):
    dtype: str
    master: str = "exact"
    state: str = "full"


# The others are compared with the first.
PRECISIONS = [
    Precision("fp32"),
    Precision("fp64"),
    *[
        Precision(dtype, master)
        for dtype in ("bf16", "fp16")
        for master in ("exact", "24-bit", "none")
    ],
    Precision("fp32", state="bf16"),
    Precision("fp32", state="8-bit"),
    Precision("bf16", "24-bit", "8-bit"),  # 7.125 bytes a parameter.
    Precision("bf16", "none", "8-bit"),  # The smallest: 6.125.
]


def train(command: list[str], precision: Precision, seed: int) -> float:
    """Returns the accuracy in percent."""
    choices = [f"--{flag}={value}" for flag, value in precision._asdict().items()]
    # The runs go side by side, so one thread each fills the cores.
    environment = {"INSTEP_THREADS": "1", **os.environ}
    output = subprocess.check_output(
        [*command, *choices, f"--seed={seed}", "--json"], env=environment
    )
    return 100 * float(json.loads(output.splitlines()[-1])["test_accuracy"])


def print_table(runs: dict[Precision, list[Future[float]]]) -> bool:
    """Prints each row once its runs have ended. Returns whether all are close enough."""
    print("| Weights and gradients | Master | State | Accuracy by seed, % | Mean | Over fp32 |")
    print("|---|---|---|---|--:|--:|", flush=True)
    baseline = statistics.mean(run.result() for run in runs[PRECISIONS[0]])
    all_are_close = True
    for precision, futures in runs.items():
        accuracies = [run.result() for run in futures]
        mean = statistics.mean(accuracies)
        is_close = abs(mean - baseline) <= TOLERANCE
        all_are_close &= is_close
        master = precision.master if precision.dtype in ("bf16", "fp16") else ""
        print(
            f"| {precision.dtype} | {master} | {precision.state} "
            f"| {', '.join(f'{accuracy:.2f}' for accuracy in accuracies)} | {mean:.2f} "
            f"| {mean - baseline:+.2f}{'' if is_close else ', too far'} |",
            flush=True,
        )
    return all_are_close


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--program", default="build/bin/train_mlp", help="the program to run")
    parser.add_argument("--seeds", type=int, default=3, help="how many (3)")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=int, default=cores, help="runs at once (one a core)")
    arguments, program_flags = parser.parse_known_args()
    if arguments.seeds < 1 or arguments.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    data = os.environ.get("INSTEP_DATA")
    command = [arguments.program, *(["--data", data] if data else []), *program_flags]

    pool = ThreadPoolExecutor(arguments.jobs)
    seeds = range(1, arguments.seeds + 1)
    runs = {
        each: [pool.submit(train, command, each, seed) for seed in seeds] for each in PRECISIONS
    }
    try:
        if not print_table(runs):
            sys.exit(f"A precision is more than {TOLERANCE} points from fp32.")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"train_mlp did not run: {error}")
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
