"""Steps in which the library calls back into Python."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_double
from typing import Any

from instep import _abi
from instep._engine import Engine
from instep._library import library
from instep.errors import Error


def step_with_closure(engine: Engine, evaluate: Callable[[], float]) -> float:
    """`evaluate` reports the gradients, and returns this rank's loss. Collective.

    Returns the first loss, reduced over the ranks. What `evaluate` raises comes out as itself.
    """
    failures: list[BaseException] = []

    def serve(_optimizer: int, _context: int, loss: Any) -> int:
        try:
            if not failures:
                with engine.world.calling_back():
                    loss[0] = evaluate()
                return _abi.OK
        except BaseException as failure:  # It cannot pass through C.
            failures.append(failure)
        return _abi.ERROR_ARGUMENT

    callback, first = _abi.Closure(serve), c_double()
    try:
        with _keeping_interrupts(failures):
            engine.call(library.optimizer_step_with_closure, callback, None, byref(first))
    except Error:
        if not failures:
            raise
    if failures:
        raise failures[-1]
    return first.value


@contextmanager
def _keeping_interrupts(failures: list[BaseException]) -> Iterator[None]:
    """A Ctrl-C that came during C is raised as a callback begins, and ctypes would drop it."""

    def keep(dropped: sys.UnraisableHookArgs) -> None:
        if isinstance(dropped.exc_value, KeyboardInterrupt | SystemExit):
            failures.append(dropped.exc_value)
        else:
            usual(dropped)

    usual, sys.unraisablehook = sys.unraisablehook, keep
    try:
        yield
    finally:
        sys.unraisablehook = usual
