"""The two ways in which hooks report: keeping this rank's gradient, or freeing it."""

from __future__ import annotations

from instep import _abi
from instep._library import library
from instep.errors import MismatchError, OrderError, UnsupportedError
from instep.torch._gradient import Gradient
from instep.torch._hooks import HookFeed, Note
from instep.torch._memory import use_current_stream


class KeepingFeed(HookFeed):
    """Stages 0 and 1. A rank adds up its own gradients, and one round should carry the sums.

    So it guesses that a step has as many passes as the last one had, and reports in the last. If
    more come, the round is dropped and made again.
    """

    _passes = 0
    """In this step, outside no_sync()."""
    _expected_passes = 1
    _is_stale = False
    _is_last_turn = False

    def _admit_pass(self, *, syncs: bool) -> bool:
        if self._rounds:
            self._on_late_gradient()
        self._passes += syncs
        is_last = self._is_last_turn if self._planned else self._passes == self._expected_passes
        if self._rounds or not (syncs and is_last):
            return False
        self._begin_round()
        return True

    def _on_late_gradient(self) -> None:
        if self._rounds:
            self._is_stale, self._is_reduced = True, False

    def _has_more(self) -> bool:
        return self._is_stale

    def _send_more(self, notes: list[Note]) -> None:
        if any(note.has_more or note.dropped != notes[0].dropped for note in notes):
            self._check_unedited("a p.grad was assigned")
            self._drop_rounds()
            self._begin_round()
            self._send_rest()

    def _forget_rounds(self) -> None:
        super()._forget_rounds()
        self._is_stale = False

    def _forget_step(self) -> None:
        super()._forget_step()
        self._passes = 0

    def finish(self) -> None:
        self._expected_passes = self._passes or self._expected_passes
        super().finish()

    def interrupt(self) -> None:
        if self._rounds:
            self._follow_script()
            self._check_unedited("the optimizer was changed, saved or loaded")
            self._drop_rounds()

    def begin_micro_batch(self, turn: int, total: int) -> None:
        super().begin_micro_batch(turn, total)
        world = self.engine.world
        self._is_last_turn = (turn + 1) * world.ranks + world.rank >= total

    def end_micro_batch(self, turn: int, total: int) -> None:
        super().end_micro_batch(turn, total)
        if self._is_last_turn and not self._rounds:
            self._begin_round()
            self._send_rest()


class FreeingFeed(HookFeed):
    """From stage 2 on, and in reproducible mode. Each round is a micro-batch of the library's.

    A gradient that comes too late for its round waits for the next.
    """

    _is_padding = False

    def adjust(self, options: _abi.OptimizerOptions) -> None:
        super().adjust(options)
        options.micro_batches = 2**30  # It costs nothing.

    def _admit_pass(self, *, syncs: bool) -> bool:
        if not self._planned:
            self._begin_round()
        return True

    def _begin_round(self) -> None:
        world = self.engine.world
        if self._rounds:
            self._check_can_go_on()
            use_current_stream(world, self.device)
            while self._dropped:
                self.engine.call(library.optimizer_drop_gradient, self._dropped.pop().slot.number)
            self.engine.call(library.optimizer_accumulate)
        index, count = self._rounds * world.ranks + world.rank, self._planned or world.ranks
        self._is_padding = bool(self._planned) and self._is_dealing and index >= count
        if self.is_reproducible:
            self.engine.call(library.optimizer_set_micro_batch, index, count)
        super()._begin_round()

    def _check_can_go_on(self) -> None:
        if self.is_reproducible and not self._is_dealing:
            raise UnsupportedError(
                "in reproducible mode each gradient must be of a numbered micro-batch, and this "
                "step has had its own. To accumulate, loop over optimizer.micro_batches(count)"
            )
        if self._is_reduced:
            raise OrderError(
                "more gradients came after p.grad was used, which from stage 2 on completes the "
                "step's gradient. Use it only before step(), or give the optimizer max_grad_norm="
            )

    def send(self, gradient: Gradient) -> None:
        if self._is_padding:
            gradient.local = None
        super().send(gradient)
        gradient.local = None

    def _collect(self, gradient: Gradient, *, sends: bool = False) -> None:
        if gradient.collect(keeps=not sends) and gradient.is_sent:
            if self._is_padding:
                gradient.local = None
            elif self.is_reproducible:
                raise UnsupportedError(
                    f'"{gradient.slot.name}" has a second gradient in one micro-batch, which '
                    "reproducible mode cannot place. Make one backward pass in each, and give "
                    "checkpoints use_reentrant=False"
                )

    def _has_more(self) -> bool:
        return any(each.local is not None for each in self.gradients.values())

    def _place(self) -> str:
        return f"{super()._place()}, after {self._rounds} backward pass(es)"

    def _send_more(self, notes: list[Note]) -> None:
        if any(note.dropped != notes[0].dropped for note in notes):
            raise MismatchError(
                "the ranks have cleared or replaced different gradients. From stage 2 on those "
                "are in the sum already, so all ranks must do the same"
            )
        if any(note.has_more for note in notes):
            self._begin_round()
            self._send_rest()

    def interrupt(self) -> None:
        if self._rounds:
            self._follow_script()
        if self._rounds:
            raise UnsupportedError(
                "from stage 2 on, and in reproducible mode, an optimizer cannot be changed, saved "
                "or loaded while it holds gradients; call step() or zero_grad() first"
            )

    def begin_micro_batch(self, turn: int, total: int) -> None:
        super().begin_micro_batch(turn, total)
        self._begin_round()

    def end_micro_batch(self, turn: int, total: int) -> None:
        super().end_micro_batch(turn, total)
        self._send_rest()
