"""Prints pytorch_cases.inc: what PyTorch makes of three weights in eight steps, in fp64.

    pip install torch schedulefree pytorch_optimizer
    python pytorch_cases.py > pytorch_cases.inc

test_reference.c takes the same steps with the reference.
"""

import math
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple
from unittest.mock import patch

import pytorch_optimizer
import schedulefree
import torch
from pytorch_optimizer.optimizer import sam
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

Options = dict[str, float]


class Case(NamedTuple):
    rule: str
    options: Options
    changes: Options  # Made before the fourth step.
    max_norm: float = math.inf
    max_value: float = math.inf


# fmt: off
CASES = [
    Case("sgd", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}, {}, 0.5),
    Case("sgd", {"momentum": 0.5, "nesterov": 1, "maximize": 1, "weight_decay": 0.1}, {}),
    Case("sgd", {"dampening": 0.3}, {"momentum": 0.9}),
    Case("sgd", {"momentum": 0.9}, {"momentum": 0, "lr": 0.1}),
    Case("sgd", {"lr": 0.1, "weight_decay": 0.5}, {}, 0.8, 0.4),
    Case("sgd", {"lr": 0.1, "lookahead_steps": 3, "lookahead_alpha": 0.8, "ema_decay": 0.9}, {}),
    Case("sgd", {"sam_rho": 0.3, "maximize": 1}, {}, 0.5),
    Case("adam", {"lr": 0.1, "eps": 0.01, "weight_decay": 0.1, "maximize": 1}, {}, 0.5),
    Case("adam", {"beta2": 0.3, "amsgrad": 1}, {"beta1": 0.5, "beta2": 0.6}),
    Case("adam", {"weight_decay": 0.1, "decoupled_weight_decay": 1}, {"lr": 0.1}),
    Case("adamw", {"lr": 0.1, "beta2": 0.3, "amsgrad": 1, "eps": 0.1},
         {"weight_decay": 0.2, "beta1": 0.5, "decoupled_weight_decay": 0}, 0.5),
    Case("rmsprop", {"alpha": 0.8, "eps": 0.1, "momentum": 0.5, "centered": 1}, {"lr": 0.1}),
    Case("rmsprop", {"weight_decay": 0.1, "maximize": 1, "momentum": 0.9}, {"momentum": 0}),
    Case("adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.3, "eps": 0.1},
         {"lr": 0.1, "weight_decay": 0.1, "maximize": 1}),
    Case("adadelta", {"rho": 0.5, "eps": 0.01, "weight_decay": 0.1}, {"lr": 0.3, "maximize": 1}),
    Case("adamax", {"beta1": 0.6, "beta2": 0.8, "eps": 0.1, "weight_decay": 0.1},
         {"lr": 0.1, "maximize": 1}),
    Case("nadam", {"lr": 0.1, "beta2": 0.8, "eps": 0.1, "weight_decay": 0.1, "momentum_decay": 2},
         {"beta1": 0.6, "decoupled_weight_decay": 1, "maximize": 1}),
    Case("radam", {"lr": 0.1, "beta2": 0.9, "eps": 0.1, "weight_decay": 0.1},
         {"beta1": 0.6, "decoupled_weight_decay": 1, "maximize": 1}),
    Case("rprop", {"lr": 0.1, "eta_minus": 0.3, "eta_plus": 1.5, "step_size_min": 0.02},
         {"lr": 1, "step_size_max": 0.035, "maximize": 1}),
    Case("asgd", {"lr": 0.1, "lambd": 0.5, "alpha": 0.3, "t0": 2.5, "weight_decay": 0.1},
         {"lr": 0.3, "maximize": 1}),
    Case("lion", {"beta1": 0.8, "beta2": 0.5, "weight_decay": 0.1, "maximize": 1}, {"lr": 0.1}),
    Case("lamb", {"lr": 0.1, "beta1": 0.6, "beta2": 0.8, "eps": 0.1, "max_trust_ratio": 2},
         {"weight_decay": 0.3, "maximize": 1}),
    Case("lamb", {"lr": 0.1, "bias_correction": 0, "eps": 0, "weight_decay": 0.1}, {}),
    Case("lars", {"lr": 2, "momentum": 0.5, "weight_decay": 0.2, "trust_coefficient": 0.1}, {}),
    Case("lars", {"momentum": 0, "maximize": 1}, {"lr": 2}),
    Case("adabound", {"lr": 0.05, "beta1": 0.5, "beta2": 0.6, "gamma": 0.3, "amsbound": 1},
         {"final_lr": 0.08, "eps": 0.1, "weight_decay": 0.1}),
    Case("adabound", {"lr": 0.01, "base_lr": 0.01, "gamma": 1, "maximize": 1}, {"lr": 0.002}),
    Case("ademamix", {"beta1": 0.5, "beta3": 0.95, "beta3_warmup": 5, "alpha_warmup": 5},
         {"lr": 0.1, "beta2": 0.8, "alpha": 5, "eps": 0.1, "weight_decay": 0.1}),
    Case("adamw_schedulefree", {"lr": 0.1, "warmup_steps": 3, "r": 0.5, "weight_lr_power": 1.5},
         {"lr": 0.05, "beta1": 0.7, "beta2": 0.8, "eps": 0.1, "weight_decay": 0.1}),
    Case("ranger", {"lr": 0.1, "beta2": 0.9, "eps": 0.1, "weight_decay": 0.1},
         {"beta1": 0.6, "decoupled_weight_decay": 0}),
]
# fmt: on


