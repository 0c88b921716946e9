"""L-BFGS, whose step calls back for the loss at each point that it tries."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from instep._closure import step_with_closure
from instep._options import number
from instep.errors import ArgumentError, UnsupportedError
from instep.torch import _launch
from instep.torch._binding import Binding
from instep.torch._optimizer import Loss, Optimizer, defaults_from
from instep.torch._rule import Rule

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from instep._options import Keywords


class LBFGS(Optimizer):
    """torch.optim.LBFGS. With several ranks it minimises the mean of their losses."""

    # The history is flat, in the order that PyTorch's is.
    _rule = Rule("lbfgs", any_order=False, takes_sparse=True)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        _refuse_maximize(maximize)
        del maximize  # It is no hyperparameter here.
        if max_eval is None:
            max_eval = int(number("max_iter", max_iter)) * 5 // 4
        super().__init__(params, defaults_from(locals()), keywords)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ArgumentError("LBFGS doesn't support per-parameter options (parameter groups)")
        super().add_param_group(param_group)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Loss]) -> Loss:
        """Iterates, and returns what the closure did at its first call."""
        _refuse_maximize(self.param_groups[0].get("maximize"))  # A state dict can bring it.
        evaluations = _Evaluations(closure)
        if not _launch.starts_at_once(self._options):
            evaluations.evaluate()  # It may make lazy parameters, or show which have gradients.
        binding = self._begin_step()
        try:
            return evaluations.serve_step(binding)
        finally:
            self._state.after_use(self.param_groups)


def _refuse_maximize(maximize: object) -> None:
    if maximize:
        raise UnsupportedError("LBFGS does not support maximize=True; negate the loss")


class _Evaluations(Generic[Loss]):
    """Those of one step."""

    def __init__(self, closure: Callable[[], Loss]) -> None:
        self._closure = torch.enable_grad()(closure)
        self._first: list[Loss] = []
        self._unreported: float | None = None

    def evaluate(self) -> None:
        loss = self._closure()
        self._first = self._first or [loss]
        self._unreported = number("the closure's loss", loss)

    def serve_step(self, binding: Binding) -> Loss:
        binding.feed.interrupt()
        try:
            step_with_closure(binding.engine, lambda: self._report(binding))
        finally:
            binding.take_weights_back(list(binding.slots))
            binding.feed.finish()
        return self._first[0]

    def _report(self, binding: Binding) -> float:
        if self._unreported is None:
            binding.take_weights_back(list(binding.slots))
            binding.feed.finish()
            self.evaluate()
            binding.lend_weights()
        binding.feed.report()
        loss, self._unreported = self._unreported, None
        assert loss is not None, "evaluate() has set it"
        return loss
