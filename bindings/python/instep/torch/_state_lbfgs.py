"""L-BFGS's entry. torch.optim keeps it under the first parameter, in vectors that span them all."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from instep import _abi
from instep._options import number
from instep.torch._slot import Slot
from instep.torch._state_access import MASTER, Access, Fetch
from instep.torch._state_format import (
    Changes,
    Format,
    Place,
    Values,
    check_array,
    check_number,
    owned,
    refusal,
    state_dtype,
)

_COUNTERS = {
    "func_evals": "lbfgs.evaluations",
    "n_iter": "lbfgs.iterations",
    "t": "lbfgs.last_length",
    "prev_loss": "lbfgs.last_loss",
}
_VECTORS = ("d", "prev_flat_grad")
_HISTORY = {"old_stps": "s", "old_dirs": "y"}
_DERIVED = ("ro", "H_diag", "al")
_KEYS = frozenset((*_COUNTERS, *_VECTORS, *_HISTORY, *_DERIVED))


def _size(shape: torch.Size, parameter: Tensor) -> int:
    return shape.numel() * (2 if parameter.is_complex() else 1)


def _parts(access: Access) -> Iterator[tuple[Slot | None, int]]:
    """A frozen parameter has no slot, and zeros in each vector."""
    for parameter in access.parameters:
        slot = access.slots.get(parameter)
        yield slot, _size(parameter.shape if slot is None else slot.shape, parameter)


def _is_first(access: Access, place: Place) -> bool:
    return bool(access.slots) and place.parameter is access.parameters[0]


def _join(access: Access, fetch: Fetch, name: str) -> Tensor | None:
    found = {slot: fetch(slot, name) for slot in access.slots.values()}
    parts = {slot: flat for slot, flat in found.items() if flat is not None}
    if len(parts) < len(found):
        return None
    zeros = next(iter(parts.values())).new_zeros
    return torch.cat([parts[slot] if slot else zeros(size) for slot, size in _parts(access)])


def _split(access: Access, name: str, vector: Tensor) -> Iterator[tuple[Slot, str, Tensor]]:
    slots, sizes = zip(*_parts(access), strict=True)
    for slot, part in zip(slots, torch.split(vector.detach(), list(sizes)), strict=True):
        if slot is not None:
            yield slot, name, part


class LbfgsFormat(Format):
    """The library keeps the last point. torch.optim keeps the move from there, as `t` times `d`."""

    needs_weights = True
    other_keys = _KEYS

    def is_kept(self, access: Access, place: Place) -> bool:
        return place.slot is not None or _is_first(access, place)

    def keys(self, access: Access, place: Place) -> set[str]:
        return super().keys(access, place) | (_KEYS if _is_first(access, place) else set())

    def is_replaced_by(self, edited: Collection[str]) -> bool:
        return not _KEYS.isdisjoint(edited)

    def _array_names(self, access: Access, slot: Slot) -> list[str]:
        return [name for name in access.arrays(slot) if name in ("slow_weights", "average")]

    def read(self, access: Access, place: Place, fetch: Fetch, with_master: bool) -> Values | None:
        own = super().read(access, place, fetch, with_master) if place.slot else None
        counters = access.counters[_abi.ALL]
        if not _is_first(access, place) or counters["lbfgs.evaluations"] == 0:
            return own
        values: Values = {key: int(counters[_COUNTERS[key]]) for key in ("func_evals", "n_iter")}
        if values["n_iter"] > 1:
            values["al"] = [None] * int(place.group["history_size"])
        if values["n_iter"] > 0:
            values |= self._read_vectors(access, fetch)
        return values | (own or {})

    def _read_vectors(self, access: Access, fetch: Fetch) -> Values:
        counters = access.counters[_abi.ALL]
        weights, start = _join(access, fetch, MASTER), _join(access, fetch, "last_point")
        if weights is None or start is None:
            return {}
        ages = range(int(counters["lbfgs.pairs"]))[::-1]
        history: Values = {
            key: [_join(access, fetch, f"{name}.{age}") for age in ages]
            for key, name in _HISTORY.items()
        }
        steps, changes = history["old_stps"], history["old_dirs"]
        curvatures = list(map(torch.dot, changes, steps))
        length = counters["lbfgs.last_length"] or 1.0
        return {
            "d": ((weights.double() - start) / length).to(start.dtype),
            "t": length,
            "old_dirs": changes,
            "old_stps": steps,
            "ro": [1 / curvature for curvature in curvatures],
            "H_diag": curvatures[-1] / changes[-1].dot(changes[-1]) if changes else 1,
            "prev_flat_grad": _join(access, fetch, "last_gradient"),
            "prev_loss": counters["lbfgs.last_loss"],
        }

    def check(self, values: object, place: Place, is_whole: bool, places: Sequence[Place]) -> None:
        super().check(values, place, is_whole, places)
        assert isinstance(values, Mapping)
        if _KEYS.isdisjoint(values):
            return
        for key in ("func_evals", "n_iter"):
            check_number(values.get(key), place, key, is_count=True)
        if values["n_iter"] == 0:
            return
        for key in ("t", "prev_loss"):
            check_number(values.get(key), place, key)
        steps, changes = (values.get(key) for key in _HISTORY)
        if not (
            isinstance(steps, list) and isinstance(changes, list) and len(steps) == len(changes)
        ):
            raise refusal(place, "must have old_stps and old_dirs, as two lists of one length")
        size = sum(_size(each.shape, each.parameter) for each in places)
        for key in (*_VECTORS, *_HISTORY):
            for vector in values[key] if key in _HISTORY else [values.get(key)]:
                check_array(vector, (size,), False, place, key)

    def take(self, values: Mapping[str, Any], place: Place, device: torch.device) -> Values:
        def copy(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(copy, value))
            dtype = state_dtype(place.parameter).to_real()
            return owned(value, device, dtype) if torch.is_tensor(value) else value

        taken = super().take(values, place, device)
        return taken | {key: copy(values[key]) for key in values if key in _KEYS}

    def write(
        self, access: Access, place: Place, values: Values, keys: Collection[str] | None
    ) -> Changes:
        changes = super().write(access, place, values, keys) if place.slot else Changes({}, [])
        if keys is not None or not _is_first(access, place):
            return changes
        has_iterated = bool(values.get("n_iter"))
        counters = {name: number(key, values.get(key) or 0) for key, name in _COUNTERS.items()}
        pairs = (
            min(len(values["old_stps"]), int(place.group["history_size"])) if has_iterated else 0
        )
        changes.counters[_abi.ALL] = counters | {"lbfgs.pairs": pairs}
        if has_iterated:
            for slot, name, direction in _split(access, "last_point", values["d"]):
                move = direction.to("cpu", torch.float64) * counters["lbfgs.last_length"]
                changes.arrays.append((slot, name, access.own_part(slot, MASTER) - move))
            changes.arrays.extend(_split(access, "last_gradient", values["prev_flat_grad"]))
        for key, name in _HISTORY.items():
            for age in range(pairs):
                changes.arrays.extend(_split(access, f"{name}.{age}", values[key][-1 - age]))
        return changes
