"""torch.optim's state dicts, in which parameters go by their indexes."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from torch import Tensor

from instep._options import WRAPPERS
from instep.errors import ArgumentError
from instep.torch._binding import Group

# What torch.optim assumes for a key that its older versions did not save.
_FLAGS = ("amsgrad", "capturable", "centered", "differentiable", "maximize", "nesterov")
_ASSUMED = dict.fromkeys((*_FLAGS, "decoupled_weight_decay"), False) | {
    "foreach": None,
    "fused": None,
}


def pack(entries: Mapping[Any, Any], groups: Sequence[Group]) -> dict[str, Any]:
    indexes: dict[Tensor, int] = {}
    for index, parameter in enumerate(chain.from_iterable(group["params"] for group in groups)):
        indexes.setdefault(parameter, index)
    state = {
        indexes[key] if isinstance(key, Tensor) else key: values
        for key, values in entries.items()
        if not isinstance(key, Tensor) or key in indexes
    }
    packed = [
        {**settings_of(group), "params": [indexes[each] for each in group["params"]]}
        for group in groups
    ]
    return {"state": state, "param_groups": packed}


def settings_of(group: Group) -> Group:
    return {key: value for key, value in group.items() if key != "params"}


def unpack(
    saved: Mapping[str, Any], groups: Sequence[Group], rule: str, names: Sequence[str]
) -> tuple[dict[Any, Any], list[Group]]:
    """The entries by their parameters, and new groups. `names` are the hyperparameters."""
    if not isinstance(saved.get("state"), Mapping) or "param_groups" not in saved:
        raise ArgumentError(
            f"a state dict has 'state' and 'param_groups', and this has {list(saved)[:5]}"
        )
    saved_groups = copy.deepcopy(saved["param_groups"])
    if len(saved_groups) != len(groups):
        raise ArgumentError(
            "loaded state dict has a different number of parameter groups: "
            f"{len(saved_groups)}, and not {len(groups)}"
        )
    parameters: dict[object, Tensor] = {}
    for number, (loaded, group) in enumerate(zip(saved_groups, groups, strict=True)):
        if len(loaded["params"]) != len(group["params"]):
            raise ArgumentError(
                "loaded state dict contains a parameter group that doesn't match the size of "
                f"optimizer's group: group {number} has {len(loaded['params'])} parameters, and "
                f"not {len(group['params'])}"
            )
        parameters.update(zip(loaded["params"], group["params"], strict=True))
        loaded["params"] = group["params"]
        _complete(loaded, group, rule, names)
    entries = {parameters.get(key, key): values for key, values in saved["state"].items()}
    return entries, saved_groups


def _complete(loaded: Group, group: Group, rule: str, names: Sequence[str]) -> None:
    assumed = _ASSUMED | ({"momentum": 0} if rule == "rmsprop" else {})
    for key in filter(group.__contains__, ("param_names", *WRAPPERS)):
        loaded.setdefault(key, group[key])
    for key in filter(names.__contains__, assumed):
        loaded.setdefault(key, assumed[key])
    if missing := [key for key in names if key not in loaded]:
        raise ArgumentError(
            f"the state dict is not of {rule}: a parameter group lacks {', '.join(missing)}"
        )
    if rule == "adamw":
        loaded["decoupled_weight_decay"] = True
