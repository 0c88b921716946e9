"""When units come and go, and when their gradients leave.

Gathers and reductions must have one order on all ranks. So the ranks' hosts meet before each
gather, where they check that they are at the same place, and agree which gradients are complete.
"""

from __future__ import annotations

import struct
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, IntEnum
from itertools import compress
from typing import NamedTuple

import torch

from instep import _abi
from instep.errors import Error, MismatchError, OrderError, UnsupportedError
from instep.torch._backward import is_in_backward
from instep.torch._sharding_binding import ShardedFeed
from instep.torch._sharding_saved import saving_for
from instep.torch._sharding_store import Store
from instep.torch._sharding_units import Unit


class Event(Enum):
    FORWARD = "calls {}"
    EVALUATION = "calls {} without gradients"
    FORWARD_END = "has finished the forward pass"
    BACKWARD = "is at {} in a backward pass"
    BACKWARD_END = "has finished the backward pass"
    GATHERED = "gathers {}"
    GATHERED_END = "leaves instep.torch.gathered()"
    FAILURE = "has raised an exception"


_EVENTS = list(Event)


class Progress(IntEnum):
    """Of a unit's gradients. What counts is the furthest of any rank."""

    NONE_DUE = 0
    DUE = 1
    ARRIVED = 2


class News(NamedTuple):
    progress: list[float]
    """By unit."""
    feeds: list[ShardedFeed]
    """Those that have had a gradient in this pass, on any rank."""


