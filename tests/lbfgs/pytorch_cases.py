"""Prints what torch.optim.LBFGS makes of the problems in problems.c, and its line search of the
curves in test_line_search.c, in fp64.

    python pytorch_cases.py steps > pytorch_steps.inc
    python pytorch_cases.py searches > pytorch_searches.inc
"""

import sys
from collections.abc import Callable, Iterable

import torch
from torch.optim.lbfgs import _strong_wolfe

Function = Callable[[torch.Tensor], torch.Tensor]
Options = dict[str, float]

STEPS = 3
SHOWN_WEIGHTS = 3


def rosenbrock(x: torch.Tensor) -> torch.Tensor:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def least_squares(x: torch.Tensor) -> torch.Tensor:
    index = torch.arange(len(x))
    error = x - (index % 17 - 8) / 4
    residual = (1 + index % 13 / 4) * error + 0.5 * error[(7 * index + 1201) % len(x)]
    return (residual**2).sum() / 2


STARTS = {"rosenbrock": [-0.5, 1.25] * 3, "least_squares": [1.0] * 3300}

STEP_CASES: list[tuple[Function, Options]] = [
    (least_squares, {}),
    (least_squares, {"lr": 0.5, "max_iter": 4, "history_size": 3}),
    (least_squares, {"max_iter": 1}),
    (least_squares, {"max_eval": 3}),
    (least_squares, {"tolerance_grad": 0.5}),
    (least_squares, {"tolerance_change": 0.3}),
    (least_squares, {"strong_wolfe": 1, "max_iter": 5, "history_size": 1}),
    (least_squares, {"strong_wolfe": 1, "lr": 0.3, "max_iter": 2, "max_eval": 3}),
    (rosenbrock, {"lr": 0.3, "max_iter": 6}),
    (rosenbrock, {"strong_wolfe": 1, "max_iter": 10, "history_size": 4}),
    (rosenbrock, {"strong_wolfe": 1, "lr": 30, "max_iter": 3, "max_eval": 20}),
    (rosenbrock, {"strong_wolfe": 1, "lr": 30, "max_iter": 1}),
    (rosenbrock, {"max_iter": 0}),
]

CURVES: dict[str, Function] = {
    "bowl": lambda t: (t - 3) ** 2,
    "slope": lambda t: -t,
    "hump": lambda t: -t / (t * t + 2),
    "quintic": lambda t: (t + 0.004) ** 5 - 2 * (t + 0.004) ** 4,
    "wall": lambda t: t**16 - t,
    "kink": lambda t: (t - 1).abs(),
    "waves": lambda t: torch.cos(9 * t + 0.3) - t / 4,
}

# The curve, the first length, the most further trials, and the least change.
SEARCH_CASES = [
    *((name, first, 8, 1e-9) for name in CURVES for first in (0.001, 2.5, 700.0)),
    ("bowl", 7.0, 0, 1e-9),
    ("bowl", 0.001, 2, 1e-9),
    ("kink", 0.3, 25, 0.01),
]


def listed(values: Iterable[float]) -> str:
    return "{" + ", ".join(f"{value:.15g}" for value in values) + "}"


def print_steps(problem: Function, options: Options) -> None:
    weights = torch.tensor(STARTS[problem.__name__], dtype=torch.float64, requires_grad=True)
    search = "strong_wolfe" if "strong_wolfe" in options else None
    others = {name: value for name, value in options.items() if name != "strong_wolfe"}
    optimizer = torch.optim.LBFGS([weights], line_search_fn=search, **others)

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = problem(weights)
        loss.backward()
        return loss.detach()

    losses, evaluations = [], []
    for _ in range(STEPS):
        losses.append(float(optimizer.step(closure)))
        evaluations.append(optimizer.state[weights]["func_evals"])
    settings = ", ".join(f'{{"{name}", {value}}}' for name, value in options.items()) or "{0}"
    print(f"{{&{problem.__name__}, {{{settings}}},")
    print(f" {listed(evaluations)}, {listed(losses)},")
    print(f" {listed(weights[:SHOWN_WEIGHTS].tolist())}}},")


def print_search(name: str, first: float, further: int, least_change: float) -> None:
    tried = []

    def evaluate(_: object, length: float, __: object) -> tuple[float, torch.Tensor]:
        tried.append(float(length))
        at = torch.tensor([tried[-1]], dtype=torch.float64, requires_grad=True)
        loss = CURVES[name](at)
        return float(loss.detach()), torch.autograd.grad(loss, at)[0]

    loss, slope = evaluate(None, 0, None)
    direction = torch.ones(1, dtype=torch.float64)
    limits = {"tolerance_change": least_change, "max_ls": further}
    found = _strong_wolfe(evaluate, None, first, direction, loss, slope, slope[0], **limits)
    print(f"{{{name}, {first}, {further}, {least_change}, {found[3]}, {float(found[2]):.15g}}},")


print(f"// Printed by pytorch_cases.py, with PyTorch {torch.__version__.split('+')[0]}.")
if sys.argv[1] == "steps":
    for step_case in STEP_CASES:
        print_steps(*step_case)
else:
    for search_case in SEARCH_CASES:
        print_search(*search_case)