class Lamb:
    """LAMB with bias correction, which no package here has: AdamW's move, scaled by the norms."""

    def __init__(self, weights: list[Any]) -> None:
        self.adamw = torch.optim.AdamW(weights, eps=1e-6)
        self.param_groups, self.state = self.adamw.param_groups, self.adamw.state

    def step(self) -> None:
        group = self.param_groups[0]
        weight, rate = group["params"][0], group["lr"]
        before = weight.clone()
        group["lr"] = 1
        self.adamw.step()
        group["lr"] = rate
        move = before - weight
        trust = min(before.norm() / move.norm(), group.get("max_trust_ratio", math.inf))
        weight.copy_(before - rate * trust * move)


def lamb(weights: list[Any], options: Options) -> Any:
    if options.get("bias_correction", 1):
        return Lamb(weights)
    # Its trust ratio has an eps too, so it is the paper's only where that is 0.
    return pytorch_optimizer.Lamb(weights, weight_decouple=False, adam_debias=True, foreach=True)


def adabound(weights: list[Any], options: Options) -> Any:
    made = pytorch_optimizer.AdaBound(weights, weight_decouple=False, foreach=False)
    made.apply_ams_bound = partial(made.apply_ams_bound, exp_avg_sq_eps=0)
    made.base_lrs = [options.get("base_lr", options.get("lr", 1e-3))]
    return made


def adamw_schedulefree(weights: list[Any], options: Options) -> Any:
    made = schedulefree.AdamWScheduleFree(weights)
    made.train()
    return made


def plainly(make: Any, **arguments: Any) -> Callable[[list[Any], Options], Any]:
    return lambda weights, options: make(weights, **arguments)


RULES = {
    "sgd": plainly(torch.optim.SGD),
    "adam": plainly(torch.optim.Adam),
    "adamw": plainly(torch.optim.AdamW),
    "rmsprop": plainly(torch.optim.RMSprop),
    "adagrad": lambda weights, options: torch.optim.Adagrad(
        weights, initial_accumulator_value=options.get("initial_accumulator_value", 0)
    ),
    "adadelta": plainly(torch.optim.Adadelta),
    "adamax": plainly(torch.optim.Adamax),
    "nadam": plainly(torch.optim.NAdam),
    "radam": plainly(torch.optim.RAdam),
    "rprop": plainly(torch.optim.Rprop),
    "asgd": plainly(torch.optim.ASGD),
    "lion": plainly(pytorch_optimizer.Lion),
    "lamb": lamb,
    "lars": plainly(pytorch_optimizer.LARS, lr=0.1, foreach=False),
    "adabound": adabound,
    "ademamix": plainly(pytorch_optimizer.AdEMAMix, alpha=2, weight_decouple=True),
    "adamw_schedulefree": adamw_schedulefree,
    "ranger": plainly(
        torch.optim.RAdam, betas=(0.95, 0.999), eps=1e-5, decoupled_weight_decay=True
    ),
}

# Where the packages keep an option under another name, or in a tuple.
NAMES = {"amsbound": "ams_bound", "beta3_warmup": "t_alpha_beta3", "alpha_warmup": "t_alpha_beta3"}
PLACES = {
    "beta1": ("betas", 0),
    "beta2": ("betas", 1),
    "beta3": ("betas", 2),
    "eta_minus": ("etas", 0),
    "eta_plus": ("etas", 1),
    "step_size_min": ("step_sizes", 0),
    "step_size_max": ("step_sizes", 1),
}


