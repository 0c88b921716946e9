"""How gradients reach the library."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import compress, count
from operator import ne
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from instep import _abi
from instep._engine import Engine
from instep.errors import UnsupportedError
from instep.torch._rule import Rule
from instep.torch._slot import Slot
from instep.torch._survey import Survey

if TYPE_CHECKING:
    from instep.torch._optimizer import Optimizer

_NO_FORM = 1  # No survey finds it.
_NOWHERE = 16  # An empty gradient has no address, but it is not absent.


def _form_to_take(slot: Slot, form: int) -> int:
    """That of a gradient that can be used as it is."""
    # A complex gradient may be conjugated lazily, and a single number negated. No form shows that.
    is_regular = slot.parameter.dtype == slot.gradient_dtype and not slot.parameter.is_complex()
    return (
        form if form and is_regular and not slot.is_staged and slot.shape.numel() > 1 else _NO_FORM
    )


class Feed:
    """For one rank: the step reads each `p.grad` where it is."""

    needs_every_turn = False
    """Whether a rank must go through the passes even in a turn that has no micro-batch for it."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.divisor = 1.0
        """What the reported gradients must be divided by."""
        self.loss_scale = 1.0
        """A GradScaler's, where that leaves the unscaling to the step."""
        self._in_use: list[Tensor] = []

    def adjust(self, options: _abi.OptimizerOptions) -> None:
        """Changes the options that the engine is about to be made with."""
        options.stage = 0  # The default: there is nothing to shard.

    def members(self, slot: Slot) -> dict[str, Any]:
        """For the slot's instep_parameter."""
        return {"binds_gradient": not slot.frozen}

    def attach(self, engine: Engine, slots: Sequence[Slot]) -> None:
        """After each commit that has added parameters. `slots` are all that are trained."""
        self.engine = engine
        self.slots = slots
        self._parameters = [slot.parameter for slot in slots]
        self._numbers = array("i", [slot.number for slot in slots])
        self._survey = Survey(self._parameters)
        self._forms = array("Q", map(_form_to_take, slots, self._survey.forms()))

    def follow(self, parameters: Sequence[Tensor], optimizer: Optimizer) -> None:
        """After `attach`. `parameters` are all that the optimizer has, frozen ones too."""

    def claim(self) -> None:
        """The script means the next gradients for this optimizer."""

    def own_gradients(self) -> list[Tensor]:
        """Each `p.grad` that has yet to be averaged with those of other ranks."""
        return []

    def interrupt(self) -> None:
        """Before a call that the library takes only between steps. Collective."""

    def begin_micro_batch(self, turn: int, total: int) -> None:
        """The step is to take the mean of `total`, which are dealt to the ranks in turns."""

    def end_micro_batch(self, turn: int, total: int) -> None:
        gradients = [each.grad for each in self._parameters if each.grad is not None]
        if gradients and (turn + 1) * self.engine.world.ranks >= total:
            with torch.no_grad():
                torch._foreach_div_(gradients, total / self.engine.world.ranks)

    def report(self) -> list[Tensor]:
        """Reports what is left of this step's gradients. Returns the parameters that may change."""
        addresses, forms = self._survey.gradients()
        if forms == self._forms:
            self.engine.bind_and_report(self._numbers, addresses)
            return self._parameters
        for index in compress(count(), map(ne, forms, self._forms)):
            if (gradient := self._parameters[index].grad) is not None:
                self._in_use.append(self.dense(self.slots[index], gradient))
                addresses[index] = self._in_use[-1].data_ptr() or _NOWHERE
        self.engine.bind_and_report(self._numbers, addresses)
        return list(compress(self._parameters, addresses))

    def finish(self) -> None:
        """Once the step that took the reports is queued."""
        self._in_use = []

    def close(self) -> None:
        """Before another feed takes over the parameters."""

    def dense(self, slot: Slot, gradient: Tensor) -> Tensor:
        if gradient.layout == torch.strided:
            usual = gradient.dtype == slot.gradient_dtype and gradient.shape == slot.shape
            if usual and slot.is_plain and gradient.is_contiguous() and not gradient.is_neg():
                return gradient
        elif not self.rule.takes_sparse:
            raise UnsupportedError(
                f'"{slot.name}" has a sparse gradient, which {self.rule.name} does not take; use '
                "SparseAdam for it"
            )
        return slot.dense_gradient(gradient.detach())
