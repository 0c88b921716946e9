"""What `p.grad` is with several ranks: a stand-in for the mean, which no rank holds whole."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils import _foreach_utils

from instep.errors import OrderError, UnsupportedError
from instep.torch._backward import is_in_backward
from instep.torch._slot import Slot

if TYPE_CHECKING:
    from instep.torch._gradient_mean import Mean
    from instep.torch._hooks import HookFeed

aten = torch.ops.aten


class Gradient:
    """This rank's part in one parameter's gradient."""

    def __init__(self, slot: Slot, feed: HookFeed) -> None:
        self.slot = slot
        self.parameter = slot.parameter
        self.feed = weakref.ref(feed)
        self.placeholder = Placeholder(weakref.ref(self), self.parameter, slot.gradient_dtype)
        self.is_shown = False
        """Whether `p.grad` was the placeholder when last looked at."""
        self.local: Tensor | None = None
        """What the rank keeps, or has not yet reported."""
        self.added: list[Tensor] = []
        """What autograd has just added to the placeholder. These are not ours to keep or change."""
        self.is_sent = False
        self.exists = False
        """Whether PyTorch's own `p.grad` would be a tensor by now."""
        self.was_zeroed = False
        """By zero_(), since it was last looked at."""
        self.counts_as_zero = False
        """After zero_(): unlike a missing gradient, it makes a step."""

    def is_in_place(self) -> bool:
        shown = self.parameter.grad
        return isinstance(shown, Placeholder) and shown.owner() is self

    def has_changed(self) -> bool:
        """Whether the script has cleared or replaced it."""
        shown = self.parameter.grad
        if shown is (self.placeholder if self.is_shown else None):
            return self.was_zeroed
        return self.was_zeroed or not self.is_in_place()

    def clear(self) -> None:
        """After such a change."""
        self.is_shown = self.is_in_place()
        self.exists = self.counts_as_zero = self.exists and self.is_shown
        self.local, self.was_zeroed = None, False
        self.added = self.added if self.is_shown else []

    def collect(self, *, keeps: bool = True) -> bool:
        """Moves what is new into `local`, and returns whether anything was."""
        shown, added, self.added = self.parameter.grad, self.added, []
        is_new = bool(added)
        if shown is not None and not isinstance(shown, Placeholder):
            self._add(shown.detach(), copies=False)
            is_new = True
        for each in added:
            self._add(each.detach(), copies=keeps or len(added) > 1)
        if is_new or (not self.is_shown and self.parameter.requires_grad):
            self.parameter.grad, self.is_shown = self.placeholder, True
        self.exists |= is_new
        return is_new

    def _add(self, tensor: Tensor, *, copies: bool) -> None:
        if self.local is None:
            self.local = tensor.clone() if copies else tensor
        elif self.local.layout == torch.strided:
            self.local.add_(tensor)
        else:
            self.local = tensor + self.local

    def hand_back(self) -> None:
        """Leaves `p.grad` to PyTorch again."""
        if self.is_in_place():
            # A count of versions of its own says that the script has not edited it.
            local = None if self.was_zeroed else self.local
            self.parameter.grad = None if local is None else local.data
        self.local, self.added = None, []
        self.is_shown = self.was_zeroed = self.exists = self.counts_as_zero = False


class Placeholder(Tensor):
    """It has no values. What can be done on every rank's segment of the mean is, and no more."""

    owner: weakref.ref[Gradient]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls,
        owner: weakref.ref[Gradient],
        like: Tensor,
        dtype: torch.dtype | None = None,
        device: torch.device | None = None,
    ) -> Placeholder:
        made = Tensor._make_wrapper_subclass(
            cls,
            like.shape,
            strides=like.stride(),
            dtype=dtype or like.dtype,
            device=device or like.device,
        )
        made.owner = owner
        return made

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"<the ranks' mean gradient, of shape {tuple(self.shape)}, which instep holds>"

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        parameter = self.gradient().parameter
        if not isinstance(value, Placeholder):
            parameter.grad = value
        elif (value.dtype, value.device) != (self.dtype, self.device):
            parameter.grad = None  # The module is being moved, after its step.

    def gradient(self) -> Gradient:
        gradient = self.owner()
        if gradient is None:
            raise OrderError("this gradient was held by an instep optimizer that is gone")
        return gradient

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, operation: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        serve = _SERVED.get(operation.overloadpacket)
        subjects = arguments[0] if arguments else ()
        subjects = subjects if isinstance(subjects, list | tuple) else [subjects]
        if serve and any(isinstance(each, Placeholder) for each in subjects):
            result = serve(operation, subjects, *arguments[1:], **(keywords or {}))
            if result is not NotImplemented:
                return result
        raise UnsupportedError(
            f"{operation} was given a p.grad, but with several ranks instep holds the gradients, "
            "and p.grad has no values. It takes norms, clip_grad_norm_, clip_grad_value_, scaling "
            "in place by a number, GradScaler and zero_grad(). To clip, give the optimizer "
            "max_grad_norm=; to skip bad steps, skip_nonfinite=True; to see or change this rank's "
            "own gradient, use p.register_hook(); and call zero_grad() before moving the model"
        )


# So that clipping takes all gradients in one call, and not in one each.
_foreach_utils._foreach_supported_types.append(Placeholder)  # type: ignore[arg-type]


