"""Schedule-free AdamW, which is evaluated at other weights than it trains at."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor
from torch.optim.optimizer import ParamsT

from instep.torch._optimizer import Optimizer, defaults_from
from instep.torch._rule import Rule

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from instep._options import Keywords


class AdamWScheduleFree(Optimizer):
    """Call `eval()` and `train()` where you call the model's. Both are collective."""

    _rule = Rule("adamw_schedulefree", remembers_weights=True)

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
        if not self._averaged:
            self._swap_in_average()

    def train(self) -> None:
        """Gives it back the weights that it trains at."""
        self._swap_out_average()
