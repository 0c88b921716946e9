"""Prints pytorch_cases.inc: what torch.optim makes of two weights in five steps, in fp64.

    python pytorch_cases.py > pytorch_cases.inc

test_reference.c takes the same steps with the reference.
"""

import math
from typing import Any

import torch

Options = dict[str, float]

RULES = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}

# The rule, the largest norm, the options, and the options that change before the fourth step.
CASES: list[tuple[str, float, Options, Options]] = [
    ("sgd", math.inf, {}, {}),
    ("sgd", 0.5, {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}, {}),
    ("sgd", math.inf, {"momentum": 0.5, "nesterov": 1, "maximize": 1, "weight_decay": 0.1}, {}),
    ("sgd", math.inf, {"dampening": 0.3}, {"momentum": 0.9}),
    ("sgd", math.inf, {"momentum": 0.9}, {"momentum": 0, "lr": 0.1}),
    ("adam", math.inf, {}, {}),
    ("adam", 0.5, {"lr": 0.1, "eps": 0.01, "weight_decay": 0.1, "maximize": 1}, {}),
    ("adam", math.inf, {"beta2": 0.3, "amsgrad": 1}, {"beta1": 0.5, "beta2": 0.6}),
    ("adam", math.inf, {"weight_decay": 0.1, "decoupled_weight_decay": 1}, {"lr": 0.1}),
    ("adamw", math.inf, {}, {}),
    ("adamw", 0.5, {"beta2": 0.3, "amsgrad": 1, "maximize": 1}, {"weight_decay": 0.2}),
]


def set_options(group: dict[str, Any], options: Options) -> None:
    for name, value in options.items():
        if name == "beta1":
            group["betas"] = (value, group["betas"][1])
        elif name == "beta2":
            group["betas"] = (group["betas"][0], value)
        else:
            group[name] = value


def train(rule: str, max_norm: float, options: Options, changes: Options) -> dict[str, list[Any]]:
    weights = [torch.tensor(value, dtype=torch.float64) for value in (1.0, -0.5)]
    optimizer = RULES[rule](weights)
    set_options(optimizer.param_groups[0], options)
    for step in range(5):
        if step == 3:
            set_options(optimizer.param_groups[0], changes)
        for index, weight in enumerate(weights):
            absent = (step, index) == (1, 1)
            weight.grad = None if absent else weight.new_tensor(math.sin(1 + 2 * step + 5 * index))
        torch.nn.utils.clip_grad_norm_(weights, max_norm)
        optimizer.step()
    states = [optimizer.state[weight] for weight in weights]
    arrays = {name: [state[name] for state in states] for name in states[0] if name != "step"}
    return {"master": weights, **arrays}


def settings(options: Options) -> str:
    pairs = [f'{{"{name}", {value}}}' for name, value in options.items()]
    return "{" + ", ".join(pairs or ["{0}"]) + "}"


print(f"// Printed by pytorch_cases.py, with PyTorch {torch.__version__.split('+')[0]}.")
for rule, max_norm, options, changes in CASES:
    print(f'{{"{rule}", {"INFINITY" if math.isinf(max_norm) else max_norm},')
    print(f" {settings(options)},\n {settings(changes)}, {{")
    for name, (first, second) in train(rule, max_norm, options, changes).items():
        print(f'    {{"{name}", {{{first.item()!r}, {second.item()!r}}}}},')
    print("}},")
