"""One sharded parameter, as PyTorch sees it.

While it is gathered, it is an ordinary parameter with memory of PyTorch's own. Releasing it only
lets go of that memory, so a view that someone has kept stays valid. It then stands on one NaN, and
its class turns away whatever would read that.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from instep.errors import OrderError, UnsupportedError
from instep.torch._sharding_units import Unit

if TYPE_CHECKING:
    from instep.torch._sharding_passes import Passes

_by_identity: weakref.WeakValueDictionary[int, Weight] = weakref.WeakValueDictionary()


def weight_of(parameter: object) -> Weight | None:
    return _by_identity.get(id(parameter))


class Weight:
    def __init__(self, parameter: Tensor, unit: Unit, device: torch.device, passes: Passes) -> None:
        self.parameter = parameter
        self.name = unit.parameters[parameter]
        self.unit = unit
        self.passes = passes
        self.form = torch.empty_like(parameter.detach(), device="meta")
        self.values: Tensor | None = None
        self.version = parameter._version
        """The parameter's, when it was last gathered."""
        self._class = type(parameter)
        self._blank = blank_like(parameter, device)
        _by_identity[id(parameter)] = self

    def allocate(self) -> Tensor:
        return torch.empty_like(self.form, device=self._blank.device)

    def show(self, values: Tensor) -> None:
        self.parameter.__class__ = self._class
        self.parameter.data = self.values = values
        self.version = self.parameter._version

    def hide(self) -> None:
        self.parameter.__class__ = self._class
        self.parameter.data = self._blank
        self.parameter.__class__ = _released_class(self._class)
        self.values = None

    def give_up(self) -> None:
        """Makes it an ordinary parameter again, for good."""
        self.parameter.__class__ = self._class
        del _by_identity[id(self.parameter)]

    def was_edited(self) -> bool:
        """As far as PyTorch records it."""
        parameter, values = self.parameter, self.values
        assert values is not None
        return parameter._version != self.version or parameter.data_ptr() != values.data_ptr()

    def check_form(self) -> None:
        now, before = _describe(self.parameter), _describe(self._blank)
        if now != before:
            raise UnsupportedError(
                f'"{self.name}" was sharded as {before}, and cannot become {now}; convert the '
                "model before instep.torch.shard()"
            )


def blank_like(tensor: Tensor, device: torch.device) -> Tensor:
    """It has the shape, and takes no room."""
    return torch.full((), torch.nan, dtype=tensor.dtype, device=device).expand(tensor.shape)


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"


# ---- While it is released

# fmt: off
_METADATA = frozenset({
    "shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "dtype", "device",
    "layout", "itemsize", "element_size", "nbytes", "get_device", "names", "has_names", "__dir__",
    "is_cpu", "is_cuda", "is_meta", "is_mps", "is_xla", "is_xpu", "is_mkldnn", "is_nested",
    "is_sparse", "is_sparse_csr", "is_quantized", "is_complex", "is_floating_point", "is_conj",
    "is_neg", "is_inference", "is_leaf", "_is_view", "_base", "_version", "__hash__",
    "requires_grad", "requires_grad_", "grad", "_grad", "grad_dtype", "grad_fn", "retains_grad",
    "output_nr", "register_hook", "register_post_accumulate_grad_hook", "_backward_hooks",
    "_post_accumulate_grad_hooks", "_has_compatible_shallow_copy_type", "result_type",
    "new_empty", "new_zeros", "new_ones", "new_full", "new_tensor",
})
# fmt: on
_LAYOUT = frozenset({"stride", "is_contiguous", "storage_offset", "dim_order"})
_LIKE = frozenset(f"{kind}_like" for kind in ("empty", "zeros", "ones", "full", "rand", "randn"))
_CONVERSIONS = frozenset({"to", "cpu", "cuda", "double", "float", "bfloat16", "half"})


@functools.cache
def _released_class(original: type[Tensor]) -> type[Tensor]:
    members = {"__torch_function__": classmethod(_intercept), "__repr__": _represent}
    return type(f"Released{original.__name__}", (original,), members)


def _represent(parameter: Tensor) -> str:
    return f"Parameter, sharded: {_describe(parameter)}"


def _intercept(cls: type, function: Any, _: object, args: Any = (), kwargs: Any = None) -> object:
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__", "__delete__"):
        name = function.__self__.__name__
    if name in _METADATA:
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))
    return _serve(cls, function, name, args, kwargs or {})


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _serve(cls: type, function: Any, name: str, args: Any, kwargs: Any) -> object:
    first = weight_of(args[0]) if args else None
    with torch._C.DisableTorchFunctionSubclass():
        if first and name in _LAYOUT:
            return function(first.form, *args[1:], **kwargs)
        if first and name in _LIKE:
            return function(first.form, *args[1:], **{"device": args[0].device, **kwargs})
        # Trainers move a model to where it already is.
        if first and name in _CONVERSIONS and function(*args, **kwargs) is args[0]:
            return args[0]
        if name == "data" and args[-1] is args[0] and len(args) == 2:
            return None
        edges = list(map(_as_edge, args[1])) if function is torch.autograd.grad else None
    if edges is not None:
        return function(args[0], edges, **kwargs)
    _borrow(list(_find_released(cls, [args, kwargs])), name)
    return function(*args, **kwargs)


def _as_edge(source: Any) -> object:
    """torch.autograd.grad() only names its inputs."""
    return torch.autograd.graph.get_gradient_edge(source) if weight_of(source) else source


def _borrow(released: list[Tensor], use: str) -> None:
    weights = list(filter(None, map(weight_of, released)))
    if not weights:
        raise OrderError("this parameter was sharded, and its model and optimizer are gone")
    if not weights[0].passes.borrow([weight.unit for weight in weights]):
        raise OrderError(
            f'"{weights[0].name}" is sharded, so it has no values for `{use}` outside a call of '
            "the model. On all ranks, use `with instep.torch.gathered(model):`, or "
            "instep.torch.full_state_dict(model)"
        )


def _find_released(cls: type, value: object) -> Iterator[Any]:
    if isinstance(value, cls):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _find_released(cls, each)
