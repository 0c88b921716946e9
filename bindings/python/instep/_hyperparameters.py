"""From hyperparameters as torch.optim spells them to the library's, which are single numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from instep._options import number
from instep.errors import ArgumentError, UnsupportedError

# They choose among PyTorch's implementations, and change no result.
_IGNORED = frozenset({"foreach", "fused", "capturable"})

# PyTorch only asks whether they are true.
_FLAGS = frozenset({"amsgrad", "centered", "decoupled_weight_decay", "maximize", "nesterov"})

_TUPLES = {
    "betas": ("beta1", "beta2"),
    "etas": ("eta_minus", "eta_plus"),
    "step_sizes": ("step_size_min", "step_size_max"),
    "ns_coefficients": ("ns_a", "ns_b", "ns_c"),
}
_RENAMED = {("ranger", "k"): "lookahead_steps", ("ranger", "alpha"): "lookahead_alpha"}
_TUPLES_OF_RULES = {
    ("adafactor", "eps"): ("eps1", "eps2"),
    ("ademamix", "betas"): ("beta1", "beta2", "beta3"),
}

# The library's flag for each, and what each choice sets it to.
_CHOICES: dict[str, tuple[str, dict[str | None, float]]] = {
    "adjust_lr_fn": ("match_rms_adamw", {None: 0, "original": 0, "match_rms_adamw": 1}),
    "line_search_fn": ("strong_wolfe", {None: 0, "strong_wolfe": 1}),
}

# What the library has in the place of None.
_UNSET = {
    "eps1": -1,
    "max_eval": 0,
    "max_trust_ratio": float("inf"),
    "base_lr": 0,
    "alpha_warmup": 0,
    "beta3_warmup": 0,
    "start_preconditioning_step": 0,
}


def flatten(rule: str, given: Mapping[str, Any]) -> dict[str, float]:
    flat: dict[str, Any] = {}
    for name, value in given.items():
        parts = _TUPLES_OF_RULES.get((rule, name), _TUPLES.get(name))
        if parts:
            flat.update(zip(parts, _elements(name, value, len(parts)), strict=True))
        elif name in _CHOICES:
            flag, choices = _CHOICES[name]
            if value not in choices:
                raise ArgumentError(f"{name} is {value!r}; it accepts {list(choices)}")
            flat[flag] = choices[value]
        elif name in _FLAGS:
            flat[name] = value is not None and number(name, value) != 0
        elif name == "differentiable":
            if value:
                raise UnsupportedError(
                    "differentiable=True is not supported: autograd cannot see into a fused step"
                )
        elif name not in _IGNORED:
            flat[_RENAMED.get((rule, name), name)] = value
    return {
        name: number(name, _UNSET.get(name) if value is None else value)
        for name, value in flat.items()
    }


def is_constant(value: object) -> bool:
    """Whether it cannot be changed in place, as a tensor or a list can."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return value is None or isinstance(value, float | int | str)


def _elements(name: str, value: Any, count: int) -> list[Any]:
    if isinstance(value, str) or not hasattr(value, "__len__") or len(value) != count:
        raise ArgumentError(f"{name} is {value!r}; it must be {count} numbers")
    return list(value)
