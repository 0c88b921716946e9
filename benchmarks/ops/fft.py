"""Fourier transforms. Our results are dense, and PyTorch chooses the strides of its own."""

from collections.abc import Iterator
from functools import partial

import torch

from ops.c_api import Device
from ops.case import Case, bytes_of, normal, type_name

TRANSFORMS = (
    ("fft", (16384, 4096), (1,)),
    ("ifft", (16384, 4096), (1,)),
    ("rfft", (16384, 4096), (1,)),
    ("irfft", (16384, 4096), (1,)),
    ("hfft", (16384, 4096), (1,)),
    ("ihfft", (16384, 4096), (1,)),
    ("fft", (1 << 25,), (0,)),
    ("fft", (2048, 10007), (1,)),
    ("fft", (1024, 32768), (0,)),
    ("rfft", (32, 2048, 768), (1,)),
    ("fft", (16384, 1024), (0,)),
    ("rfft", (1024, 32768), (0,)),
    ("fft", (32, 2048, 512), (1,)),
    ("fft", (2048, 256, 64), (1,)),
    ("fft", (32, 1024, 1024), (1, 2)),
    ("irfft", (32, 1024, 1024), (1, 2)),
    ("rfft", (2, 256, 256, 256), (1, 2, 3)),
)


def case_of(
    device: Device, call: str, shape: tuple[int, ...], axes: tuple[int, ...], dtype: torch.dtype
) -> Case:
    x = normal(*shape, dtype=dtype.to_complex() if call in ("fft", "ifft") else dtype)
    x = torch.fft.rfftn(x, dim=axes).contiguous() if call in ("irfft", "hfft") else x
    theirs = partial(getattr(torch.fft, call + "n"), x, dim=axes)
    result = theirs().resolve_conj().contiguous()
    ours = device.bind(call, {"axis_count": len(axes), "axes": axes}, x, result)
    name = f"{call}, {list(shape)} over {list(axes)}, {type_name(dtype)}"
    return Case(name, ours, theirs, bytes=bytes_of(x, result))


def cases(device: Device) -> Iterator[Case]:
    for dtype in (torch.float32, torch.float64):
        for call, shape, axes in TRANSFORMS:
            yield case_of(device, call, shape, axes, dtype)
