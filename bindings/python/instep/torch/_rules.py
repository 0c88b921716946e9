"""The optimizers of torch.optim, with its arguments and defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from torch import Tensor
from torch.optim.optimizer import ParamsT

from instep._options import number
from instep.errors import ArgumentError, UnsupportedError
from instep.torch._optimizer import Optimizer, defaults_from
from instep.torch._rule import Rule

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from instep._options import Keywords


class Adadelta(Optimizer):
    """torch.optim.Adadelta."""

    _rule = Rule("adadelta")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class Adafactor(Optimizer):
    """torch.optim.Adafactor."""

    _rule = Rule("adafactor", any_order=False, takes_complex=False)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        if isinstance(eps, tuple | list) and eps and (eps[0] or 0) < 0:
            raise ArgumentError(f"eps[0] is {eps[0]}; it must be None, or not negative")
        super().__init__(params, defaults_from(locals()), keywords)


class Adagrad(Optimizer):
    """torch.optim.Adagrad."""

    _rule = Rule("adagrad", takes_sparse=True)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)

    def share_memory(self) -> NoReturn:
        raise UnsupportedError("share_memory() is not supported: the state is one process's")


class Adam(Optimizer):
    """torch.optim.Adam."""

    _rule = Rule("adam")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class AdamW(Adam):
    """torch.optim.AdamW."""

    _rule = Rule("adamw")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, **defaults_from(locals()), decoupled_weight_decay=True, **keywords)


class Adamax(Optimizer):
    """torch.optim.Adamax."""

    _rule = Rule("adamax")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class ASGD(Optimizer):
    """torch.optim.ASGD. `averaged_weights()` shows its average."""

    _rule = Rule("asgd")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class Muon(Optimizer):
    """torch.optim.Muon."""

    _rule = Rule("muon", any_order=False, takes_complex=False)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)

    def _check_parameter(self, parameter: Tensor, name: str) -> None:
        super()._check_parameter(parameter, name)
        if parameter.dim() != 2:
            raise ArgumentError(
                f'Muon only supports 2D parameters, and "{name}" is {tuple(parameter.shape)}; give '
                "it to another optimizer"
            )


class NAdam(Optimizer):
    """torch.optim.NAdam."""

    _rule = Rule("nadam")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class RAdam(Optimizer):
    """torch.optim.RAdam."""

    _rule = Rule("radam")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class RMSprop(Optimizer):
    """torch.optim.RMSprop."""

    _rule = Rule("rmsprop")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class Rprop(Optimizer):
    """torch.optim.Rprop."""

    _rule = Rule("rprop")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        super().__init__(params, defaults_from(locals()), keywords)


class SGD(Optimizer):
    """torch.optim.SGD."""

    _rule = Rule("sgd", takes_sparse=True)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        if nesterov and number("momentum", momentum) == 0:
            raise ArgumentError("nesterov needs momentum and no dampening")
        super().__init__(params, defaults_from(locals()), keywords)
