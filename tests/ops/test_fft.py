import ctypes
import math

import pytest
import torch
from ops.c_api import DTYPES, bind, library
from testbed import BF16, FP32, FP64, LAYOUTS, Testbed, assert_close, assert_equal, normal, refused

pytestmark = pytest.mark.on("cpu", "cuda")
both_types = pytest.mark.parametrize("dtype", [FP32, FP64], ids=DTYPES.get)
CALLS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
FROM_REAL, TO_REAL = ("rfft", "ihfft"), ("irfft", "hfft")
every_call = pytest.mark.parametrize("call", CALLS)


def signal(call, shape, axes=(-1,), dtype=FP32):
    """An input for a signal of that shape. Half a spectrum is not quite that of a real one."""
    shape = list(shape)
    if call in TO_REAL:
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    return normal(*shape, dtype=dtype if call in FROM_REAL else dtype.to_complex())


def reference(call, x, shape, axes=(-1,), norm="backward"):
    """By complex transforms alone, which say what is to be ignored of half a spectrum."""
    x, last, length = x.to(torch.complex128), axes[-1], shape[axes[-1]]
    if call in TO_REAL:
        weights = torch.tensor([1 if 2 * k in (0, length) else 2 for k in range(x.shape[last])])
        x = (x.transpose(last, -1) * weights).transpose(last, -1)
    transform = torch.fft.ifftn if call[0] == "i" else torch.fft.fftn
    result = transform(x, [shape[axis] for axis in axes], axes, norm)
    if call in FROM_REAL:
        return result.narrow(last, 0, length // 2 + 1)
    return result.real if call in TO_REAL else result


def options_for(axes, norm="backward"):
    return {"norm": f"fft_norm_{norm}", "axis_count": len(axes), "axes": axes}


def assert_near(got, expected):
    assert_close(got, expected, 8, float(expected.abs().max()))


def check(device, call, shape, axes=(-1,), norm="backward", dtype=FP32, layout="dense"):
    torch.manual_seed(0)
    x = signal(call, shape, axes, dtype)
    expected = reference(call, x, shape, axes, norm)
    held = device.put(x, layout)
    output = device.empty(expected.shape, dtype if call in TO_REAL else dtype.to_complex(), layout)
    getattr(device, call)(options_for(axes, norm), held, output)
    assert_equal(held.get(), x)
    got = output.get()
    assert_near(got, expected)
    return got


@both_types
@every_call
def test_lengths(device, call, dtype):
    for length in 1, 2, 3, 14, 45, 256, 1009:
        check(device, call, (3, length), dtype=dtype)


@both_types
def test_a_large_prime(device, dtype):
    check(device, "fft", (65537,), dtype=dtype)


@every_call
@pytest.mark.parametrize(
    "axes",
    [(0,), (2,), (-2, -1), (0, 1), (4, 1), (1, 2, 3), (0, 2, 4, 3), (3, 0, 1, 4, 2)],
    ids=str,
)
def test_chosen_axes(device, call, axes):
    check(device, call, (4, 3, 6, 1, 7), axes)


@every_call
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_normalisations_are_those_of_pytorch(device, call, norm):
    shape = (5, 6)
    got = check(device, call, shape, (0, 1), norm, FP64)
    torch.manual_seed(0)
    x = signal(call, shape, dtype=FP64)
    assert_near(got, getattr(torch.fft, call + "n")(x, shape, norm=norm))


@every_call
@pytest.mark.parametrize("axes", [(1,), (1, 2)], ids=str)
def test_layouts_change_no_bit(device, call, axes):
    expected = check(device, call, (3, 10, 7), axes)
    for layout in LAYOUTS:
        assert_equal(check(device, call, (3, 10, 7), axes, layout=layout), expected)


@pytest.mark.parametrize("layout", ["dense", "spread"])
@pytest.mark.parametrize("axes", [(2,), (0, 2)], ids=str)
def test_in_place(device, axes, layout):
    expected = check(device, "ifft", (6, 2, 11), axes)
    torch.manual_seed(0)
    held = device.put(signal("ifft", (6, 2, 11)), layout)
    device.ifft(options_for(axes), held, held)
    assert_equal(held.get(), expected)


def test_the_default_is_the_last_axis(device):
    x, output = normal(2, 6), device.empty([2, 4], torch.complex64)
    device.rfft(None, device.put(x), output)
    assert_near(output.get(), torch.fft.rfft(x.double()))


def test_empty_tensors(device):
    output = device.empty([2, 1], torch.complex64)
    device.rfft(None, device.empty([2, 0]), output)
    assert_equal(output.get(), torch.zeros(2, 1, dtype=torch.complex64))
    output = device.empty([0, 8])
    device.irfft(None, device.empty([0, 5], torch.complex64), output)
    assert output.get().shape == (0, 8)


@pytest.mark.parametrize("length", [8, 11])
def test_what_is_not_finite_keeps_to_its_line(device, length):
    x = signal("fft", (4, length))
    x[1, 3], x[2, 0] = math.nan, math.inf
    output = device.empty(x.shape, x.dtype)
    device.fft(None, device.put(x), output)
    got = output.get()
    assert not got[1:3].isfinite().any()
    assert_near(got[::3], reference("fft", x[::3], x.shape))


def test_refusals(device):
    real, numbers = device.empty([4, 6]), device.empty([4, 6], torch.complex64)
    with refused("argument", "instep_fft: `input` is [4, 6], but must be complex"):
        device.fft(None, real, numbers)
    with refused("argument", "`input` is [4, 6], so `output` must be [4, 4, 2], not [4, 6, 2]"):
        device.rfft(None, real, numbers)
    with refused("argument", "`output` is [4, 6], so `input` must be [3, 6, 2]"):
        device.hfft(options_for([1, 0]), numbers, real)
    with refused("argument", "has no axis 2"):
        device.fft(options_for([2]), numbers, numbers)
    with refused("argument", "axis 1 is listed twice"):
        device.fft(options_for([1, -1]), numbers, numbers)
    with refused("argument", "`axis_count` is 9"):
        device.fft({"axis_count": 9}, numbers, numbers)
    with refused("argument", "3 is not an instep_fft_norm"):
        device.fft({"norm": 3}, numbers, numbers)
    with refused("argument", "`input` is fp32, so `output` must be too"):
        device.fft(None, numbers, device.empty([4, 6], torch.complex128))
    with refused("unsupported", "instep_rfft does not support bf16"):
        device.rfft(None, device.empty([4, 6], BF16), numbers)
    with refused("argument", "`output` overlaps `input`"):
        device.rfft(None, numbers.seen_as(lambda x: x.view(4, 12)[:, :10]), numbers)


@pytest.mark.on("opencl")
@pytest.mark.quick_on("opencl")
def test_other_backends_refuse(device):
    with refused("unsupported", "instep_rfft does not support fp32 on the opencl backend"):
        check(device, "rfft", (4,))


@pytest.mark.on("cpu")
def test_threads_change_no_bit(device, monkeypatch):
    expected = check(device, "rfft", (160, 161), (0, 1))
    for threads in "1", "3":
        monkeypatch.setenv("INSTEP_THREADS", threads)
        other = Testbed()
        assert_equal(check(other, "rfft", (160, 161), (0, 1)), expected)
        library.instep_device_close(other.handle)


@pytest.mark.on("cuda")
@pytest.mark.parametrize("shape", [(2, 129, 4101), (2, 4101, 129), (1, 4100, 3)], ids=str)
def test_long_strides_and_long_strided_axes(device, shape):
    expected = check(device, "ifft", shape, (1,))
    torch.manual_seed(0)
    held = device.put(signal("ifft", shape), "padded")
    device.ifft(options_for([1]), held, held)
    assert_equal(held.get(), expected)


@pytest.mark.on("cuda")
def test_a_graph_keeps_its_plan_while_others_come_and_go(device):
    x, graph = signal("fft", (2, 1013)), ctypes.c_void_p()
    held, output = device.put(x), device.empty(x.shape, x.dtype)
    device.graph_begin()
    with refused("order", "run a transform of this shape on this stream first"):
        device.ifft(None, held, output)
    device.graph_end(None)
    check(device, "fft", x.shape)
    device.graph_begin()
    device.ifft(None, held, output)
    device.graph_end(graph)
    for batch in range(1, 40):
        check(device, "fft", (batch, 16))
    bind("graph_replay", graph)()
    library.instep_graph_destroy(graph)
    assert_near(output.get(), reference("ifft", x, x.shape))


@pytest.mark.huge
def test_over_2_to_the_31_elements(device):
    rows = (1 << 20) + 3
    row = signal("fft", (1024,))
    x = row.cuda().repeat(rows, 1)
    x[-1] *= 2
    device.ifft(None, x, x)
    expected = reference("ifft", row, row.shape)
    assert_near(x[:-1:4099].cpu(), expected.expand(256, -1))
    assert_near(x[-1].cpu(), 2 * expected)
    del x
    torch.cuda.empty_cache()
