"""Prints pytorch_schedules.inc: what the schedulers of PyTorch and transformers give.

    python pytorch_schedules.py > pytorch_schedules.inc

Each case is a schedule's text, the steps between its samples, and the samples.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch.optim import lr_scheduler as lr

SAMPLES = 14
SET_VALUE = 0.3
# What a plateau hears after each step. pytorch_tests.c has the same.
METRICS = [5, 4, 4, 3.9999, 3.8, math.nan, 4, 4.1, 4.6, 2, 2, 2.05, 3, 3]

Maker = Callable[[Any], Any]

MAKERS: dict[str, Any] = {
    "warmup": transformers.get_constant_schedule_with_warmup,
    "constant": lr.ConstantLR,
    "step": lr.StepLR,
    "multi_step": lr.MultiStepLR,
    "exponential": lr.ExponentialLR,
    "linear": lr.LinearLR,
    "polynomial": lr.PolynomialLR,
    "cosine": lr.CosineAnnealingLR,
    "cosine_restarts": lr.CosineAnnealingWarmRestarts,
    "cyclic": lr.CyclicLR,
    "cyclic_momentum": partial(lr.CyclicLR, base_lr=1, max_lr=2),
    "one_cycle": partial(lr.OneCycleLR, max_lr=SET_VALUE),
    "one_cycle_momentum": partial(lr.OneCycleLR, max_lr=1),
    "wsd": transformers.get_wsd_schedule,
    "plateau": lr.ReduceLROnPlateau,
}


def piece(name: str, *values: Any, **named: Any) -> tuple[str, Maker]:
    """The same arguments go into the text and to the scheduler."""
    typed = [repr(value) for value in values] + [f"{key}={value!r}" for key, value in named.items()]
    text = f"{name}({', '.join(typed)})"
    return text, lambda optimizer: MAKERS[name](optimizer, *values, **named)


def sequence(milestones: list[int], *pieces: tuple[str, Maker]) -> tuple[str, Maker]:
    text = " then ".join(text for text, _ in pieces)
    return text, lambda it: lr.SequentialLR(it, [make(it) for _, make in pieces], milestones)


def product(*pieces: tuple[str, Maker]) -> tuple[str, Maker]:
    text = " * ".join(text for text, _ in pieces)
    return text, lambda it: lr.ChainedScheduler([make(it) for _, make in pieces], it)


def lasting(steps: int, inner: tuple[str, Maker]) -> tuple[str, Maker]:
    return f"{inner[0]} for {steps}", inner[1]


EACH_STEP = [
    piece("warmup", 5),
    piece("constant", 1 / 3, 5),
    piece("constant", 0.5, 8),
    piece("step", 4),
    piece("multi_step", [9, 2, 5, 5], gamma=0.5),
    piece("exponential", 0.9),
    piece("linear", total_iters=5),
    piece("linear", 1, 0.25, 10),
    piece("polynomial", 5),
    piece("polynomial", 11, 2.5),
    piece("cosine", 5),
    piece("cosine", T_max=12, eta_min=0.01),
    piece("cosine_restarts", 5),
    piece("cosine_restarts", 2, 2, 0.01),
    piece("cyclic", 0.01, 0.1, 3, 2, "triangular2"),
    piece("cyclic", 0.01, 0.1, step_size_up=2, mode="exp_range", gamma=0.9),
    piece("cyclic_momentum", step_size_up=3, mode="triangular2"),
    piece("one_cycle", total_steps=14),
    piece("one_cycle", total_steps=14, pct_start=0.0, max_lr=2, final_div_factor=10),
    piece("one_cycle", total_steps=14, anneal_strategy="linear", three_phase=True, div_factor=5),
    piece("one_cycle", total_steps=14, pct_start=0.6, three_phase=True),
    piece("one_cycle_momentum", total_steps=14),
    piece("one_cycle_momentum", total_steps=14, three_phase=True, base_momentum=0.5),
    piece("wsd", 3, 5, 11),
    piece("wsd", 4, 5, 11, warmup_type="cosine", decay_type="1-sqrt", min_lr_ratio=0.1),
    piece("wsd", 4, 5, num_stable_steps=0, warmup_type="1-sqrt", decay_type="linear"),
    piece("wsd", 0, 9, num_stable_steps=2, num_cycles=1.25),
    piece("plateau", patience=1),
    piece("plateau", "max", 0.5, 0, 0.05, cooldown=2),
    piece("plateau", patience=0, threshold=0.3, threshold_mode="abs", factor=0.5, min_lr=0.03),
    piece("plateau", "max", patience=0, threshold_mode="abs", eps=0.001),
    sequence([4], piece("linear", 0.1, total_iters=4), piece("cosine", 9, 0.01)),
    sequence(
        [2, 9],
        piece("constant", 0.1, 2),
        lasting(7, piece("step", 2, 0.5)),
        piece("exponential", 0.8),
    ),
    product(piece("constant", 0.1, 3), piece("exponential", 0.9), piece("cosine", 20)),
]

FAR_APART = [
    piece("exponential", 0.9999),
    piece("cosine", 20000, 1e-5),
    piece("cosine_restarts", 100, 3),
    piece("cyclic", 0.01, 0.1),
    piece("cyclic_momentum"),
    piece("one_cycle", total_steps=20000),
]


def sample(text: str, make: Maker, stride: int) -> list[float]:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=SET_VALUE)
    scheduler = make(optimizer)
    name = "momentum" if "_momentum(" in text else "lr"
    values = []
    for step in range((SAMPLES - 1) * stride + 1):
        values.append(optimizer.param_groups[0][name])
        optimizer.step()
        scheduler.step(*([METRICS[step]] if "plateau" in text else []))
    return values[::stride]


torch_version = torch.__version__.split("+")[0]
print(f"// Printed by pytorch_schedules.py, with PyTorch {torch_version}", end=" ")
print(f"and transformers {transformers.__version__}.")
for stride, cases in ((1, EACH_STEP), (1499, FAR_APART)):
    for text, make in cases:
        numbers = [f"{value:.13g}" for value in sample(text, make, stride)]
        rows = [", ".join(numbers[i : i + 5]) for i in range(0, SAMPLES, 5)]
        print(f'{{"{text}", {stride},\n {{' + ",\n  ".join(rows) + "}},")
