"""Attention, beside PyTorch's FlashAttention-2 kernel, and beside the one that it would choose.

Operations are counted as is usual: two products forward and five backward, and half of each if it
is causal. Queries, keys and values are slices of one buffer, as a transformer has them.
"""

import functools
from collections.abc import Iterator
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from ops.c_api import Device
from ops.case import Case, normal, type_name

TOKENS, MODEL_WIDTH = 1 << 14, 2048


def both_passes(
    device: Device, dtype: torch.dtype, positions: int, width: int, is_causal: bool, flash: bool
) -> Iterator[Case]:
    batch, heads = TOKENS // positions, MODEL_WIDTH // width
    inputs, gradients, (output, gradient) = (
        normal(batch, positions, count, heads, width, dtype=dtype).permute(2, 0, 3, 1, 4).unbind()
        for count in (3, 3, 2)
    )
    arguments = ({"is_causal": is_causal}, *inputs, output, normal(batch, heads, positions))
    q, k, v = (tensor.detach().requires_grad_() for tensor in inputs)

    def forward() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if flash else nullcontext():
            return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    result = functools.cache(forward)
    name = f"{positions} x {width}{', causal' * is_causal}, {type_name(dtype)}"
    name += ", flash" if flash else ", default"
    product = 2 * TOKENS * positions * MODEL_WIDTH // (1 + is_causal)
    ours = device.bind("attention", *arguments)
    yield Case(f"forward, {name}", ours, forward, operations=2 * product)
    ours()  # For the output and the log sums, should that case have been left out.
    yield Case(
        f"backward, {name}",
        device.bind("attention_backward", *arguments, gradient, *gradients),
        lambda: torch.autograd.grad(result(), (q, k, v), gradient, retain_graph=True),
        operations=5 * product,
    )


def cases(device: Device) -> Iterator[Case]:
    for width in (64, 128):
        for is_causal in (False, True):
            yield from both_passes(device, torch.bfloat16, 4096, width, is_causal, flash=True)
    for positions, width in ((256, 32), (256, 64), (1024, 64)):
        yield from both_passes(device, torch.bfloat16, positions, width, True, flash=True)
    for positions, width in ((1024, 64), (4096, 128)):
        yield from both_passes(device, torch.bfloat16, positions, width, True, flash=False)
    for positions, width in ((256, 32), (1024, 64), (1024, 128)):
        yield from both_passes(device, torch.float32, positions, width, True, flash=False)
