"""Rules that torch.optim lacks, with the arguments of their authors' packages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.optim.optimizer import ParamsT

from instep._options import number
from instep.torch._optimizer import Optimizer, defaults_from
from instep.torch._rule import Rule

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from instep._options import Keywords


class AdaBound(Optimizer):
    """AdaBound and AMSBound. The bounds scale with `lr / base_lr`, by default a group's first."""

    _rule = Rule("adabound")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        final_lr: float = 0.1,
        gamma: float = 1e-3,
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsbound: bool = False,
        *,
        base_lr: float | None = None,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict) and (self.defaults | param_group)["base_lr"] is None:
            param_group["base_lr"] = number("lr", (self.defaults | param_group)["lr"])
        super().add_param_group(param_group)


class AdEMAMix(Optimizer):
    """AdamW with a second, slow momentum. The warm-ups are counts of steps."""

    _rule = Rule("ademamix")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float, float] = (0.9, 0.999, 0.9999),
        alpha: float = 2.0,
        beta3_warmup: int | None = None,
        alpha_warmup: int | None = None,
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class LAMB(Optimizer):
    """Adam's update, scaled for each tensor to the norm of its weights."""

    _rule = Rule("lamb")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        *,
        bias_correction: bool = True,
        max_trust_ratio: float | None = None,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class LARS(Optimizer):
    """Momentum, with a rate for each tensor from the norms of its weights and its gradient."""

    _rule = Rule("lars")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 0.1,
        momentum: float = 0.9,
        *,
        weight_decay: float = 0,
        trust_coefficient: float = 1e-3,
        eps: float = 0,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class Lion(Optimizer):
    """Steps by the sign of the momentum. Its weight decay is decoupled."""

    _rule = Rule("lion")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class Ranger(Optimizer):
    """RAdam with decoupled decay, within Lookahead: every `k` steps it keeps `alpha` of the way."""

    _rule = Rule("ranger", remembers_weights=True)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        alpha: float = 0.5,
        k: int = 6,
        *,
        betas: tuple[float, float] = (0.95, 0.999),
        eps: float = 1e-5,
        weight_decay: float = 0,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)
