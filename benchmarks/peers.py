"""The steps of other libraries that do the work of instep-bench's recipes, and their timing.

Each has the fastest settings that its library offers without torch.compile or CUDA graphs.
"""

import gc
import importlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

# Triton compiles anew for step 1, step 2 and step 16, so the timed steps lie between those.
WARM_UP = 3
MOST_STEPS = 12
LEAST_STEPS = 3
ENOUGH_SECONDS = 0.4

Shapes = list[list[int]]
Step = Callable[[], object]
MakeOptimizer = Callable[[list[torch.Tensor]], Any]


@dataclass(frozen=True)
class Peer:
    make_step: Callable[[Shapes, str], Step]
    cuda_package: str | None = None  # What it needs beside torch. Such a peer runs only on CUDA.


# ---- Optimizers


def from_torch(name: str, **options: object) -> MakeOptimizer:
    return lambda parameters: getattr(torch.optim, name)(parameters, **options)


def from_torch_on_cuda(name: str, cuda: dict[str, bool], cpu: dict[str, bool]) -> MakeOptimizer:
    return lambda weights: from_torch(name, **(cuda if weights[0].is_cuda else cpu))(weights)


def foreach(name: str) -> MakeOptimizer:
    """On the CPU, foreach is only the plain loop with larger temporaries."""
    return from_torch_on_cuda(name, {"foreach": True}, {})


def from_package(module: str, name: str, **options: object) -> MakeOptimizer:
    return lambda parameters: getattr(importlib.import_module(module), name)(parameters, **options)


def asgd(parameters: list[torch.Tensor]) -> Any:
    """Unless it is capturable, it waits for the GPU once a tensor."""
    on_cuda = parameters[0].is_cuda
    return torch.optim.ASGD(parameters, t0=0, foreach=on_cuda, capturable=on_cuda)


fused_adamw = from_torch("AdamW", fused=True)


# ---- Steps


def random_parameters(shapes: Shapes, device: str, dtype: torch.dtype) -> list[torch.Tensor]:
    """Each has a gradient. The values are spread as instep-bench's are."""

    def draw(shape: list[int]) -> torch.Tensor:
        return torch.empty(shape, device=device, dtype=dtype).uniform_(-0.02, 0.02)

    parameters = [draw(shape).requires_grad_() for shape in shapes]
    for parameter, shape in zip(parameters, shapes, strict=True):
        parameter.grad = draw(shape)
    return parameters


def plain(
    make_optimizer: MakeOptimizer,
    dtype: torch.dtype = torch.float32,
    clips: bool = False,
    cuda_package: str | None = None,
) -> Peer:
    def make_step(shapes: Shapes, device: str) -> Step:
        parameters = random_parameters(shapes, device, dtype)
        optimizer = make_optimizer(parameters)

        def step() -> None:
            if clips:
                torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()

        return step

    return Peer(make_step, cuda_package)


def mixed_precision(dtype: torch.dtype) -> Peer:
    """A 16-bit model with fp32 masters. In bf16 it clips, and in fp16 it scales the loss."""

    def make_step(shapes: Shapes, device: str) -> Step:
        masters = random_parameters(shapes, device, torch.float32)
        gradients = [master.grad for master in masters if master.grad is not None]
        narrow_weights = [master.to(dtype) for master in masters]
        narrow_gradients = [gradient.to(dtype) for gradient in gradients]
        optimizer = fused_adamw(masters)
        scaler = torch.GradScaler(device, enabled=dtype == torch.float16)
        scaler.scale(torch.ones((), device=device))  # It has no scale until it has seen a loss.

        def step() -> None:
            torch._foreach_copy_(gradients, narrow_gradients)
            if dtype == torch.bfloat16:
                torch.nn.utils.clip_grad_norm_(masters, 1.0, foreach=True)
            scaler.step(optimizer)
            scaler.update()
            torch._foreach_copy_(narrow_weights, masters)

        return step

    return Peer(make_step)


def make_averaging_step(shapes: Shapes, device: str) -> Step:
    parameters = random_parameters(shapes, device, torch.float32)
    averages = [parameter.clone() for parameter in parameters]
    optimizer = fused_adamw(parameters)

    def step() -> None:
        optimizer.step()
        torch._foreach_lerp_(averages, parameters, 1 - 0.999)

    return step


def deepspeed(rule: str, **options: object) -> Peer:
    make = from_package(f"deepspeed.ops.{rule.lower()}", f"Fused{rule}", **options)
    return plain(make, cuda_package="deepspeed")


