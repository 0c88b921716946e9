"""Prints pytorch_cases.inc: what torch.optim.Adafactor makes of a tensor in five steps, in fp64.

    python pytorch_cases.py > pytorch_cases.inc

test_adafactor.c takes the same steps with the library and with the reference.
"""

import math

import torch

# The shape, the size of the gradients, and the options.
CASES: list[tuple[tuple[int, ...], float, dict[str, float]]] = [
    ((3, 2), 1, {}),
    ((2, 3), 1e-9, {}),  # The rows' mean is below eps1.
    ((2, 2, 3), 1, {"lr": 0.6, "beta2_decay": -0.3, "weight_decay": 0.1, "maximize": 1}),
    ((3, 2), 0.1, {"eps1": 0.08, "eps2": 2, "d": 1.1}),
    ((1, 3), 1, {"eps1": 0, "beta2_decay": 0}),
    ((4, 1, 1), 0.4, {"eps1": 0.08, "d": 2}),
    ((4,), 1, {}),
    ((4,), 0.1, {"lr": 0.6, "eps1": 0.08, "d": 1.1, "weight_decay": 0.1, "maximize": 1}),
    ((), 1, {}),
]


def train(shape: tuple[int, ...], size: float, options: dict[str, float]) -> dict[str, list[float]]:
    index = torch.arange(math.prod(shape), dtype=torch.float64).reshape(shape)
    weights = torch.cos(index)
    optimizer = torch.optim.Adafactor([weights])
    group = optimizer.param_groups[0]
    group.update(options, eps=(options.get("eps1"), options.get("eps2", group["eps"][1])))
    for step in range(5):
        weights.grad = size * torch.sin(1 + 2 * step + 5 * index)
        optimizer.step()
    arrays = {"master": weights, **optimizer.state[weights]}
    if shape[-2:] == (1, 1):
        assert torch.equal(arrays["row_var"], arrays["col_var"])
        arrays = {"master": weights, "variance": arrays["row_var"]}
    return {name: array.flatten().tolist() for name, array in arrays.items() if name != "step"}


def braced(items: list[str]) -> str:
    return "{" + ", ".join(items or ["0"]) + "}"


print(f"// Printed by pytorch_cases.py, with PyTorch {torch.__version__.split('+')[0]}.")
for shape, size, options in CASES:
    settings = [f'{{"{name}", {value}}}' for name, value in options.items()]
    print(f"{{{len(shape)}, {braced([str(n) for n in shape])}, {size},")
    print(f" {braced(settings or ['{0}'])}, {{")
    for name, values in train(shape, size, options).items():
        print(f'    {{"{name}", {len(values)}, {{')
        for first in range(0, len(values), 3):
            print("        " + " ".join(f"{value!r}," for value in values[first : first + 3]))
        print("    }},")
    print("}},")
