"""Where many tensors are and what form they have, found in one call to survey.c.

That call leans on two things that PyTorch does not promise: a Tensor object holds its at::Tensor,
and two of its C++ getters are exported. Both are tried out here. If either fails, no form is known,
and a step looks at each tensor from Python, which is only slower.
"""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_int32, c_int64, c_void_p
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from instep._library import library_path

_GETTERS = ("layout", "dtype", "device_index", "dim", "sizes", "strides", "data_ptr")


class _TorchCalls(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in (*_GETTERS, "gradient", "version", "undefined")),
        ("strided", c_int32),
    )


class Findings(NamedTuple):
    addresses: array[int]
    forms: array[int]
    """Equal for tensors that agree in type, device, shape and strides. 0 where it is not known."""


class _Native(NamedTuple):
    run: Callable[..., None]
    read_versions: Callable[..., None]
    offset: int
    """Of the at::Tensor, in a Tensor object."""


class Survey:
    def __init__(self, tensors: Sequence[Tensor], native: _Native | None = None) -> None:
        self._tensors = list(tensors)
        self._native = native or _native
        offset = self._native.offset if self._native else 0
        self._handles = array("Q", [id(tensor) + offset for tensor in tensors])

    def weights(self) -> Findings:
        found = self._find(of_gradients=False)
        if self._native:
            return found
        return found._replace(addresses=array("Q", map(Tensor.data_ptr, self._tensors)))

    def forms(self) -> array[int]:
        """Those of the weights. Sharded ones have no addresses to ask for."""
        return self._find(of_gradients=False).forms

    def gradients(self) -> Findings:
        return self._find(of_gradients=True)

    def versions(self) -> array[int]:
        """None may be an inference tensor."""
        if not self._native:
            return array("q", [tensor._version for tensor in self._tensors])
        handles, count = self._handles.buffer_info()
        versions = array("q", [0]) * count
        self._native.read_versions(count, handles, versions.buffer_info()[0])
        return versions

    def _find(self, of_gradients: bool) -> Findings:
        handles, count = self._handles.buffer_info()
        found = Findings(array("Q", [0]) * count, array("Q", [0]) * count)
        if self._native:
            self._native.run(count, handles, of_gradients, *(a.buffer_info()[0] for a in found))
        return found


def _link(probe: Tensor) -> _Native:
    places = range(object.__basicsize__, torch._C.TensorBase.__basicsize__, ctypes.sizeof(c_void_p))
    offset = places[
        [c_void_p.from_address(id(probe) + at).value for at in places].index(probe._cdata)
    ]
    pytorch = ctypes.CDLL(torch._C.__file__)
    gradient = pytorch["_ZNK3c1010TensorImpl4gradEv"]
    gradient.restype, gradient.argtypes = ctypes.POINTER(c_void_p), [c_void_p]
    getters = [pytorch[f"aoti_torch_get_{name}"] for name in _GETTERS]
    functions = [*getters, gradient, pytorch["_ZNK2at10TensorBase8_versionEv"]]
    calls = _TorchCalls(
        *(ctypes.cast(function, c_void_p) for function in functions),
        undefined=gradient(probe._cdata)[0],
        strided=pytorch.aoti_torch_layout_strided(),
    )
    # A PyDLL keeps the GIL, so no other thread frees a gradient meanwhile.
    helper = ctypes.PyDLL(str(library_path().with_name("libinstep_survey.so")))
    run, read_versions = helper.instep_survey, helper.instep_survey_versions
    run.restype = read_versions.restype = None
    read_versions.argtypes = [ctypes.POINTER(_TorchCalls), c_int64, c_void_p, c_void_p]
    run.argtypes = [ctypes.POINTER(_TorchCalls), c_int64, c_void_p, c_bool, c_void_p, c_void_p]
    return _Native(partial(run, calls), partial(read_versions, calls), offset)


def _link_and_try() -> _Native | None:
    probe, gradient = torch.empty(2, 3, device="cpu"), torch.empty(2, 3, device="cpu")
    try:
        native = _link(probe)
    except (AttributeError, OSError, ValueError):
        return None
    probe.grad = gradient
    survey = Survey([probe, gradient], native)
    weights, gradients = survey.weights(), survey.gradients()
    found = [*weights.addresses, *gradients.addresses]
    return native if found == [probe.data_ptr(), *[gradient.data_ptr()] * 2, 0] else None


_native = _link_and_try()