# ---- The operations. Each takes a list, whether PyTorch's form does or not.


def _is_foreach(operation: Any) -> bool:
    return "foreach" in operation.__name__


def _by_mean(tensors: Sequence[Tensor], call: str) -> Iterator[tuple[Mean, list[Gradient]]]:
    """The placeholders among them, for each optimizer in turn."""
    feeds: dict[HookFeed | None, list[Gradient]] = {}
    for tensor in tensors:
        if isinstance(tensor, Placeholder):
            gradient = tensor.gradient()
            feeds.setdefault(gradient.feed(), []).append(gradient)
    for feed, gradients in feeds.items():
        assert feed is not None, "it holds the gradients"
        yield feed.mean_for(gradients, call), gradients


def _plain(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each for each in tensors if not isinstance(each, Placeholder)]


def _alias(_operation: Any, tensors: Sequence[Placeholder]) -> Tensor:
    return Placeholder(tensors[0].owner, tensors[0])


def _convert(_operation: Any, tensors: Sequence[Placeholder], **wanted: Any) -> Any:
    """Module.to() also converts what a step has left in `p.grad`."""
    feed = tensors[0].gradient().feed()
    if feed and feed.has_gradients:
        return NotImplemented
    return Placeholder(tensors[0].owner, tensors[0], wanted.get("dtype"), wanted.get("device"))


def _accumulate(operation: Any, tensors: Sequence[Placeholder], new: Any, alpha: Any = 1) -> Any:
    is_alike = type(new) is Tensor and new.shape == tensors[0].shape and alpha == 1
    # With create_graph, autograd adds out of place.
    is_autograds = operation is aten.add_.Tensor or torch.is_grad_enabled()
    if not (is_in_backward() and is_alike and is_autograds):
        return NotImplemented
    tensors[0].gradient().added.append(new)
    return tensors[0] if operation is aten.add_.Tensor else _alias(operation, tensors)


def _zero(operation: Any, tensors: Sequence[Tensor]) -> Tensor | None:
    for tensor in tensors:
        if isinstance(tensor, Placeholder):
            gradient = tensor.gradient()
            gradient.was_zeroed, gradient.added = True, []
        else:
            tensor.zero_()
    return None if _is_foreach(operation) else tensors[0]


def _norm(
    operation: Any,
    tensors: Sequence[Tensor],
    order: float | None = 2,
    dim: Any = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Any:
    if _is_foreach(operation):
        dim, dtype = None, dim or dtype
    order = 2 if order is None else order
    if dim or keepdim or (order != 2 and any(each.is_complex() for each in tensors)):
        return NotImplemented
    norms: dict[Gradient, Tensor] = {}
    for mean, gradients in _by_mean(tensors, "a norm of gradients"):
        norms.update(zip(gradients, mean.norms(gradients, order, dtype), strict=True))
    results = [
        norms[each.gradient()]
        if isinstance(each, Placeholder)
        else torch.linalg.vector_norm(each, order, dtype=dtype)
        for each in tensors
    ]
    return results if _is_foreach(operation) else results[0]


def _is_number(value: Any) -> bool:
    if type(value) is Tensor:
        return value.numel() == 1 and not value.is_complex()
    return isinstance(value, int | float)


def _editing(edit: Callable[..., None]) -> Callable[..., Any]:
    """An operation in place, whose other arguments are numbers."""

    def serve(operation: Any, tensors: Sequence[Tensor], *numbers: Any, **others: Any) -> Any:
        if others or not all(each is None or _is_number(each) for each in numbers):
            return NotImplemented
        if plain := _plain(tensors):  # First, as those that were assigned now join the mean.
            operation(plain, *numbers)
        for mean, gradients in _by_mean(tensors, "a change of gradients"):
            edit(mean, gradients, *numbers)
        return None if _is_foreach(operation) else tensors[0]

    return serve


_multiply = _editing(lambda mean, gradients, factor: mean.scale(gradients, factor))
_divide = _editing(lambda mean, gradients, divisor: mean.scale(gradients, divisor, divides=True))
_clamp = _editing(lambda mean, gradients, *bounds: mean.clamp(gradients, *bounds))
_clamp_above = _editing(lambda mean, gradients, most: mean.clamp(gradients, None, most))
_unscale = _editing(lambda mean, gradients, *tensors: mean.unscale(gradients, *tensors))

_SERVED: dict[Any, Callable[..., Any]] = {
    aten.detach: _alias,
    aten.alias: _alias,
    aten._to_copy: _convert,
    aten.add_: _accumulate,
    aten.add: _accumulate,
    aten.zero_: _zero,
    aten._foreach_zero_: _zero,
    aten.linalg_vector_norm: _norm,
    aten.norm: _norm,
    aten._foreach_norm: _norm,
    aten.mul_: _multiply,
    aten._foreach_mul_: _multiply,
    aten.div_: _divide,
    aten._foreach_div_: _divide,
    aten.clamp_: _clamp,
    aten.clamp_min_: _clamp,
    aten._foreach_clamp_min_: _clamp,
    aten.clamp_max_: _clamp_above,
    aten._foreach_clamp_max_: _clamp_above,
    aten._amp_foreach_non_finite_check_and_unscale_: _unscale,
}
