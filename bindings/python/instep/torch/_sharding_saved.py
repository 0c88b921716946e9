"""What autograd saves during a unit's forward pass.

Weights are saved as a note of where to find them, so the graph keeps none alive; and so are the
copies that autocast makes of them. The backward pass shows which unit it has come to by asking for
what was saved there. So nothing depends on a unit's inputs or outputs.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from instep.errors import OrderError, UnsupportedError
from instep.torch._sharding_units import Unit
from instep.torch._sharding_weights import Weight, weight_of

# Each gather's memory, for as long as anything refers to it, with the parameter's version then.
_origins: weakref.WeakKeyDictionary[UntypedStorage, tuple[weakref.ref[Weight], int]]
_origins = weakref.WeakKeyDictionary()


def check_pytorch() -> None:
    if not hasattr(torch._C._autograd, "_top_saved_tensors_default_hooks"):
        raise UnsupportedError(
            f"stage 3 needs PyTorch 2.8 or later, and this is {torch.__version__}; use stage=2"
        )


def note_gathered(weight: Weight, values: Tensor) -> None:
    _origins[values.untyped_storage()] = weakref.ref(weight), weight.version


class _View(NamedTuple):
    """Of a weight, or of its copy in another type."""

    weight: Weight
    version: int
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int

    def restore(self) -> Tensor:
        weight = self.weight
        _check_version(f'"{weight.name}"', weight.parameter._version, self.version)
        if weight.values is None and not weight.passes.borrow([weight.unit]):
            raise OrderError(f'"{weight.name}" is sharded; only a backward pass can unpack it')
        assert weight.values is not None
        return weight.values.to(self.dtype).as_strided(self.shape, self.strides, self.offset)


def _as_view(tensor: Tensor) -> _View | None:
    is_usual = type(tensor) is Tensor or weight_of(tensor)
    if not is_usual or tensor.layout != torch.strided or tensor.is_nested:
        return None
    weight = _viewed_by(tensor) or _cast_to(tensor if tensor._base is None else tensor._base)
    if weight is None or tensor.is_conj() or tensor.is_neg():
        return None
    layout = tensor.shape, tensor.stride(), int(tensor.storage_offset())
    return _View(weight, weight.parameter._version, tensor.dtype, *layout)


def _viewed_by(tensor: Tensor) -> Weight | None:
    origin = _origins.get(tensor.untyped_storage()) if torch._C._has_storage(tensor) else None
    weight = origin and origin[0]()
    if origin and weight and weight.parameter._version == origin[1]:
        return weight if tensor.dtype == weight.form.dtype else None
    return None


def _cast_to(tensor: Tensor) -> Weight | None:
    node = tensor.grad_fn
    if node is None or node.name() != "ToCopyBackward0" or tensor._version > 0:
        return None
    weight = weight_of(getattr(node.next_functions[0][0], "variable", None))
    if weight and tensor.is_floating_point() and tensor.device == weight.parameter.device:
        return weight if tensor.stride() == weight.form.stride() else None
    return None


def _check_version(what: str, now: int, saved: int) -> None:
    """Autograd leaves this to the hooks."""
    if now != saved:
        raise OrderError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: {what} is at version {now}; expected version {saved} instead"
        )


def _keep(tensor: Tensor) -> tuple[Tensor, int]:
    """Detached, as an output that kept its own node would never be freed."""
    return tensor.detach(), tensor._version


def _give_back(kept: tuple[Tensor, int]) -> Tensor:
    tensor, version = kept
    if tensor._version != version:
        _check_version(f"a {tensor.dtype} {tuple(tensor.shape)}", tensor._version, version)
    return tensor


class _Saver:
    """Only the innermost hooks apply, so it passes on to those around it, as of a checkpoint."""

    def __init__(self, unit: Unit, reach: Callable[[Unit], None]) -> None:
        self.unit = unit
        self.reach = reach
        around: Any = torch._C._autograd._top_saved_tensors_default_hooks(True)
        owner = around and getattr(around[0], "__self__", None)
        self.around: Any = owner.around if isinstance(owner, _Saver) else around
        self.around = self.around or (_keep, _give_back)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def pack(self, tensor: Tensor) -> object:
        return _as_view(tensor) or self.around[0](tensor)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def unpack(self, packed: object) -> Any:
        self.reach(self.unit)
        return packed.restore() if isinstance(packed, _View) else self.around[1](packed)


def saving_for(unit: Unit, reach: Callable[[Unit], None]) -> AbstractContextManager[None]:
    """`reach(unit)` is called before anything that was saved within it is unpacked."""
    saver = _Saver(unit, reach)
    return torch.autograd.graph.saved_tensors_hooks(saver.pack, saver.unpack)
