"""Gradients that autograd's hooks report, during the backward pass."""

from __future__ import annotations

import itertools
import math
import struct
import warnings
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import clip_grad
from torch.utils.hooks import RemovableHandle

from instep import _abi
from instep._engine import Engine
from instep._library import library
from instep.errors import MismatchError, OrderError, UnsupportedError
from instep.torch import _backward
from instep.torch._feed import Feed
from instep.torch._gradient import Gradient, Placeholder
from instep.torch._gradient_mean import COLLECTIVE, Mean
from instep.torch._memory import memory_of, use_current_stream
from instep.torch._rule import Rule
from instep.torch._slot import Slot, objection_to

if TYPE_CHECKING:
    from instep.torch._optimizer import Optimizer


class Note(NamedTuple):
    """What a rank tells the others before the sum is completed."""

    has_more: bool
    dropped: int
    """A digest of which gradients the script has taken back."""
    operands: float


_NOTE = struct.Struct("=?Id")
_serials = itertools.count()
_hooked: weakref.WeakSet[HookFeed] = weakref.WeakSet()


class HookFeed(Feed, ABC):
    """A *round* reports every parameter once, as ready or as absent.

    A script clears and replaces `p.grad` without telling anyone, so each use of the gradients
    first looks at what it has done. The subclasses differ in what a further round means.
    """

    def __init__(self, rule: Rule, device: torch.device) -> None:
        super().__init__(rule)
        self.device = device
        self.serial = next(_serials)
        self.gradients: dict[Tensor, Gradient] = {}
        self.has_gradients = False
        """Whether any have come since the last step."""
        self.leads: bool | None = None
        """Whether it may report during a pass. If two optimizers did, and the ranks differed in
        what they use, then their reductions would have different orders, and wait for each other.
        """
        self._handles: list[RemovableHandle] = []
        self._is_hooked = self._is_in_pass = self._is_reduced = False
        self._reports = self._reports_at_once = False
        self._rounds = self._restarts = 0
        self._dropped: set[Gradient] = set()
        self._planned = 0
        """The count that micro_batches() was given for this step."""
        self._is_dealing = False
        weakref.finalize(self, _let_go, self._handles, self.gradients).atexit = False

    # ---- Set-up

    def adjust(self, options: _abi.OptimizerOptions) -> None:
        options.reduction = _abi.SUM  # As PyTorch adds up micro-batches; `divisor` has the ranks.
        self.is_reproducible = bool(options.reproducible)

    def members(self, slot: Slot) -> dict[str, Any]:
        return {}

    def attach(self, engine: Engine, slots: Sequence[Slot]) -> None:
        super().attach(engine, slots)
        self.elements = sum(slot.shape.numel() for slot in slots)
        for slot in slots:
            if slot.parameter not in self.gradients:
                self.gradients[slot.parameter] = Gradient(slot, self)
        self._mean = Mean(engine, list(self.gradients.values()), self.device, self.is_reproducible)
        self.divisor = self._planned or engine.world.ranks

    def follow(self, parameters: Sequence[Tensor], optimizer: Optimizer) -> None:
        self._optimizer = weakref.ref(optimizer)
        self._followed = [each for each in parameters if each in self.gradients or _can_thaw(each)]
        self._hook()

    def _hook(self) -> None:
        """A parameter's gradient goes to one optimizer: the last to be made, or to be cleared."""
        for other in list(_hooked):
            if other is not self and not other.gradients.keys().isdisjoint(self.gradients):
                other.close()
        _remove(self._handles)
        hook = partial(_on_gradient, weakref.ref(self))
        for parameter in filter(lambda each: each.is_leaf, self._followed):
            # A frozen one may be thawed at any time, but takes no hook as it is.
            wanted, parameter.requires_grad = parameter.requires_grad, True
            register: Any = parameter.register_post_accumulate_grad_hook
            self._handles.append(register(hook))
            parameter.requires_grad = wanted
        self._is_hooked = True
        _hooked.add(self)
        if self.engine.world.ranks > 1:
            _guard_clipping()

    def close(self) -> None:
        """It involves no other rank, as a discarded optimizer may be gone on only some."""
        _let_go(self._handles, self.gradients)
        self._is_hooked = self._is_in_pass = False
        _hooked.discard(self)

    def claim(self) -> None:
        if not self._is_hooked:
            self._discard()
            self._hook()

    # ---- What the subclasses decide

    @abstractmethod
    def _admit_pass(self, *, syncs: bool) -> bool:
        """Gradients are about to come. Returns whether a round is to take them in this pass."""

    @abstractmethod
    def _has_more(self) -> bool:
        """Whether this rank has gradients that its rounds have not carried."""

    @abstractmethod
    def _send_more(self, notes: list[Note]) -> None:
        """Makes another round, if the ranks' notes call for it."""

    def _on_late_gradient(self) -> None:
        """A parameter has a new gradient that the present round cannot take."""

    def _place(self) -> str:
        """How far the step has come, where the ranks must agree in that."""
        return f", after {self._restarts} restart(s)" if self._restarts else ""

    # ---- Rounds

    def _begin_round(self) -> None:
        self._rounds += 1
        self.has_gradients = True
        for gradient in self.gradients.values():
            gradient.is_sent = False

    def send(self, gradient: Gradient) -> None:
        """Reports what the rank has of it, which may be nothing."""
        slot, local = gradient.slot, gradient.local
        if local is None and gradient.counts_as_zero:
            local = torch.zeros(slot.shape, dtype=slot.gradient_dtype, device=self.device)
        use_current_stream(self.engine.world, self.device)
        if local is None:
            self.engine.call(library.optimizer_gradient_absent, slot.number)
        else:
            local = self.dense(slot, local)
            if local.is_cuda:  # It may be from another stream, and be freed at once.
                local.record_stream(torch.cuda.current_stream(self.device))
            self.engine.call(library.optimizer_gradient_ready, slot.number, memory_of(local))
        gradient.is_sent = True

    def _send_rest(self) -> None:
        for gradient in reversed(self.gradients.values()):
            if not gradient.is_sent:
                self.send(gradient)

    def _drop_rounds(self) -> None:
        if self._rounds:
            use_current_stream(self.engine.world, self.device)
            self.engine.call(library.optimizer_drop_gradient, _abi.ALL)
            self._restarts += 1
        self._forget_rounds()

    def _forget_rounds(self) -> None:
        self._rounds, self._dropped, self._is_reduced = 0, set(), False
        self._mean.reset()

    def _forget_step(self) -> None:
        self._forget_rounds()
        self.has_gradients = self._is_in_pass = self._is_dealing = False
        self._planned, self.divisor = 0, self.engine.world.ranks

    def _discard(self) -> None:
        self._drop_rounds()
        self._forget_step()

    # ---- Following the script

    def _follow_script(self, *, warns: bool = False) -> None:
        if not _backward.is_in_backward():
            _backward.end_failed_pass()
        gradients = self.gradients.values()
        changed = [each for each in gradients if each.has_changed()]
        if not changed:
            return
        shown = sum(each.is_shown for each in gradients)
        if self.has_gradients and shown and sum(each.is_shown for each in changed) == shown:
            self._discard()
        for gradient in changed:
            self._check_assigned(gradient, warns=warns)
            if self._rounds and gradient.is_shown:
                self._dropped.add(gradient)
            gradient.clear()
            if gradient.parameter.grad is not None and not gradient.is_shown:
                gradient.collect()
                self.has_gradients = True
                self._on_late_gradient()

    def _check_assigned(self, gradient: Gradient, *, warns: bool) -> None:
        assigned = gradient.parameter.grad
        if isinstance(assigned, Placeholder):
            if not gradient.is_in_place():
                raise OrderError(
                    f'the gradient of "{gradient.slot.name}" has gone to another optimizer, or is '
                    "another parameter's. With several ranks a backward pass serves one optimizer "
                    "for each parameter: call zero_grad() of that one last, before the pass"
                )
        elif warns and assigned is not None and assigned._version and self.engine.world.ranks > 1:
            warnings.warn(
                "a p.grad that was assigned by hand has been changed in place. It is this rank's "
                "own until step(); to clip the ranks' mean, give the optimizer max_grad_norm=",
                stacklevel=1,
            )

    def own_gradients(self) -> list[Tensor]:
        shown = [each.grad for each in self._followed] if self.engine.world.ranks > 1 else []
        return [each for each in shown if each is not None and not isinstance(each, Placeholder)]

    def _check_unedited(self, what: str) -> None:
        if self._mean.is_edited:
            raise OrderError(
                f"{what} after the gradients were clipped or scaled, which with several ranks is "
                "for just before step(). Call step() or zero_grad() first; or, to clip, give the "
                "optimizer max_grad_norm="
            )

    def _refuse_unplanned(self) -> None:
        if self._planned and not self._is_dealing:
            raise OrderError("micro_batches() has made this step's gradients; no more can be added")

    # ---- A backward pass

    def begin_pass(self, *, syncs: bool) -> None:
        self._follow_script()
        self._refuse_unplanned()
        self._check_unedited("a backward pass came")
        self._reports = self._admit_pass(syncs=syncs)
        self._reports_at_once = self._reports and (
            len(_hooked) == 1 if self.leads is None else self.leads
        )
        self.has_gradients = self._is_in_pass = True

    def arrived(self, gradient: Gradient) -> None:
        """Autograd has added to its `p.grad`."""
        sends = self._reports_at_once and not gradient.is_sent
        self._collect(gradient, sends=sends)
        if sends:
            self.send(gradient)

    def _collect(self, gradient: Gradient, *, sends: bool = False) -> None:
        if gradient.collect() and gradient.is_sent:
            self._on_late_gradient()

    def end_pass(self, *, has_failed: bool = False) -> None:
        """Afterwards all ranks have made the same reports, so other collective calls are safe."""
        if self._is_in_pass:
            self._is_in_pass = False
            # After a failure, `p.grad` may be of the next try already.
            for gradient in () if has_failed else self.gradients.values():
                self._collect(gradient)
            if self._reports:
                self._send_rest()

    def begin_micro_batch(self, turn: int, total: int) -> None:
        if turn == 0:
            self._follow_script()
            self._discard()
        self._planned, self.divisor, self._is_dealing = total, total, True

    def end_micro_batch(self, turn: int, total: int) -> None:
        self._is_dealing = (turn + 1) * self.engine.world.ranks < total
        for gradient in self.gradients.values():
            self._collect(gradient)

    # ---- After the passes

    def _catch_up(self, what: str) -> None:
        if _backward.is_in_backward():
            raise UnsupportedError(
                f"{what} cannot be within a backward pass, as the ranks' mean is not there yet; "
                "to clip it, give the optimizer max_grad_norm="
            )
        self._follow_script(warns=what == "step()")

    def _complete(self, call: str, operands: float = 0) -> None:
        """Makes the library's sum that of the gradients as they now are. Collective."""
        if self._is_dealing:
            raise OrderError(f"{call} came before the loop over micro_batches() had run to its end")
        if not self._rounds:
            self._begin_round()
            self._send_rest()
        dropped = sorted(each.slot.number for each in self._dropped)
        own = _NOTE.pack(self._has_more(), zlib.crc32(str(dropped).encode()), operands)
        met = self.engine.world.meet(call + self._place(), own, COLLECTIVE)
        notes = [Note(*_NOTE.unpack(each)) for each in met]
        _check_operands(notes)
        self._send_more(notes)
        use_current_stream(self.engine.world, self.device)
        self.engine.call(library.optimizer_reduce)
        self._is_reduced, self._mean.divisor = True, self.divisor
        while self._dropped:
            self._mean.clear(self._dropped.pop())

    def mean_for(self, gradients: Sequence[Gradient], call: str) -> Mean:
        """For an operation on the placeholders of `gradients`."""
        is_ready = self._is_reduced and not self._is_in_pass and not self._dropped
        if not is_ready or any(each.has_changed() for each in gradients):
            self._catch_up(call)
            if not self.has_gradients and not any(each.counts_as_zero for each in gradients):
                raise OrderError(
                    "with several ranks step() consumes the gradients, so p.grad has no values "
                    "now. Use it before the step; or give the optimizer max_grad_norm=, and read "
                    "optimizer.statistics().gradient_norm"
                )
            self._complete(call)
        use_current_stream(self.engine.world, self.device)
        return self._mean

    def report(self) -> list[Tensor]:
        if not self._is_hooked:
            for gradient in self.gradients.values():
                self._check_assigned(gradient, warns=False)
            self.claim()
        self._catch_up("step()")
        self._complete("step()", self._mean.digest())
        self.engine.set(_abi.ALL, {"divisor": self.divisor * self.loss_scale})
        return self._parameters

    def finish(self) -> None:
        self._forget_step()
        self._restarts = 0
        for gradient in self.gradients.values():
            gradient.local, gradient.added, gradient.counts_as_zero = None, [], False


