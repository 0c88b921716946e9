"""Where many tensors are and what form they have, found in one call. See survey.c."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable
from ctypes import c_void_p, py_object
from functools import partial
from typing import NamedTuple

from torch import Tensor

from instep._library import library_path


class Survey(NamedTuple):
    addresses: array[int]
    forms: array[int]
    """Equal for tensors that agree in type, device, shape and strides. 0 where it is not known."""


def _open() -> Callable[..., None] | None:
    """None for a PyTorch before 2.11, which has no DLPack table to call from C."""
    path = library_path().with_name("libinstep_survey.so")
    if not path.exists():  # INSTEP_LIBRARY names a library that was installed for C.
        return None
    helper = ctypes.PyDLL(str(path))
    helper.instep_survey_open.restype, helper.instep_survey_open.argtypes = c_void_p, [py_object]
    helper.instep_survey.restype = None
    helper.instep_survey.argtypes = [c_void_p, py_object, py_object, py_object, c_void_p, c_void_p]
    exchange = helper.instep_survey_open(getattr(Tensor, "__dlpack_c_exchange_api__", None))
    return partial(helper.instep_survey, exchange) if exchange else None


_run = _open()


def _survey(tensors: list[Tensor], attribute: object, of_type: object) -> Survey:
    found = Survey(array("Q", [0]) * len(tensors), array("Q", [0]) * len(tensors))
    if _run:
        _run(tensors, attribute, of_type, *(each.buffer_info()[0] for each in found))
    return found


def survey_weights(parameters: list[Tensor]) -> Survey:
    if not _run:
        addresses = array("Q", map(Tensor.data_ptr, parameters))
        return Survey(addresses, array("Q", [0]) * len(parameters))
    return _survey(parameters, None, py_object())


def survey_gradients(parameters: list[Tensor]) -> Survey:
    return _survey(parameters, "grad", Tensor)
