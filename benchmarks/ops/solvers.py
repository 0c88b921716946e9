"""Dense solvers: one large matrix, and batches of small ones."""

from collections.abc import Iterator
from functools import partial

import torch

from ops.c_api import Device
from ops.case import Case, normal, type_name


def systems(device: Device, count: int, side: int, dtype: torch.dtype) -> Iterator[Case]:
    a, b = normal(count, side, side, dtype=dtype), normal(count, side, 16, dtype=dtype)
    a.diagonal(0, 1, 2).add_(3 * side**0.5)
    a = a.roll(side // 3, 1)  # Far from singular, and its rows have to be exchanged.
    definite, x, result = a @ a.mT, torch.empty_like(b), torch.empty_like(a)
    factor = torch.linalg.cholesky(definite).contiguous()
    for name, call, theirs in (
        ("LU solve", ("solve", a, b, x), partial(torch.linalg.solve, a, b)),
        ("Cholesky", ("cholesky", definite, result), partial(torch.linalg.cholesky, definite)),
        ("Cholesky solve", ("cholesky_solve", factor, b, x), partial(b.cholesky_solve, factor)),
    ):
        yield Case(f"{name}, {count} of {side}, {type_name(dtype)}", device.bind(*call), theirs)


def tall(device: Device, count: int, rows: int, columns: int, dtype: torch.dtype) -> Iterator[Case]:
    a, q = (normal(count, rows, columns, dtype=dtype) for _ in range(2))
    b, x = normal(count, rows, 16, dtype=dtype), normal(count, columns, 16, dtype=dtype)
    r = normal(count, columns, columns, dtype=dtype)
    size = f"{count} of {rows} by {columns}, {type_name(dtype)}"
    yield Case(f"QR, {size}", device.bind("qr", a, q, r), partial(torch.linalg.qr, a))
    ours = device.bind("least_squares", a, b, x)
    yield Case(f"least squares, {size}", ours, partial(torch.linalg.lstsq, a, b))


def symmetric(device: Device, count: int, side: int, dtype: torch.dtype) -> Case:
    a, vectors = (normal(count, side, side, dtype=dtype) for _ in range(2))
    ours = device.bind("symmetric_eigen", a, normal(count, side, dtype=dtype), vectors)
    name = f"symmetric eigenvectors, {count} of {side}, {type_name(dtype)}"
    return Case(name, ours, partial(torch.linalg.eigh, a))


def general(device: Device, side: int, dtype: torch.dtype) -> Case:
    a, vectors = normal(side, side, dtype=dtype), normal(side, side, 2, dtype=dtype)
    ours = device.bind("eigen", a, normal(side, 2, dtype=dtype), vectors)
    return Case(f"eigenvectors, {side}, {type_name(dtype)}", ours, partial(torch.linalg.eig, a))


def cases(device: Device) -> Iterator[Case]:
    for dtype in (torch.float32, torch.float64):
        for count, side in (1, 4096), (32, 1024), (64, 256), (4096, 32):
            yield from systems(device, count, side, dtype)
        yield from tall(device, 1, 8192, 1024, dtype)
        yield from tall(device, 128, 128, 32, dtype)
        for count, side in (1, 2048), (8, 128), (1024, 32):
            yield symmetric(device, count, side, dtype)
        yield general(device, 256, dtype)
