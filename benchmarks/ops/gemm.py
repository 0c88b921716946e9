"""Products of matrices: square, batched, and those of a small transformer's linear layers."""

from collections.abc import Iterator
from functools import partial

import torch

from ops.c_api import CONSTANTS, Device
from ops.case import Case, normal, type_name

TOKENS = 1 << 15
# The name, the batch, m, n, k, which factors are stored transposed, and beta.
PRODUCTS = (
    ("square", (), 4096, 4096, 4096, "none", 0),
    ("square, a transposed", (), 4096, 4096, 4096, "a", 0),
    ("square, b transposed", (), 4096, 4096, 4096, "b", 0),
    ("batch of 64", (64,), 512, 512, 512, "none", 0),
    ("batch of heads", (32, 8), 512, 512, 64, "b", 0),
    ("layer", (), TOKENS, 2048, 512, "b", 0),
    ("layer with a residual", (), TOKENS, 512, 2048, "b", 1),
    ("weight gradient", (), 2048, 512, TOKENS, "a", 0),
    ("small weight gradient", (), 256, 256, TOKENS, "a", 0),
)


def cases_of_type(device: Device, dtype: torch.dtype, tf32: bool) -> Iterator[Case]:
    torch.backends.cuda.matmul.allow_tf32 = tf32
    for name, batch, m, n, k, way, beta in PRODUCTS:
        a = normal(*batch, *((k, m) if way == "a" else (m, k)), dtype=dtype)
        b = normal(*batch, *((n, k) if way == "b" else (k, n)), dtype=dtype)
        c = normal(*batch, m, n, dtype=dtype)
        flags = CONSTANTS[f"transpose_{way}"] + tf32 * CONSTANTS["allow_tf32"]
        factors = a.mT if way == "a" else a, b.mT if way == "b" else b
        yield Case(
            f"{name}, {'TF32' if tf32 else type_name(dtype)}",
            device.bind("gemm", flags, 1, a, b, beta, c),
            partial(c.addmm_, *factors) if beta else partial(torch.matmul, *factors, out=c),
            operations=2 * c.numel() * k,
        )


def cases(device: Device) -> Iterator[Case]:
    yield from cases_of_type(device, torch.float32, tf32=True)
    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
        yield from cases_of_type(device, dtype, tf32=False)
