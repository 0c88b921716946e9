"""The backward pass that is under way, and how to hear of its end."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from instep.torch._hooks import HookFeed


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class _Pass:
    """A call of backward(), with the inner ones that reentrant checkpoints make."""

    def __init__(self) -> None:
        self.feeds: list[HookFeed] = []
        self._tasks: set[int] = set()
        # Autograd drops these if the pass fails, and that is the only sign of it.
        self._callbacks: weakref.WeakSet[Callable[..., None]] = weakref.WeakSet()

    def has_failed(self) -> bool:
        return bool(self._tasks) and not self._callbacks

    def await_end(self) -> None:
        task = torch._C._current_graph_task_id()
        if task not in self._tasks:
            self._tasks.add(task)
            callback = partial(_Pass._on_task_end, self)  # Bound methods would be equal.
            self._callbacks.add(callback)
            torch.autograd.Variable._execution_engine.queue_callback(callback)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _on_task_end(self) -> None:
        node = torch._C._current_autograd_node()
        if node is None:
            _end_pass(has_failed=False)
            return

        # This task was an inner one. The nodes that follow its checkpoint run in the outer one.
        def in_outer_task(_gradients: object) -> None:
            for handle in handles:
                handle.remove()
            if self is _current:
                self.await_end()

        followers = [each for each, _ in node.next_functions if each is not None]
        handles = [each.register_prehook(in_outer_task) for each in followers]
        self._callbacks.add(in_outer_task)


_current: _Pass | None = None


def join_pass() -> list[HookFeed]:
    """From a hook. Returns the feeds that are in the pass, for a new one to add itself to."""
    global _current
    if _current and _current.has_failed():
        end_failed_pass()
    _current = _current or _Pass()
    _current.await_end()
    return _current.feeds


def end_failed_pass() -> None:
    """If there is one: for when no pass can be under way."""
    _end_pass(has_failed=True)


def _end_pass(*, has_failed: bool) -> None:
    """The feeds take their turns in one order on all ranks."""
    global _current
    feeds = sorted(_current.feeds if _current else [], key=lambda feed: feed.serial)
    _current = None
    largest = max(feeds, key=lambda feed: feed.elements, default=None)
    for feed in feeds:
        feed.leads = feed is largest and feed.leads is not False
        feed.end_pass(has_failed=has_failed)