def flashoptim(**options: object) -> Peer:
    make = from_package("flashoptim", "FlashAdamW", **options)
    return plain(make, torch.bfloat16, clips=True, cuda_package="flashoptim")


# ---- For each recipe, its peers by name. A name always stands for the same work.

# PyTorch's fused step has no finite check, so the recipe that adds one meets the plain step.
PLAIN_ADAMW = {
    "torch AdamW, fused": plain(fused_adamw),
    "DeepSpeed FusedAdam": deepspeed("Adam", weight_decay=0.01),
}

PEERS: dict[str, dict[str, Peer]] = {
    "fp32": PLAIN_ADAMW,
    "fp32-check": PLAIN_ADAMW,
    "fp32-clip": {"clip + torch AdamW, fused": plain(fused_adamw, clips=True)},
    "bf16-clip": {"clip + torch AdamW, fused, fp32 masters": mixed_precision(torch.bfloat16)},
    "sgd": {"torch SGD, fused": plain(from_torch("SGD", fused=True))},
    "sgd-momentum": {
        "torch SGD with momentum, fused": plain(from_torch("SGD", momentum=0.9, fused=True))
    },
    "amsgrad": {"torch AMSGrad, fused": plain(from_torch("Adam", amsgrad=True, fused=True))},
    **{
        name.lower(): {f"torch {name}": plain(foreach(name))}
        for name in ["RMSprop", "Adadelta", "Adamax", "NAdam", "RAdam", "Rprop", "Adafactor"]
    },
    # Its fused step is for the CPU alone.
    "adagrad": {
        "torch Adagrad": plain(from_torch_on_cuda("Adagrad", {"foreach": True}, {"fused": True}))
    },
    "asgd": {"torch ASGD": plain(asgd)},
    "lion": {"DeepSpeed FusedLion": deepspeed("Lion")},
    "adamw-ema": {"torch AdamW, fused + lerp": Peer(make_averaging_step)},
    "fp64": {"torch AdamW, fused, fp64": plain(fused_adamw, torch.float64)},
    "fp16-scaled": {
        "GradScaler + torch AdamW, fused, fp32 masters": mixed_precision(torch.float16)
    },
    "bf16-state": {
        "clip + FlashAdamW, bf16 state": flashoptim(quantize=False, master_weight_bits=32)
    },
    # It moves fewer bytes than the recipe does, whose state is fp32.
    "bf16-no-master": {
        "clip + torch AdamW, fused, all bf16": plain(fused_adamw, torch.bfloat16, clips=True)
    },
    "bf16-8bit": {"clip + FlashAdamW": flashoptim(master_weight_bits=24)},
    "bf16-smallest": {"clip + FlashAdamW, no master": flashoptim(master_weight_bits=None)},
    "lamb": {"DeepSpeed FusedLamb": deepspeed("Lamb")},
    "muon": {"torch Muon": plain(from_torch("Muon"))},
}


def binding(dtype: torch.dtype = torch.float32, **options: object) -> Peer:
    return plain(from_package("instep.torch", "AdamW", **options), dtype)


# The recipes as instep's own Python package does them.
FROM_PYTHON = {
    "fp32": binding(),
    "fp32-check": binding(skip_nonfinite=True),
    "fp32-clip": binding(max_grad_norm=1.0),
    "bf16-clip": binding(torch.bfloat16, max_grad_norm=1.0),
}


# ---- Timing


def median_seconds(work: Step, device: str) -> float:
    """From an idle device to an idle device. Slow work is timed fewer times."""

    def when_idle() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    for _ in range(WARM_UP):
        work()
    seconds: list[float] = []
    while len(seconds) < (LEAST_STEPS if sum(seconds) > ENOUGH_SECONDS else MOST_STEPS):
        start = when_idle()
        work()
        seconds.append(when_idle() - start)
    return statistics.median(seconds)


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def copy_gb_per_s(device: str) -> float:
    """Measured as instep-bench does it: bytes read and written by several large copies."""
    copies = 8
    source = torch.randn(1 << 30 if device == "cuda" else 1 << 27, device=device)
    target = torch.empty_like(source)
    seconds = median_seconds(lambda: [target.copy_(source) for _ in range(copies)], device)
    return float(2 * copies * source.nbytes / seconds / 1e9)


def step_ms(recipe: str, name: str | None, shapes: Shapes, device: str) -> float:
    """Of the peer with that name, or without one, of instep from Python."""
    free_memory()
    peer = PEERS[recipe][name] if name else FROM_PYTHON[recipe]
    with torch.no_grad():
        return 1e3 * median_seconds(peer.make_step(shapes, device), device)