class Trainee:
    """One tensor. It has an optimizer to itself, as the packages count steps by the group."""

    def __init__(self, case: Case, values: list[float]) -> None:
        self.case = case
        self.model = torch.nn.ParameterList([torch.tensor([values])])
        self.weight = self.model[0]
        self.optimizer = RULES[case.rule]([self.weight], case.options)
        self.set(case.options)
        self.lookahead: Any = None
        self.ema: Any = None
        if period := case.options.get("lookahead_steps", 6 if case.rule == "ranger" else 0):
            alpha = case.options.get("lookahead_alpha", 0.5)
            self.lookahead = pytorch_optimizer.Lookahead(self.optimizer, period, alpha)
        if decay := case.options.get("ema_decay"):
            self.ema = AveragedModel(self.model, multi_avg_fn=get_ema_multi_avg_fn(decay))

    def set(self, options: Options) -> None:
        group = self.optimizer.param_groups[0]
        for name, value in options.items():
            if name in PLACES:
                key, place = PLACES[name]
                group[key] = (*group[key][:place], value, *group[key][place + 1 :])
            else:
                group[NAMES.get(name, name)] = value
        self.optimizer.maximize = group.get("maximize", False)

    def step(self) -> None:
        (self.lookahead or self.optimizer).step()
        if self.ema:
            self.ema.update_parameters(self.model)

    def arrays(self) -> dict[str, Any]:
        state = self.optimizer.state[self.weight]
        arrays = {"master": self.weight.clone()}
        arrays |= {name: value for name, value in state.items() if is_array(value)}
        if self.case.rule == "ademamix":
            arrays["exp_avg_fast"] = arrays.pop("exp_avg")
        if self.case.rule == "lars" and "momentum_buffer" in arrays:
            arrays["momentum_buffer"] *= self.optimizer.param_groups[0]["lr"]  # As in the paper.
        if self.case.rule == "adamw_schedulefree":
            self.optimizer.eval()
            arrays["averaged"] = self.weight
        if self.lookahead:
            arrays["slow_weights"] = self.lookahead.state[self.weight]["slow_params"]
        if self.ema:
            arrays["average"] = arrays["averaged"] = self.ema.module[0]
        return arrays


def is_array(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.dim() == 2)


def give_gradients(weights: list[Any], step: int) -> None:
    values = [math.sin(1 + step * (1 + index) + 5 * index) for index in range(3)]
    weights[0].grad = torch.tensor([values[:2]])
    weights[1].grad = None if step == 1 else torch.tensor([values[2:]])


def train(case: Case) -> dict[str, list[Any]]:
    trainees = [Trainee(case, [1.0, 0.25]), Trainee(case, [-0.5])]
    weights = [trainee.weight for trainee in trainees]
    for step in range(8):
        give_gradients(weights, step)
        torch.nn.utils.clip_grad_norm_(weights, case.max_norm)
        torch.nn.utils.clip_grad_value_(weights, case.max_value)
        for trainee in trainees:
            trainee.set(case.changes if step == 3 else {})
            if trainee.weight.grad is not None:
                trainee.step()
    first, second = (trainee.arrays() for trainee in trainees)
    arrays = {name: [first[name], second[name]] for name in first}
    if rho := case.options.get("sam_rho"):
        give_gradients(weights, 8)
        # The package would add up the squares in fp32.
        squares = torch.nn.utils.get_total_norm([weight.grad for weight in weights]).square()
        with patch.object(sam, "get_global_gradient_norm", return_value=squares):
            sam.SAM(weights, torch.optim.SGD, rho).first_step()
        arrays["perturbed"] = weights
    return arrays


def settings(options: Options) -> str:
    pairs = [f'{{"{name}", {value}}}' for name, value in options.items()]
    rows = [", ".join(pairs[start : start + 3]) for start in range(0, len(pairs), 3)]
    return "{" + ",\n  ".join(rows or ["{0}"]) + "}"


def main() -> None:
    torch.set_default_dtype(torch.float64)  # NAdam and ASGD keep their scalars in it.
    torch.set_grad_enabled(False)
    packages = [
        f"{name} {version(name)}" for name in ("torch", "schedulefree", "pytorch_optimizer")
    ]
    print(f"// Printed by pytorch_cases.py, with {', '.join(packages)}.")
    for case in [Case(rule, {}, {}) for rule in RULES] + CASES:
        limits = f"{case.max_norm}, {case.max_value}".replace("inf", "INFINITY")
        print(f'{{"{case.rule}", {{{limits}}},')
        print(f" {settings(case.options)},\n {settings(case.changes)}, {{")
        for name, tensors in train(case).items():
            values = ", ".join(map(repr, torch.cat(tensors, dim=1)[0].tolist()))
            print(f'    {{"{name}", {{{values}}}}},')
        print("}},")


main()
