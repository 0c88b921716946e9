"""Schedule-free AdamW, which is evaluated at other weights than it trains at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from instep.errors import OrderError
from instep.torch._attributes import Common
from instep.torch._binding import Binding
from instep.torch._optimizer import Optimizer, defaults_from
from instep.torch._rule import Rule

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from instep._options import Keywords


class AdamWScheduleFree(Optimizer):
    """Call `eval()` and `train()` where you call the model's. Both are collective."""

    _rule = Rule("adamw_schedulefree", remembers_weights=True)
    _versions = Common[dict[Tensor, int]]()
    """Of the parameters, at `eval()`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2.5e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        warmup_steps: int = 0,
        r: float = 0.0,
        weight_lr_power: float = 2.0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)

    def eval(self) -> None:
        """Gives the model the weights that it should be judged by."""
        if self._is_training():
            self._swap_in_average()
            self._versions = {each: each._version for each in self._parameters()}
            self._set_mode(is_training=False)

    def train(self) -> None:
        """Gives it back the weights that it trains at. Any that were edited meanwhile stay."""
        if self._is_training():
            return
        if self._averaged:
            self._swap_out_but([each for each, at in self._versions.items() if each._version != at])
        else:
            self._undo_saved_average()
        self._set_mode(is_training=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """If that was saved after `eval()`, the model must be too, and `train()` comes next."""
        if self._averaged:
            self._swap_out_but(self._parameters())
        super().load_state_dict(state_dict)

    def _begin_step(self) -> Binding:
        if not self._is_training():
            raise OrderError("the optimizer is in eval mode; call its train() before a step")
        return super()._begin_step()

    @contextmanager
    def _own_weights(self) -> Iterator[None]:
        was_training = self._is_training()
        self.train()
        try:
            with super()._own_weights():
                yield
        finally:
            if not was_training:
                self.eval()

    def _parameters(self) -> list[Tensor]:
        return [each for group in self.param_groups for each in group["params"]]

    def _is_training(self) -> bool:
        return all(group.get("train_mode", True) for group in self.param_groups)

    def _set_mode(self, is_training: bool) -> None:
        """It is in the groups so that a state dict has it."""
        for group in self.param_groups:
            group["train_mode"] = is_training

    def _swap_out_but(self, kept: list[Tensor]) -> None:
        values = [each.detach().clone() for each in kept]
        self._swap_out_average()
        for parameter, value in zip(kept, values, strict=True):
            parameter.detach().copy_(value)

    def _undo_saved_average(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                if (z := self.state.get(parameter, {}).get("z")) is not None:
                    weights = parameter.detach()
                    share = 1 - group["betas"][0]
                    weights.copy_(weights.to(z).lerp(z, share))