def _can_thaw(parameter: Tensor) -> bool:
    return objection_to(parameter) is None and not parameter.is_inference()


def _check_operands(notes: list[Note]) -> None:
    operands = [note.operands for note in notes]
    if not math.isclose(min(operands), max(operands), rel_tol=0, abs_tol=1e-4):
        raise MismatchError(
            "the ranks have scaled or clipped the mean gradient by different numbers. So it is "
            "if clip_grad_norm_ is also given a parameter that no instep optimizer has, or a "
            "p.grad that was assigned by hand, as those are each rank's own. To clip, give the "
            "optimizer max_grad_norm="
        )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _on_gradient(hooked: weakref.ref[HookFeed], parameter: Tensor) -> None:
    feed = hooked()
    if feed is None or (optimizer := feed._optimizer()) is None:
        return
    gradient = feed.gradients.get(parameter)
    if feed._is_in_pass and gradient and gradient.is_shown and not gradient.is_in_place():
        _backward.end_failed_pass()  # The script has cleared the gradient since.
    in_pass = _backward.join_pass()
    if not feed._is_in_pass:
        del feed, gradient  # The binding may be replaced, and its memory must then be free.
        current = optimizer._bind_to_train().feed
        if not isinstance(current, HookFeed):
            return
        feed, gradient = current, current.gradients.get(parameter)
        feed.begin_pass(syncs=optimizer._syncs)
        in_pass.append(feed)
    if gradient:
        feed.arrived(gradient)


@cache
def _guard_clipping() -> None:
    """An assigned p.grad is a plain tensor, so only PyTorch's clipping can tell that it has one."""
    internals = vars(clip_grad)
    group = internals["_group_tensors_by_device_and_dtype"]  # Each of its functions starts with it.

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def check_and_group(lists: list[list[Tensor]], *arguments: Any, **keywords: Any) -> Any:
        plain = {id(each) for each in lists[0] if not isinstance(each, Placeholder)}
        if plain and any(id(each) in plain for feed in _hooked for each in feed.own_gradients()):
            raise UnsupportedError(
                "a p.grad that was assigned by hand is this rank's own until step(), so this would "
                "not clip or measure the ranks' mean. Give the optimizer max_grad_norm= or "
                "max_grad_value=, and read optimizer.statistics().gradient_norm"
            )
        return group(lists, *arguments, **keywords)

    internals["_group_tensors_by_device_and_dtype"] = check_and_group


def _remove(handles: list[RemovableHandle]) -> None:
    while handles:
        handles.pop().remove()


def _let_go(handles: list[RemovableHandle], gradients: dict[Tensor, Gradient]) -> None:
    _remove(handles)
    for gradient in gradients.values():
        gradient.hand_back()
