#!/usr/bin/env python3
"""Trains GPT-2 with torch.optim and with instep, from the same weights, batches and dropout seeds.

`run` prints the losses, speed and peak memory as JSON. `show` makes a table and a plot from that.
The model, the data and the schedule are those of examples/python/train_gpt2.py.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import instep.torch
import torch
import transformers

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples" / "python"))
import train_gpt2

Report = dict[str, Any]

RUNS = {
    "torch": "torch.optim, fp32 weights, bf16 autocast",
    "instep": "instep, fp32 weights, bf16 autocast",
    "instep-bf16": "instep, bf16 weights, exact masters",
}
UNTIMED_STEPS = 10
MAX_GRAD_NORM = 1.0


def wait_for(device: torch.device) -> float:
    """The time at which the device has finished."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def measure_memory(optimizer: torch.optim.Optimizer) -> Report:
    """PyTorch's counters leave out what instep allocates. The driver's figure has everything."""
    ours = optimizer.footprint().total if isinstance(optimizer, instep.torch.Optimizer) else 0
    free, total = torch.cuda.mem_get_info()
    return {
        "peak_bytes": torch.cuda.max_memory_allocated() + ours,
        "instep_bytes": ours,
        "torch_reserved_bytes": torch.cuda.memory_reserved(),
        "driver_bytes": total - free,
    }


def train(run: str, options: argparse.Namespace, tokenizer: Any, tokens: torch.Tensor) -> Report:
    transformers.logging.set_verbosity_error()
    device = torch.device(options.device)
    has_bf16_weights = run == "instep-bf16"
    torch.manual_seed(options.seed)
    with device:
        model = train_gpt2.make_model(options.model, tokenizer, options.dropout)
    model.to(torch.bfloat16 if has_bf16_weights else torch.float32)
    drawn = [
        train_gpt2.draw_batch(tokens, options.batch, model.config.n_positions, options.seed, step)
        for step in range(options.steps)
    ]
    batches = torch.stack(drawn).to(device)

    groups = train_gpt2.parameter_groups(model)
    rule: dict[str, Any] = {"lr": options.lr, "betas": (0.9, 0.95)}
    optimizer: torch.optim.Optimizer
    if run == "torch":
        optimizer = torch.optim.AdamW(groups, **rule, fused=True)
    else:
        optimizer = instep.torch.AdamW(groups, **rule, max_grad_norm=MAX_GRAD_NORM)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, train_gpt2.rate_factor)

    losses = []
    for step, batch in enumerate(batches):
        if step == UNTIMED_STEPS:
            start = wait_for(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=not has_bf16_weights):
            loss = model(batch, labels=batch).loss
        loss.backward()
        if run == "torch":
            torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRAD_NORM)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        losses.append(loss.detach())
    seconds = wait_for(device) - start

    report = {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "CPU",
        "parameters": model.num_parameters(),
        "tokens_per_second": batches[UNTIMED_STEPS:].numel() / seconds,
        "losses": [round(loss, 5) for loss in torch.stack(losses).tolist()],
    }
    return report | (measure_memory(optimizer) if device.type == "cuda" else {})


def compare(options: argparse.Namespace) -> Report:
    if options.steps <= UNTIMED_STEPS:
        sys.exit(f"--steps must be above {UNTIMED_STEPS}, as so many are not timed")
    # Each run has a process, and the device, to itself. They only import their modules together.
    workers = {run: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for run in RUNS}
    started = [worker.submit(int) for worker in workers.values()]
    tokenizer = None
    if options.tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.tokenizer)
    tokens = train_gpt2.read_tokens(options.data, tokenizer)
    for each in started:
        each.result()

    runs = {}
    for run, worker in workers.items():
        with worker:
            runs[run] = worker.submit(train, run, options, tokenizer, tokens).result()
        print(f"{run}: last loss {runs[run]['losses'][-1]}", file=sys.stderr)
    versions = {module.__name__: module.__version__ for module in (instep, torch, transformers)}
    settings = vars(options) | {"data": options.data.name, "tokens": len(tokens)}
    return {"settings": settings, "versions": versions, "runs": runs}


def differences(runs: Report, run: str) -> list[float]:
    pairs = zip(runs[run]["losses"], runs["torch"]["losses"], strict=True)
    return [ours - theirs for ours, theirs in pairs]


def print_table(runs: Report) -> None:
    print("| | Tokens a second | Peak memory, GiB | By the driver, GiB ", end="")
    print("| Mean of the last 20 losses | Mean gap to torch.optim's loss | Largest gap |")
    print("|---" + "|--:" * 6 + "|")
    for run, report in runs.items():
        gaps = list(map(abs, differences(runs, run)))
        memory = [report.get(key) for key in ("peak_bytes", "driver_bytes")]
        cells = [
            RUNS[run],
            f"{report['tokens_per_second']:,.0f}",
            *(f"{count / 2**30:.2f}" if count else "" for count in memory),
            f"{statistics.mean(report['losses'][-20:]):.4f}",
            *(f"{each(gaps):.4f}" if run != "torch" else "" for each in (statistics.mean, max)),
        ]
        print(f"| {' | '.join(cells)} |")


def plot(runs: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.4), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    styles = [("#bbbbbb", 4), ("#0072b2", 1.2), ("#d55e00", 0.7)]
    for (run, report), (colour, width) in zip(runs.items(), styles, strict=True):
        steps = range(1, len(report["losses"]) + 1)
        above.plot(steps, report["losses"], color=colour, linewidth=width, label=RUNS[run])
        below.plot(steps, differences(runs, run), color=colour, linewidth=min(width, 1))
    above.set(ylabel="loss")
    above.legend(frameon=False)
    below.set(xlabel="step", ylabel="minus\ntorch.optim's")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(dest="mode", required=True)
    run = modes.add_parser("run")
    run.add_argument("--data", type=Path, required=True, help="a text file")
    run.add_argument("--tokenizer", help="a hub name or a folder; default: a token is a byte")
    run.add_argument("--model", type=str.lower, choices=train_gpt2.SIZES, default="124m")
    run.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    run.add_argument("--steps", type=int, default=300)
    run.add_argument("--batch", type=int, default=8)
    run.add_argument("--lr", type=float, default=3e-4)
    run.add_argument("--dropout", type=float, default=0.1)
    run.add_argument("--seed", type=int, default=1)
    show = modes.add_parser("show")
    show.add_argument("results", type=Path, help="what `run` printed")
    show.add_argument("--plot", type=Path, help="an image to write; it needs matplotlib")
    options = parser.parse_args()

    if options.mode == "run":
        transformers.logging.set_verbosity_error()
        print(json.dumps(compare(options)))
        return
    runs = json.loads(options.results.read_text())["runs"]
    print_table(runs)
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()
