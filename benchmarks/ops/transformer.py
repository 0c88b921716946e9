"""Softmax, RMSNorm, RoPE and cross-entropy, on about 2^27 elements."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F

from ops.c_api import Device
from ops.case import Case, bytes_of, normal, type_name

ELEMENTS = 1 << 27
WIDTHS = (64, 768, 4096, 8192)
VOCABULARIES = (256, 50257, 128256)
EPSILON = 1e-5
aten = torch.ops.aten


def case(device: Device, name: str, call: tuple[object, ...], theirs: Callable[[], object]) -> Case:
    tensors = [value for value in call if isinstance(value, torch.Tensor)]
    title = f"{name}, {type_name(tensors[0].dtype)}, rows of {tensors[0].shape[-1]}"
    return Case(title, device.bind(str(call[0]), *call[1:]), theirs, bytes=bytes_of(*tensors))


def softmax_cases(device: Device, dtype: torch.dtype, columns: int) -> Iterator[Case]:
    x, dy, r = (normal(ELEMENTS // columns, columns, dtype=dtype) for _ in range(3))
    y = x.softmax(-1)
    yield case(device, "softmax", ("softmax", x, r), partial(x.softmax, -1))
    theirs = partial(aten._softmax_backward_data, dy, y, -1, dtype)
    yield case(device, "softmax backward", ("softmax_backward", y, dy, r), theirs)


def rms_norm_cases(device: Device, dtype: torch.dtype, width: int) -> Iterator[Case]:
    x, dy, residual, r = (normal(ELEMENTS // width, width, dtype=dtype) for _ in range(4))
    weight, dw = normal(width, dtype=dtype), normal(width, dtype=dtype)
    theirs = partial(F.rms_norm, x, [width], weight, EPSILON)
    yield case(device, "RMSNorm", ("rms_norm", EPSILON, x, weight, r), theirs)
    _, scales = aten._fused_rms_norm(x, [width], weight, EPSILON)

    def backward() -> object:
        dx, _ = aten._fused_rms_norm_backward(dy, x, [width], scales, weight, [True, True])
        return dx.add_(residual)

    call = ("rms_norm_backward", EPSILON, x, weight, dy, residual, r, dw)
    yield case(device, "RMSNorm backward", call, backward)


def rope_cases(device: Device, dtype: torch.dtype, width: int) -> Iterator[Case]:
    """In place, on the queries and keys of a buffer that holds the values too."""
    positions, heads = 2048, 16
    batch = ELEMENTS // (positions * 2 * heads * width)
    x = normal(batch, positions, 3 * heads, width, dtype=dtype)[:, :, : 2 * heads]
    angles = normal(positions, 1, width // 2)
    cosines, sines = angles.cos(), angles.sin()

    def turn(a: torch.Tensor, b: torch.Tensor) -> object:
        return a * cosines - b * sines, a * sines + b * cosines

    for pairs, parts in (("halves", x.chunk(2, -1)), ("neighbours", (x[..., ::2], x[..., 1::2]))):
        call = ("rope", f"rope_{pairs}", x, cosines, sines, x)
        yield case(device, f"RoPE of {pairs}", call, partial(turn, *parts))


def cross_entropy_cases(device: Device, dtype: torch.dtype, columns: int) -> Iterator[Case]:
    rows = ELEMENTS // columns
    x, r = (normal(rows, columns, dtype=dtype) for _ in range(2))
    labels, losses = torch.randint(columns, [rows], device="cuda"), normal(rows)
    leaf = x.detach().requires_grad_()

    def theirs() -> object:
        return torch.autograd.grad(F.cross_entropy(leaf, labels), leaf)

    call = ("cross_entropy", 1 / rows, x, labels, losses, r)
    yield case(device, "cross-entropy and gradient", call, theirs)


def cases(device: Device) -> Iterator[Case]:
    for dtype in (torch.float32, torch.bfloat16):
        for family, lengths in (
            (softmax_cases, (256, 4096, 50257, 128256)),
            (rms_norm_cases, WIDTHS),
            (rope_cases, (64, 128)),
            (cross_entropy_cases, VOCABULARIES),
        ):
            for length in lengths:
                yield from family(device, dtype, length)
