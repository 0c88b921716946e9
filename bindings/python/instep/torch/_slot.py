"""One parameter, as the library sees it: real, dense and row-major."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from instep import _abi
from instep.errors import UnsupportedError
from instep.torch._memory import DTYPES, memory_of


def objection_to(parameter: Tensor) -> str | None:
    """Why the library cannot update the parameter, if it cannot."""
    if type(parameter).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return f"is a {type(parameter).__name__}, which has no memory of its own"
    if torch.nn.parameter.is_lazy(parameter):
        return "is not initialised yet; run a forward pass through its lazy module first"
    if parameter.device.type not in ("cpu", "cuda"):
        return f"is on {parameter.device}; instep takes CPU and CUDA tensors"
    if parameter.layout != torch.strided or parameter.is_nested:
        return f"has the layout {parameter.layout}; instep takes dense tensors"
    if parameter.dtype.to_real() not in DTYPES:
        return f"has the type {parameter.dtype}; instep takes floats of 16, 32 and 64 bits"
    if parameter.is_conj():
        return "is a conjugated view; use resolve_conj() on it"
    strides = zip(parameter.shape, parameter.stride(), strict=True)
    if parameter.numel() > 0 and any(size > 1 and stride == 0 for size, stride in strides):
        return "is expanded, so its elements share memory; clone it"
    return None


def gradient_dtype_of(parameter: Tensor) -> torch.dtype:
    """The library mixes only these types. Any other gradient is converted."""
    narrow = torch.float32, torch.bfloat16, torch.float16
    dtype = getattr(parameter, "grad_dtype", parameter.dtype) if parameter.is_leaf else None
    return dtype if dtype and dtype in narrow and parameter.dtype in narrow else parameter.dtype


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class Slot:
    """A parameter with its dimensions in the order that its memory has, as for channels_last.

    It is *staged* if that does not do: if it has gaps, if it is mapped from an odd place in a file,
    if it keeps moving, or if its rule looks at rows and columns. The library then works on a
    contiguous copy.
    """

    _lent: int | None = None
    has_weights = True
    """Whether PyTorch holds them, and not the library."""

    def __init__(
        self, parameter: Tensor, name: str, group: int, *, frozen: bool, any_order: bool
    ) -> None:
        if objection := objection_to(parameter):
            raise UnsupportedError(f'"{name}" {objection}')
        self.parameter = parameter
        self.name = name
        self.group = group
        self.frozen = frozen
        self.number = -1
        self.shape = parameter.shape
        self.gradient_dtype = gradient_dtype_of(parameter)

        dims = range(parameter.dim())
        by_stride = tuple(sorted(dims, key=parameter.stride, reverse=True))
        permutes = any_order and parameter.permute(by_stride).is_contiguous()
        self.order = by_stride if permutes and not parameter.is_contiguous() else None
        # An alias, so the memory outlives a `parameter.data = ...`.
        self.weights = self.arrange(parameter.detach())
        is_aligned = self.weights.data_ptr() % self.weights.itemsize == 0
        self.is_staged = False
        self._first_form = self._form()
        if not (is_aligned and self.weights.is_contiguous()):
            self.stage()
        self.is_plain = parameter.is_contiguous() and not parameter.is_complex()

    def stage(self) -> None:
        """Before the library is told of it."""
        with torch.inference_mode(False):  # Or the copy could be written only in that mode.
            self.weights = self.weights.clone(memory_format=torch.contiguous_format)
        self.is_staged = True
        self._first_form = self._form()

    def _form(self) -> tuple[object, ...]:
        """What the library depends on."""
        parameter = self.parameter
        place = parameter.device if self.is_staged else parameter.data_ptr()
        return place, parameter.dtype, parameter.shape, parameter.stride()

    def arrange(self, tensor: Tensor) -> Tensor:
        """A view of a tensor that has the parameter's shape, in the library's order."""
        return _as_real(tensor if self.order is None else tensor.permute(self.order))

    def restore(self, values: Tensor) -> Tensor:
        """The reverse: a view of the library's contiguous elements, in the parameter's shape."""
        tensor = values.view(self.weights.shape)
        if self.weights.dim() > len(self.shape):
            tensor = torch.view_as_complex(tensor)
        if self.order is None:
            return tensor
        return tensor.permute([self.order.index(dim) for dim in range(len(self.order))])

    def key(self) -> str:
        """The name in checkpoints. They hold the memory's order, so the name has to tell it."""
        return self.name if self.order is None else f"{self.name}{list(self.order)}"

    def members(self) -> dict[str, Any]:
        """For its instep_parameter."""
        self._lent = self.weights.data_ptr()
        surplus = self.weights.dim() - _abi.MAX_DIMS  # No rule looks at any but the last two.
        return {
            "shape": (self.weights.flatten(0, surplus) if surplus > 0 else self.weights).shape,
            "group": self.group,
            "dtype": DTYPES[self.weights.dtype],
            "gradient_dtype": DTYPES[self.gradient_dtype.to_real()],
            "weights": memory_of(self.weights),
            "frozen": self.frozen,
        }

    def has_moved(self) -> bool:
        return self._form() != self._first_form

    def is_lost(self) -> bool:
        """Whether the memory that the library knows is freed, as `share_memory_()` does."""
        return self._lent not in (None, self.weights.data_ptr())

    def dense_gradient(self, gradient: Tensor) -> Tensor:
        """In the library's order and type. It is a copy only if it must be."""
        if gradient.layout != torch.strided:
            gradient = gradient.to_dense()
        if gradient.shape != self.shape or gradient.device != self.weights.device:
            raise UnsupportedError(
                f'"{self.name}" is {tuple(self.shape)} on {self.weights.device}, but its gradient '
                f"is {tuple(gradient.shape)} on {gradient.device}"
            )
        return self.arrange(gradient.to(self.gradient_dtype)).resolve_neg().contiguous()

    def stage_in(self) -> None:
        self.weights.copy_(self.arrange(self.parameter.detach()))

    def stage_out(self) -> None:
        self.arrange(self.parameter.data).copy_(self.weights)
