#!/usr/bin/env python3
"""Runs instep-bench, then times PyTorch's AdamW on the same shapes and the same device.

Flags other than --bench and --json go to instep-bench. INSTEP_BACKEND chooses instep's backend;
PyTorch runs on the CPU with as many threads if that is "cpu", and on CUDA otherwise.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

import torch

WARM_UP = 5
STEPS = 20

# PyTorch's fused step has no finite check, so the recipe that adds one meets the plain step.
PEERS = {
    "fp32": "fused",
    "fp32-check": "fused",
    "fp32-clip": "clip + fused",
    "bf16-clip": "mixed precision",
}


def median_seconds(work: Callable[[], object], device: str) -> float:
    def when_idle() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    seconds = []
    for _ in range(WARM_UP + STEPS):
        start = when_idle()
        work()
        seconds.append(when_idle() - start)
    return statistics.median(seconds[WARM_UP:])


def copy_gb_per_s(device: str) -> float:
    """Measured as instep-bench does it: bytes read and written by several large copies."""
    copies = 8
    source = torch.randn(1 << 30 if device == "cuda" else 1 << 27, device=device)
    target = torch.empty_like(source)
    seconds = median_seconds(lambda: [target.copy_(source) for _ in range(copies)], device)
    return float(2 * copies * source.nbytes / seconds / 1e9)


def make_step(peer: str, shapes: list[list[int]], device: str) -> Callable[[], None]:
    def tensors() -> list[torch.Tensor]:
        return [torch.empty(shape, device=device).uniform_(-0.02, 0.02) for shape in shapes]

    masters = tensors()
    gradients = tensors()
    for master, gradient in zip(masters, gradients, strict=True):
        master.grad = gradient
    optimizer = torch.optim.AdamW(masters, fused=True)
    mixed = peer == "mixed precision"
    bf16_weights = [master.bfloat16() for master in masters if mixed]
    bf16_gradients = [gradient.bfloat16() for gradient in gradients if mixed]

    def step() -> None:
        if mixed:
            torch._foreach_copy_(gradients, bf16_gradients)
        if peer != "fused":
            torch.nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        if mixed:
            torch._foreach_copy_(bf16_weights, masters)

    return step


def add_pytorch(report: dict[str, Any]) -> None:
    device = "cpu" if report["backend"] == "cpu" else "cuda"
    if device == "cpu":
        torch.set_num_threads(report["compute_units"])
    shapes = report.pop("shapes")
    report["pytorch"] = torch.__version__
    report["pytorch_copy_gb_per_s"] = copy_gb_per_s(device)
    # The better of the two copies is the limit, so that a slow copy flatters nobody.
    limit = max(report["copy_gb_per_s"], report["pytorch_copy_gb_per_s"])
    timed: dict[tuple[str, str], float] = {}
    for result in report["results"]:
        model, peer = result["model"], PEERS[result["recipe"]]
        if (model, peer) not in timed:
            timed[model, peer] = median_seconds(make_step(peer, shapes[model], device), device)
        result["share_of_copy"] = result["gb_per_s"] / limit
        result["peer"] = peer
        result["peer_ms"] = 1e3 * timed[model, peer]
        result["speed_up"] = result["peer_ms"] / result["step_ms"]


def print_table(report: dict[str, Any]) -> None:
    print(
        f"{report['device']} ({report['compute_units']} compute units), through "
        f"{report['backend']}. A copy moves {report['copy_gb_per_s']:.0f} GB/s, and "
        f"{report['pytorch_copy_gb_per_s']:.0f} GB/s in PyTorch {report['pytorch']}.\n"
    )
    print("| Model | Recipe | Memory | instep, ms | Of the copy | PyTorch's step | ms | Speed-up |")
    print("|---|---|---|--:|--:|---|--:|--:|")
    for row in report["results"]:
        print(
            f"| {row['model']} | {row['recipe']} | {row['memory']} | {row['step_ms']:.3f} "
            f"| {row['share_of_copy']:.1%} | {row['peer']} | {row['peer_ms']:.2f} "
            f"| {row['speed_up']:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--bench", default="build/bin/instep-bench", help="the program to run")
    parser.add_argument("--json", action="store_true", help="print one object instead of a table")
    arguments, bench_flags = parser.parse_known_args()
    if "--footprint" in bench_flags:
        parser.error("only times are compared; run instep-bench itself for --footprint")
    try:
        output = subprocess.check_output([arguments.bench, "--json", *bench_flags])
    except (OSError, subprocess.CalledProcessError) as error:
        parser.exit(1, f"instep-bench did not run: {error}\n")
    report = json.loads(output)
    add_pytorch(report)
    if arguments.json:
        print(json.dumps(report))
    else:
        print_table(report)


if __name__ == "__main__":
    main()
