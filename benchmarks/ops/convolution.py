"""Layers of a residual network, forward with a bias and backward. Both sides repeat their bits."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F

from ops.c_api import Device
from ops.case import Case, normal, type_name

IMAGES = 64
# The channels, the image's side, the filters, their side, the stride, the dilation and the groups.
LAYERS = {
    "3x3": (256, 28, 256, 3, 1, 1, 1),
    "1x1": (256, 56, 128, 1, 1, 1, 1),
    "7x7 stride 2": (3, 224, 64, 7, 2, 1, 1),
    "depthwise": (256, 28, 256, 3, 1, 1, 256),
    "dilated groups": (256, 28, 256, 3, 1, 2, 8),
}
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
# The type, whether TF32 is allowed, and the layout.
KINDS = (
    (torch.bfloat16, False, "NHWC"),
    (torch.float16, False, "NCHW"),
    (torch.float32, True, "NHWC"),
    (torch.float32, False, "NCHW"),
)


def cases_of_layer(
    device: Device, layer: str, dtype: torch.dtype, tf32: bool, layout: str
) -> Iterator[Case]:
    torch.backends.cudnn.allow_tf32 = tf32
    channels, side, filters, taps, stride, dilation, groups = LAYERS[layer]
    x, w = (
        normal(*shape, dtype=dtype).contiguous(memory_format=LAYOUTS[layout])
        for shape in ((IMAGES, channels, side, side), (filters, channels // groups, taps, taps))
    )
    bias = normal(filters, dtype=dtype)
    pairs = (stride,) * 2, (taps // 2 * dilation,) * 2, (dilation,) * 2
    options = dict(zip(("stride", "padding", "dilation"), pairs, strict=True))
    ours = options | {"groups": groups, "allow_tf32": tf32}
    forward = partial(F.conv2d, x, w, bias, *pairs, groups)
    dy = forward()
    y, dx, dw, dbias = map(torch.empty_like, (dy, x, w, bias))
    backward = partial(
        torch.ops.aten.convolution_backward, dy, x, w, [filters], *pairs, False, (0, 0), groups
    )
    for name, call, tensors, theirs in (
        ("forward", "", (x, w, bias, y), forward),
        ("input", "_backward_input", (w, dy, dx), partial(backward, (True, False, False))),
        ("weight", "_backward_weight", (x, dy, dw, dbias), partial(backward, (False, True, True))),
    ):
        yield Case(
            f"conv2d {layer}, {name}, {'TF32' if tf32 else type_name(dtype)} {layout}",
            device.bind(f"conv2d{call}", ours, *tensors),
            theirs,
            operations=2 * y.numel() * w[0].numel(),
        )


def cases(device: Device) -> Iterator[Case]:
    torch.backends.cudnn.deterministic = True
    for kind in KINDS:
        for layer in LAYERS:
            yield from cases_of_layer(device, layer, *kind)
    yield from cases_of_layer(device, "1x1", torch.float64, False, "NCHW")
