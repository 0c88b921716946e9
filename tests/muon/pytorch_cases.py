"""Prints pytorch_cases.inc: what torch.optim.Muon makes of a matrix of ones in three steps.

    python pytorch_cases.py > pytorch_cases.inc

Each case has the weights with Muon's cast to bf16 taken out, so that all is in fp64; and then how
far from those the cast takes them.
"""

from typing import Any
from unittest import mock

import torch

Options = dict[str, float]

CASES: list[tuple[int, int, Options]] = [
    (3, 4, {}),
    (6, 2, {"lr": 0.1, "weight_decay": 0.5, "momentum": 0.6}),
    (4, 3, {"lr": 0.1, "nesterov": 0, "match_rms_adamw": 1, "ns_steps": 3}),
    (2, 6, {"lr": 0.1, "ns_a": 2, "ns_b": -1.5, "ns_c": 0.5, "eps": 2}),
]


def train(rows: int, columns: int, options: Options) -> torch.Tensor:
    arguments: dict[str, Any] = dict(options)
    if "ns_a" in options:
        arguments["ns_coefficients"] = tuple(arguments.pop(f"ns_{letter}") for letter in "abc")
    if arguments.pop("match_rms_adamw", 0):
        arguments["adjust_lr_fn"] = "match_rms_adamw"
    weights = torch.ones(rows, columns, dtype=torch.float64)
    optimizer = torch.optim.Muon([weights], **arguments)
    index = torch.arange(rows * columns, dtype=torch.float64).reshape(rows, columns)
    for step in range(3):
        weights.grad = torch.sin(1 + 2 * step + index * index)
        optimizer.step()
    return weights.flatten()


print(f"// Printed by pytorch_cases.py, with PyTorch {torch.__version__.split('+')[0]}.")
for rows, columns, options in CASES:
    with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
        exact = train(rows, columns, options)
    pairs = [f'{{"{name}", {value}}}' for name, value in options.items()]
    print(f"{{{rows}, {columns}, {{{', '.join(pairs or ['{0}'])}}}, {{")
    for four in exact.split(4):
        print("    " + " ".join(f"{value:.12f}," for value in four.tolist()))
    print(f"}}, {(train(rows, columns, options) - exact).norm().item():.3g}}},")