class Passes:
    def __init__(self, units: list[Unit], store: Store) -> None:
        self.units = units
        self.store = store
        self.feeds: list[ShardedFeed] = []
        self._open: set[Unit] = set()
        self._holds: Counter[Unit] = Counter()
        self._calls: list[list[Unit]] = []
        """For each call that is under way, the units that it holds."""
        self._kept: set[Unit] = set()
        """Those that the backward pass is in."""
        self._progress = [Progress.NONE_DUE] * len(units)
        self._ending: weakref.ref[Callable[[], None]] | None = None
        self._has_gone_backward = False
        self._owes_meeting = False
        self._last: tuple[Event, Unit] | None = None
        self._followers: dict[tuple[Event, Unit] | None, Unit] = {}

    # ---- Meetings

    def _meet(self, event: Event, unit: Unit | None = None) -> News:
        place = (unit.number if unit else 0) * len(_EVENTS) + _EVENTS.index(event)
        world = self.store.world
        own = [place, -place, *self._progress, *(feed.has_news for feed in self.feeds)]
        highest, lowest, *agreed = world.reduce(_abi.MAX, own)
        self._owes_meeting = highest == -lowest and unit is not None
        if highest != -lowest:
            places = [struct.unpack("q", each)[0] for each in world.gather(struct.pack("q", place))]
            accounts = [self._describe(places.index(each), each) for each in dict.fromkeys(places)]
            raise MismatchError(
                f"at stage 3 all ranks must run the same units in the same order, but "
                f"{', and '.join(accounts[:3])}. Where ranks differ, choose larger `units`; for "
                "one rank to use the model alone, let all enter instep.torch.gathered(model)"
            )
        count = len(self.units)
        return News(agreed[:count], list(compress(self.feeds, agreed[count:])))

    def _describe(self, rank: int, place: int) -> str:
        number, event = divmod(place, len(_EVENTS))
        return f"rank {rank} {_EVENTS[event].value.format(self.units[number].name)}"

    @contextmanager
    def _ending_together(self, end: Event) -> Iterator[None]:
        """So a rank that stops short of a gather does not leave the others waiting at it."""
        try:
            yield
        except Exception:
            if self._owes_meeting:
                with suppress(Error):  # Its own exception says more.
                    self._meet(Event.FAILURE)
            raise
        if self._owes_meeting:
            self._meet(end)

    # ---- Coming and going

    def _gather(self, unit: Unit, event: Event) -> None:
        if unit in self._open:
            return
        news = self._meet(event, unit)
        self._open.add(unit)
        self.store.open(unit)
        self._followers[self._last] = unit
        self._last = event, unit
        self._prefetch()
        if event is Event.BACKWARD:
            self._send_finished(news)

    def _prefetch(self) -> None:
        """What came next the last time."""
        follower = self._last and self._followers.get(self._last)
        if follower and follower not in self._open:
            self.store.prefetch(follower)

    def _release_idle(self) -> None:
        idle = [unit for unit in self._open if not self._holds[unit] and unit not in self._kept]
        self._open.difference_update(idle)
        edited = [weight for unit in idle for weight in self.store.close(unit)]
        if edited:
            raise UnsupportedError(
                f'"{edited[0].name}" was changed during a pass, which stage 3 does not keep; edit '
                "weights within instep.torch.gathered(model)"
            )

    def _hold(self, unit: Unit, held: list[Unit], event: Event) -> None:
        held.append(unit)
        self._holds[unit] += 1
        self._gather(unit, event)

    def _let_go(self, held: Iterable[Unit]) -> None:
        self._holds.subtract(held)
        self._release_idle()

    def borrow(self, units: list[Unit]) -> bool:
        """For weights that are used outside their unit's call. Only within a pass."""
        if is_in_backward():
            self._keep(units)
        if self._calls:
            for unit in units:
                self._use(unit)
        return bool(self._calls) or is_in_backward()

    # ---- The forward pass

    @contextmanager
    def calling(self, unit: Unit) -> Iterator[None]:
        with ExitStack() as stack:
            if is_in_backward():  # A checkpoint is being recomputed.
                self._keep([unit])
            elif not self._calls:
                self._begin_forward()
                stack.enter_context(self._ending_together(Event.FORWARD_END))
            self._calls.append([])
            stack.callback(lambda: self._let_go(self._calls.pop()))
            self._use(unit)
            stack.enter_context(saving_for(unit, self._reach))
            yield
        if not self._calls and not is_in_backward():
            self._prefetch()

    def _begin_forward(self) -> None:
        self._recover()
        if self._has_gone_backward:
            self._progress = [Progress.NONE_DUE] * len(self.units)
        self._has_gone_backward = self._owes_meeting = False
        self._last = None

    def _use(self, unit: Unit) -> None:
        self._progress[unit.number] = max(self._progress[unit.number], Progress.DUE)
        event = Event.FORWARD if torch.is_grad_enabled() else Event.EVALUATION
        self._hold(unit, self._calls[-1], event)

    # ---- The backward pass

    def _reach(self, unit: Unit) -> None:
        if unit not in self._kept and is_in_backward():
            self._keep([unit])

    def _keep(self, units: list[Unit]) -> None:
        self._join_backward()
        wanted = [each for unit in units for each in unit.lineage]
        self._kept = set(wanted)
        self._release_idle()
        for unit in wanted:
            self._gather(unit, Event.BACKWARD)

    def _join_backward(self) -> None:
        if self._ending is not None and self._ending():
            return
        self._recover()

        def end() -> None:
            self._end_backward()

        # Autograd drops the callback if the pass fails, and that is the only sign of it.
        self._ending = weakref.ref(end)
        self._has_gone_backward = True
        torch.autograd.Variable._execution_engine.queue_callback(end)
        for feed in self.feeds:
            feed.prepare()

    def note_gradient(self, number: int) -> None:
        self._join_backward()
        self._progress[number] = Progress.ARRIVED

    def _send_finished(self, news: News) -> None:
        """It guesses that a unit which has given gradients, and been left, will give no more.

        If it does, they wait for the next micro-batch or the step.
        """
        finished = [
            unit
            for unit, progress in zip(self.units, news.progress, strict=True)
            if progress != Progress.DUE and unit not in self._kept
        ]
        for feed in news.feeds:
            feed.send_units(finished)

    def _end_backward(self) -> None:
        self._kept = set()
        self._release_idle()
        for feed in self._meet(Event.BACKWARD_END).feeds:
            feed.send_all()
        self._forget_pass()

    def _forget_pass(self) -> None:
        self._ending = self._last = None
        self._progress = [min(each, Progress.DUE) for each in self._progress]
        for feed in self.feeds:
            feed.forget_pass()

    def _recover(self) -> None:
        """From a backward pass that failed."""
        if self._ending is not None:
            self._forget_pass()
            self._kept = set()
            self._release_idle()

    # ---- Between passes

    def check_idle(self) -> None:
        """Before an optimizer uses the weights."""
        if not is_in_backward():
            self._recover()
        if self._open:
            raise OrderError(
                "at stage 3 an optimizer cannot step, save, load or swap weights within "
                "instep.torch.gathered(), or during a pass"
            )

    @contextmanager
    def gathering(self, units: list[Unit], *, keeps_edits: bool) -> Iterator[None]:
        if self._calls or is_in_backward():
            self.borrow(units)
            yield
            return
        self._begin_forward()
        held: list[Unit] = []
        try:
            with self._ending_together(Event.GATHERED_END):
                for unit in units:
                    self._hold(unit, held, Event.GATHERED)
                try:
                    # A graph that is made here may be used when the weights have gone.
                    with saving_for(self.units[0], lambda _: None):
                        yield
                finally:
                    self._owes_meeting = True
                for weight in (weight for unit in held for weight in self.store.weights(unit)):
                    weight.check_form()
            for unit in held if keeps_edits else ():
                if self._holds[unit] == 1:
                    self.store.write_edits(unit)
        finally:
            self._recover()
            self._last = None  # Some ranks may have made passes of their own.
            self._holds.subtract(held)
            for unit in held:
                if not self._holds[unit]:
                    self._open.discard(unit)
                    self.store.close(unit)
