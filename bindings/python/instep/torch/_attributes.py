"""An optimizer's private attributes, which it has in common with any stand-in for it.

Lightning and Fabric hand a script a stand-in: an object of a class derived from the optimizer's,
which looks up in the optimizer whatever it lacks. The optimizer's methods then run with the
stand-in as `self`, and with plain attributes they would see an optimizer that has no state.
"""

from __future__ import annotations

from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")


class Common(Generic[Value]):
    """An attribute that is kept in its object's dict `_common`. All share the default."""

    def __init__(self, default: Value | None = None) -> None:
        self._default = cast(Value, default)

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Any, owner: type | None = None) -> Value:
        common: dict[str, Value] = {} if optimizer is None else optimizer._common
        return common.get(self._name, self._default)

    def __set__(self, optimizer: Any, value: Value) -> None:
        optimizer._common[self._name] = value
