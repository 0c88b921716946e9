"""The ranks of the job, for a script's own use."""

from __future__ import annotations

import signal
from collections.abc import Iterable
from ctypes import byref, c_int32
from typing import Any, Literal, overload

from instep import _abi
from instep._job import find_launch
from instep._library import library
from instep._options import choice, number
from instep._world import any_world

Reduction = Literal["mean", "sum", "min", "max"]

_REDUCTIONS = {"mean": _abi.MEAN, "sum": _abi.SUM, "min": _abi.MIN, "max": _abi.MAX}


def rank() -> int:
    """This process's number in the launch, from 0. It starts nothing."""
    return find_launch().rank


def ranks() -> int:
    """How many processes were launched: 1 without a launcher, or with INSTEP_SINGLE_GPU."""
    return find_launch().ranks


@overload
def all_reduce(
    values: list[Any] | tuple[Any, ...], reduction: Reduction = ..., *, communicator: Any = ...
) -> list[float]: ...


@overload
def all_reduce(values: Any, reduction: Reduction = ..., *, communicator: Any = ...) -> float: ...


def all_reduce(
    values: Any, reduction: Reduction = "mean", *, communicator: Any = None
) -> float | list[float]:
    """Reduces a number over the ranks, such as a loss; or each in a list. Collective."""
    is_list = isinstance(values, list | tuple)
    given: Iterable[Any] = values if is_list else [values]
    numbers = [number("a value for all_reduce()", value) for value in given]
    code = choice("reduction", reduction, _REDUCTIONS)
    reduced = any_world(communicator).reduce(code, numbers)
    return reduced if is_list else reduced[0]


def barrier(*, communicator: Any = None) -> None:
    """Waits until every rank has called it, but not for any device."""
    any_world(communicator).meet("instep.barrier()")


def stop_on_signal(signal_number: int = signal.SIGUSR1) -> None:
    """Makes the signal a request to stop, in place of its handler. See `should_stop`."""
    library.stop_on_signal(signal_number)


def should_stop(*, communicator: Any = None) -> bool:
    """Whether any rank has been asked to stop. All hear of it in the same call. Collective."""
    world, stops = any_world(communicator), c_int32()
    world.call(library.world_should_stop, world.handle, byref(stops))
    return bool(stops.value)
