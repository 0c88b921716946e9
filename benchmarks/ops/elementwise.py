"""Element-wise operations, on 2^27 elements."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

from ops.c_api import Device
from ops.case import Case, bytes_of, normal, type_name

ROWS, COLUMNS = 1 << 14, 1 << 13


def cases_of_type(device: Device, dtype: torch.dtype) -> Iterator[Case]:
    a, b, c, r, s = (normal(ROWS, COLUMNS, dtype=dtype) for _ in range(5))
    other = normal(ROWS, COLUMNS, dtype=torch.bfloat16 if dtype == torch.float32 else torch.float32)
    mask, row, turned = a > 0, normal(COLUMNS, dtype=dtype), r.view(COLUMNS, ROWS)
    heads = a.view(-1, 1024, 16, 128).transpose(1, 2)
    aten = torch.ops.aten

    def swiglu_backward() -> object:
        return aten.silu_backward(c * b, a), F.silu(a) * c

    for name, call, theirs in (
        ("fill", ("fill", 2.0, r), partial(r.fill_, 2)),
        ("cast", ("copy", a, other), partial(other.copy_, a)),
        ("transpose", ("copy", a.T, turned), partial(turned.copy_, a.T)),
        ("strided copy", ("copy", heads, r.view(heads.shape)), heads.contiguous),
        ("scale", ("scale", 2.0, a, r), partial(torch.mul, a, 2, out=r)),
        ("add", ("binary", "add", a, b, r), partial(torch.add, a, b, out=r)),
        ("add a row", ("binary", "add", a, row, r), partial(torch.add, a, row, out=r)),
        ("divide", ("binary", "divide", a, b, r), partial(torch.div, a, b, out=r)),
        ("compare", ("compare", "less", a, b, mask), partial(torch.lt, a, b, out=mask)),
        ("where", ("where", mask, a, b, r), partial(torch.where, mask, a, b, out=r)),
        ("exp", ("unary", "exp", a, r), partial(torch.exp, a, out=r)),
        ("ReLU", ("unary", "relu", a, r), partial(F.relu, a)),
        ("tanh", ("unary", "tanh", a, r), partial(torch.tanh, a, out=r)),
        ("GELU", ("unary", "gelu", a, r), partial(F.gelu, a)),
        ("SiLU", ("unary", "silu", a, r), partial(F.silu, a)),
        ("GELU backward", ("unary_backward", "gelu", a, b, r), partial(aten.gelu_backward, b, a)),
        ("SwiGLU", ("gate", "silu", a, b, r), lambda: F.silu(a) * b),
        ("SwiGLU backward", ("gate_backward", "silu", a, b, c, r, s), swiglu_backward),
    ):
        moved = bytes_of(*(value for value in call if isinstance(value, torch.Tensor)))
        yield Case(f"{name}, {type_name(dtype)}", device.bind(*call), theirs, bytes=moved)


def cases(device: Device) -> Iterator[Case]:
    for dtype in (torch.float32, torch.bfloat16):
        yield from cases_of_type(device, dtype)
