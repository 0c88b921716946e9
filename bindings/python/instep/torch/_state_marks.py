"""Noticing what a script has done with the entries that it was shown."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def _count_references(container: Mapping[Any, Any], key: object) -> int:
    return sys.getrefcount(container[key])


_OF_CONTAINER = _count_references({0: object()}, 0)


def is_held(container: Mapping[Any, Any], key: object, known: int = 0) -> bool:
    """Whether anything refers to the item but its container, and `known` others."""
    return _count_references(container, key) > _OF_CONTAINER + known


class Mark:
    """A value as it was when it was shown."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._stamp = _stamp(value) if isinstance(value, Tensor) else None
        self._items = list(map(Mark, value)) if isinstance(value, list) else []

    def fits(self, value: object) -> bool:
        if value is not self.value:
            return False
        if isinstance(value, list):
            return len(value) == len(self._items) and all(map(Mark.fits, self._items, value))
        return not isinstance(value, Tensor) or _stamp(value) == self._stamp


def _stamp(tensor: Tensor) -> tuple[object, ...]:
    """An edit through `.data` leaves the version, but a step's count shows it at no cost."""
    return (
        0 if tensor.is_inference() else tensor._version,
        tensor.data_ptr() if tensor.layout == torch.strided else 0,
        tensor.item() if tensor.is_cpu and tensor.dim() == 0 else None,
    )
