"""How gradients reach the library."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from instep import _abi
from instep._engine import Engine
from instep.errors import UnsupportedError
from instep.torch._rule import Rule
from instep.torch._slot import Slot

_get_gradient = attrgetter("grad")
_get_bytes = attrgetter("nbytes")


class Feed:
    """For one rank: the step reads each `p.grad` where it is."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.divisor = 1.0
        """What the reported gradients must be divided by."""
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
        self._sizes = [slot.weights.numel() * slot.gradient_dtype.itemsize for slot in slots]
        self._are_plain = all(slot.is_plain and slot.weights.numel() > 0 for slot in slots)

    def report(self) -> list[Tensor]:
        """Reports what is left of this step's gradients. Returns the parameters that may change."""
        gradients = list(map(_get_gradient, self._parameters))
        if self._can_take_all(gradients):
            addresses = array("Q", list(map(Tensor.data_ptr, gradients)))
            self.engine.bind_and_report(self._numbers, addresses)
            return self._parameters
        present = [pair for pair in zip(self.slots, gradients, strict=True) if pair[1] is not None]
        self._in_use = [self.dense(slot, gradient) for slot, gradient in present]
        # An empty tensor has no address, but its step counts.
        addresses = array("Q", [gradient.data_ptr() or 16 for gradient in self._in_use])
        self.engine.bind_and_report(array("i", [slot.number for slot, _ in present]), addresses)
        return [slot.parameter for slot, _ in present]

    def finish(self) -> None:
        """Once the step that took the reports is queued."""
        self._in_use = []

    def close(self) -> None:
        """Before another feed takes over the parameters."""

    def dense(self, slot: Slot, gradient: Tensor) -> Tensor:
        if gradient.layout == torch.strided:
            usual = gradient.dtype == slot.gradient_dtype and gradient.shape == slot.shape
            if usual and slot.is_plain and gradient.is_contiguous():
                return gradient
        elif not self.rule.takes_sparse:
            raise UnsupportedError(
                f'"{slot.name}" has a sparse gradient, which {self.rule.name} does not take; use '
                "SparseAdam for it"
            )
        return slot.dense_gradient(gradient.detach())

    def _can_take_all(self, gradients: list[Any]) -> bool:
        # This is most of a step's time on the host, so each loop runs within the interpreter's C.
        try:
            return (
                self._are_plain
                and all(map(Tensor.is_contiguous, gradients))
                and list(map(_get_bytes, gradients)) == self._sizes
            )
        except (TypeError, RuntimeError):  # One is None, or sparse.
            return False
