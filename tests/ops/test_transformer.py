import ctypes
import math

import pytest
import torch
import torch.nn.functional as F
from ops.c_api import CONSTANTS, DTYPES, bind
from testbed import (
    BF16,
    EVERYWHERE,
    FP16,
    FP32,
    FP64,
    LAYOUTS,
    assert_close,
    assert_equal,
    assert_slopes,
    normal,
    refused,
)

IGNORED = CONSTANTS["ignored_label"]
EPSILON = 1e-5
everywhere = pytest.mark.on(*EVERYWHERE)
quick = pytest.mark.quick_on("cpu", "opencl", "cuda")
large = pytest.mark.quick_on("cuda")

# On a GPU, a row goes to one thread, part of a warp, a warp, part of a group, a group, a cluster,
# and then is too long to be held. Packs are of every width, and the last group is never full.
CASES = [
    (FP32, (300, 1)),
    (BF16, (3, 87, 10)),
    (FP16, (67, 100)),
    (BF16, (4501, 256)),
    (FP32, (35, 1031)),
    (BF16, (301, 8192)),
    (BF16, (3, 50257)),
    (FP32, (3, 128256)),
    (BF16, (2, 151936)),
    (FP16, (2, 280008)),
    (FP32, (2, 1_000_003)),
    (FP16, (2, 300_001)),
]


def case(dtype, shape):
    marks = [large] if math.prod(shape) > 200_000 else []
    return pytest.param(dtype, shape, id=f"{DTYPES[dtype]}-{shape[-1]}", marks=marks)


on_every_case = pytest.mark.parametrize(("dtype", "shape"), [case(*given) for given in CASES])


def roundings(dtype):
    """A 16-bit result is rounded once. An fp32 one shows the arithmetic before that."""
    return 16 if dtype == FP32 else 0.51


def assert_near(got, expected, terms=0.0):
    """`terms` is the size of what is added or subtracted in fp32 on the way."""
    allowed = roundings(got.dtype)
    in_fp32 = roundings(FP32) * torch.finfo(FP32).eps * float(terms)
    assert_close(got, expected, allowed, in_fp32 / (allowed * torch.finfo(got.dtype).eps))


def exact_gradients(forward, weights, *inputs):
    leaves = [x.double().requires_grad_() for x in inputs]
    return torch.autograd.grad(forward(*leaves), leaves, weights.double())


def labels_for(x, dtype=torch.int64):
    return torch.randint(x.shape[-1], x.shape[:-1], dtype=dtype, device=x.device)


def tables(*shape):
    angles = 100 * normal(*shape)
    return angles.cos(), angles.sin()


class Calls:
    """The operations on tensors of the host's. In place, the result replaces the first."""

    def __init__(self, device, layout="dense", in_place=False):
        self.device, self.layout, self.in_place = device, layout, in_place

    def hold(self, first, *others):
        held = [x if x is None else self.device.put(x, self.layout) for x in (first, *others)]
        return *held, held[0] if self.in_place else self.empty(first.shape, first.dtype)

    def empty(self, shape, dtype):
        return self.device.empty(shape, dtype, self.layout)

    def plain(self, name, settings, *inputs):
        held = self.hold(*inputs)
        getattr(self.device, name)(*settings, *held)
        return held[-1].get()

    def softmax(self, x):
        return self.plain("softmax", [], x)

    def softmax_backward(self, y, dy):
        return self.plain("softmax_backward", [], y, dy)

    def rms_norm(self, x, weight):
        return self.plain("rms_norm", [EPSILON], x, weight)

    def rms_norm_backward(self, x, weight, dy, residual=None, dtype=FP32):
        held, dw = self.hold(x, weight, dy, residual), self.empty(weight.shape, dtype)
        self.device.rms_norm_backward(EPSILON, *held, dw)
        return held[-1].get(), dw.get()

    def rope(self, pairs, x, cosines, sines, name="rope"):
        return self.plain(name, [f"rope_{pairs}"], x, cosines, sines)

    def cross_entropy(self, x, labels, scale=1.0):
        *held, dx = self.hold(x, labels)
        losses = self.empty(labels.shape, FP32)
        self.device.cross_entropy(scale, *held, losses, dx)
        return losses.get(), dx.get()


@pytest.fixture
def calls(device):
    return Calls(device)


# ---- References


def exact_rms_norm(x, weight):
    return F.rms_norm(x.double(), weight.shape, weight.double(), EPSILON)


def exact_rope(pairs, x, cosines, sines):
    """As a product of complex numbers."""
    split, axis = ((2, -1), -2) if pairs == "halves" else ((-1, 2), -1)
    numbers = torch.complex(*x.double().unflatten(-1, split).unbind(axis))
    turned = numbers * torch.complex(cosines.double(), sines.double())
    return torch.stack([turned.real, turned.imag], axis).flatten(-2)


def exact_losses(x, labels):
    losses = F.cross_entropy(x.double().flatten(0, -2), labels.long().flatten(), reduction="none")
    return losses.view(labels.shape)


def check_rms_norm_backward(calls, x, weight, residual, dtype):
    dy = normal(*x.shape, dtype=x.dtype)
    dx, dw = calls.rms_norm_backward(x, weight, dy, residual, dtype)
    exact_dx, exact_dw = exact_gradients(exact_rms_norm, dy, x, weight)
    scales = (x.double().square().mean(-1, keepdim=True) + EPSILON).rsqrt()
    terms = (dy * weight * scales).abs().max() / 4
    assert_near(dx, exact_dx + (0 if residual is None else residual), terms)
    assert_near(dw, exact_dw, math.sqrt(x.numel() / weight.numel()))


def check_cross_entropy(calls, x, labels, scale):
    losses, dx = calls.cross_entropy(x, labels, scale)
    assert_near(losses, exact_losses(x, labels), terms=1)
    (exact,) = exact_gradients(
        lambda x: exact_losses(x, labels), scale * torch.ones_like(losses), x
    )
    is_label = torch.arange(x.shape[-1]) == labels[..., None]
    assert_near(dx[~is_label], exact[~is_label])
    assert_near(dx[is_label], exact[is_label], terms=scale)


# ---- Values


@everywhere
@on_every_case
def test_softmax(calls, dtype, shape):
    x, dy = 2 * normal(*shape, dtype=dtype), normal(*shape, dtype=dtype)
    y = calls.softmax(x)
    assert_near(y, x.double().softmax(-1))
    exact = torch._softmax_backward_data(dy.double(), y.double(), -1, FP64)
    assert_near(calls.softmax_backward(y, dy), exact, terms=y.max())


@on_every_case
def test_rms_norm(calls, dtype, shape):
    x, weight = 3 * normal(*shape, dtype=dtype), normal(shape[-1])
    assert_near(calls.rms_norm(x, weight), exact_rms_norm(x, weight))
    check_rms_norm_backward(calls, x, weight, normal(*shape, dtype=dtype), FP32)


def test_rms_norm_with_a_16_bit_weight_and_no_residual(calls):
    x, weight = normal(130, 6, dtype=BF16), normal(6, dtype=BF16)
    assert_near(calls.rms_norm(x, weight), exact_rms_norm(x, weight))
    check_rms_norm_backward(calls, x, weight, None, BF16)


@pytest.mark.on("opencl", "cuda")
def test_a_group_sums_the_slopes_of_several_long_rows(calls):
    check_rms_norm_backward(calls, normal(300, 16385), normal(16385), None, FP32)


@everywhere
@on_every_case
def test_cross_entropy(calls, dtype, shape):
    x = 2 * normal(*shape, dtype=dtype)
    labels = labels_for(x, torch.int32 if dtype == FP16 else torch.int64)
    labels.view(-1)[:2] = torch.tensor([shape[-1] - 1, 0])
    labels.view(-1)[2::3] = IGNORED
    check_cross_entropy(calls, x, labels, 0.25)


@everywhere
@pytest.mark.parametrize("columns", [7, 50257])
def test_losses_need_no_gradient(device, calls, columns):
    x = normal(3, columns, dtype=BF16)
    labels, logits, losses = labels_for(x), device.put(x), device.empty([3])
    device.cross_entropy(1, logits, device.put(labels), losses, None)
    assert_equal(losses.get(), calls.cross_entropy(x, labels)[0])
    assert_equal(logits.get(), x)


@pytest.mark.parametrize("pairs", ["halves", "neighbours"])
@pytest.mark.parametrize(
    ("dtype", "width"), [(FP32, 2), (FP16, 6), (FP16, 12), (BF16, 128), (FP32, 1032)]
)
def test_rope(calls, pairs, dtype, width):
    x, (cosines, sines) = normal(2, 19, 3, width, dtype=dtype), tables(19, 1, width // 2)
    assert_near(calls.rope(pairs, x, cosines, sines), exact_rope(pairs, x, cosines, sines), terms=1)
    (exact,) = exact_gradients(lambda x: exact_rope(pairs, x, cosines, sines), x, x)
    assert_near(calls.rope(pairs, x, cosines, sines, "rope_backward"), exact, terms=1)


@pytest.mark.parametrize("shape", [(), (4,), (5, 1, 1), (2, 5, 3, 4)], ids=str)
def test_rope_broadcasts_its_tables(calls, shape):
    x, (cosines, _), (_, sines) = normal(2, 5, 3, 8), tables(*shape), tables(5, 1, 4)
    exact = exact_rope("halves", x, cosines, sines)
    assert_near(calls.rope("halves", x, cosines, sines), exact, terms=1)


@quick
def test_rope_turns_the_queries_and_keys_of_a_fused_buffer(device):
    fused, (cosines, sines) = normal(2, 9, 3 * 2, 16, dtype=BF16), tables(9, 1, 8)
    held = device.put(fused)
    view = held.seen_as(lambda x: x[:, :, :4])
    device.rope("rope_halves", view, device.put(cosines), device.put(sines), view)
    got = held.get()
    assert_near(got[:, :, :4], exact_rope("halves", fused[:, :, :4], cosines, sines), terms=1)
    assert_equal(got[:, :, 4:], fused[:, :, 4:])


def test_rms_norm_takes_the_heads_of_a_fused_buffer(device):
    fused, weight = normal(9, 6, 16), normal(16)
    held = device.put(fused)
    view = held.seen_as(lambda x: x[:, 2:4])
    device.rms_norm(EPSILON, view, device.put(weight), view)
    expected = fused.double()
    expected[:, 2:4] = exact_rms_norm(fused[:, 2:4], weight)
    assert_near(held.get(), expected)


def test_backward_passes_match_finite_differences(calls):
    x, weight, dy, turns = normal(6, 10), normal(10), normal(6, 10), tables(6, 5)
    assert_slopes(calls.softmax, x, dy, calls.softmax_backward(calls.softmax(x), dy))
    dx, dw = calls.rms_norm_backward(x, weight, dy)
    assert_slopes(lambda x: calls.rms_norm(x, weight), x, dy, dx)
    assert_slopes(lambda weight: calls.rms_norm(x, weight), weight, dy, dw)
    dx = calls.rope("neighbours", dy, *turns, "rope_backward")
    assert_slopes(lambda x: calls.rope("neighbours", x, *turns), x, dy, dx)
    labels = labels_for(x)
    dx = calls.cross_entropy(x, labels, 0.5)[1]
    assert_slopes(lambda x: calls.cross_entropy(x, labels)[0], x, 0.5, dx)


# ---- Layouts


def every_result(calls, shape):
    torch.manual_seed(1)
    x, dy, residual = (normal(*shape, dtype=BF16) for _ in range(3))
    weight, turns = normal(shape[-1]), tables(shape[0], 1, shape[-1] // 2)
    return [
        calls.softmax(x),
        calls.softmax_backward(x, dy),
        calls.rms_norm(x, weight),
        *calls.rms_norm_backward(x, weight, dy, residual),
        calls.rope("halves", x, *turns),
        calls.rope("neighbours", x, *turns),
        *calls.cross_entropy(x, torch.randint(max(shape[-1], 1), shape[:-1])),
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_bits_are_the_same_in_any_layout_and_in_place(device, calls, layout):
    expected = every_result(calls, (3, 29, 256))
    for in_place in (False, True):
        assert_equal(every_result(Calls(device, layout, in_place), (3, 29, 256)), expected)


@large
@everywhere
@pytest.mark.parametrize(("dtype", "columns"), [(BF16, 50257), (FP32, 1_000_003)])
def test_a_long_row_is_the_same_alone_and_in_place(device, calls, dtype, columns):
    x = normal(3, columns, dtype=dtype)
    labels = labels_for(x)
    alone = Calls(device, in_place=True).cross_entropy(x[1:2], labels[1:2])
    assert_equal(alone, [result[1:2] for result in calls.cross_entropy(x, labels)])


# The lengths are around the most that four warps, and then a cluster, take in whole turns.
@pytest.mark.on("cuda")
@pytest.mark.parametrize("columns", [4097, 4953, 4959, 4961, 50257, 253951, 253953])
def test_odd_16_bit_rows_give_the_same_bits_wherever_they_start(device, calls, columns):
    x, dy = normal(columns, dtype=BF16).expand(8, -1), normal(columns, dtype=BF16).expand(8, -1)
    y = calls.softmax(x)
    assert_near(y, x.double().softmax(-1))
    dx = calls.softmax_backward(y, dy)
    for result in (y, dx):
        assert_equal(result, result[:1].expand(8, -1))
    for layout in LAYOUTS:
        assert_equal(Calls(device, layout, in_place=True).softmax_backward(y, dy), dx)
    unlike = device.empty(x.shape, BF16, "skewed")
    device.softmax(device.put(x), unlike)
    assert_equal(unlike.get(), y)
    labels = torch.tensor([0, 0, 247, 247, 247, 247, columns - 1, columns - 1])
    check_cross_entropy(Calls(device, "skewed", in_place=True), x, labels, 1)


def test_either_gradient_may_be_replaced(device, calls):
    x, weight, dy, residual = normal(6, 10), normal(10), normal(6, 10), normal(6, 10)
    expected = calls.rms_norm_backward(x, weight, dy, residual)[0]
    for replaced in (2, 3):
        held = [device.put(values) for values in (x, weight, dy, residual)]
        device.rms_norm_backward(EPSILON, *held, held[replaced], device.empty([10]))
        assert_equal(held[replaced].get(), expected)


def test_empty_tensors(calls):
    for shape in ((0, 3, 8), (3, 0, 8), (0, 3, 0)):
        results = every_result(calls, shape)
        assert_equal(results.pop(4), torch.zeros(shape[-1]))
        assert not any(result.numel() for result in results)
    assert calls.softmax(normal(3, 0)).shape == (3, 0)


# ---- Values that are not ordinary


@pytest.mark.parametrize(
    ("dtype", "columns"), [(FP32, 10), (BF16, 5001), pytest.param(FP16, 280008, marks=large)]
)
@everywhere
def test_masked_and_extreme_rows(calls, dtype, columns):
    largest = torch.finfo(dtype).max
    x = torch.full((7, columns), -math.inf, dtype=dtype)
    x[0, -2:] = torch.tensor([1e4, -1e4])
    x[1, -2:] = -largest
    x[2, -2:] = torch.tensor([3, largest])
    x[3, -1], x[4, 0], x[5, 1] = 3, math.nan, math.inf
    expected = x.double().softmax(-1)
    expected[6] = 0
    assert_near(calls.softmax(x), expected)

    labels = torch.full([7], columns - 1)
    losses, dx = calls.cross_entropy(x, labels)
    assert_near(losses, exact_losses(x, labels))
    assert_near(dx, x.double().softmax(-1) - F.one_hot(labels))
    losses, dx = calls.cross_entropy(x, torch.full([7], IGNORED))
    assert not losses.any()
    assert not dx.any()


@quick
def test_rms_norm_of_zeros_and_of_nan(calls):
    x, weight = normal(6, 10), normal(10)
    x[0], x[1, 3], x[2, 9] = 0, math.nan, math.inf
    assert_near(calls.rms_norm(x, weight), exact_rms_norm(x, weight))


# The third would be in range if it were cut to 32 bits.
@everywhere
@pytest.mark.quick_on("cpu", "webgpu", "cuda")
@pytest.mark.parametrize("label", [10, -1, 1 << 32, -(1 << 63)])
def test_a_label_out_of_range_spoils_its_row_and_is_reported(device, calls, label):
    losses, dx = calls.cross_entropy(normal(3, 10), torch.tensor([0, label, 9]))
    assert losses.isnan().tolist() == [False, True, False]
    assert_equal(dx.isnan(), losses.isnan()[:, None].expand(3, 10))
    with refused("argument", "instep_cross_entropy", f"row 1 is {label},", "0 to 9", "(1 out of"):
        device.check_indexes()


@everywhere
def test_every_label_out_of_range_is_counted_even_from_a_stream_that_is_gone(device):
    held = [device.put(normal(5000, 10)), device.put(torch.full([5000], -1)), device.empty([5000])]
    device.cross_entropy(1, *held, None)
    stream = ctypes.c_void_p()
    device.stream_create(None, stream)
    bind("stream_wait_stream", stream, device.handle)()
    bind("cross_entropy", stream, 1, *held, None)()
    bind("stream_destroy", stream)()
    with refused("argument", "(10000 out of range"):
        device.check_indexes()


# ---- Refusals


def test_wrong_rows_are_refused(device):
    x, y, weight = device.empty([2, 4]), device.empty([2, 4]), device.empty([4])
    halves = device.empty([2, 4], BF16)
    with refused("unsupported", "instep_softmax does not support fp64 for `input`"):
        device.softmax(device.empty([2, 4], FP64), y)
    with refused("argument", "`input` is fp32, so `output` must be too"):
        device.softmax(x, halves)
    with refused("argument", "`input` is [], but must be [..., columns]"):
        device.softmax(device.empty([]), device.empty([]))
    with refused("argument", "`output_gradient` must be [2, 4], not [4]"):
        device.softmax_backward(x, weight, y)
    with refused("argument", "`output` overlaps `input`"):
        device.softmax(x.seen_as(lambda x: x[:, :3]), x.seen_as(lambda x: x[:, 1:]))
    for epsilon in (-1e-5, math.nan, 1e39):
        with refused("argument", "instep_rms_norm: `epsilon` is"):
            device.rms_norm(epsilon, x, weight, y)
    with refused("argument", "`weight` must be [4], not [2]"):
        device.rms_norm(EPSILON, x, device.empty([2]), y)
    with refused("unsupported", "fp16 for `weight`", "it takes fp32, bf16"):
        device.rms_norm(EPSILON, halves, device.empty([4], FP16), halves)
    with refused("argument", "`output` overlaps `weight`"):
        device.rms_norm(EPSILON, x, y.seen_as(lambda y: y[0]), y)
    with refused("argument", "`weight_gradient` overlaps `weight`"):
        device.rms_norm_backward(EPSILON, x, weight, y, None, y, weight)


def test_wrong_turns_are_refused(device):
    x, table, odd = device.empty([2, 4]), device.empty([2]), device.empty([2, 5])
    with refused("argument", "instep_rope: 0 is not an instep_rope_pairs"):
        device.rope(0, x, table, table, x)
    with refused("argument", "`output_gradient` is [2, 5], but its width must be even"):
        device.rope_backward("rope_halves", odd, table, table, odd)
    with refused("argument", "`sines` is [4], which cannot be broadcast to [2, 2]"):
        device.rope("rope_halves", x, table, device.empty([4]), x)
    with refused("unsupported", "bf16 for `cosines`"):
        device.rope("rope_halves", x, device.empty([2], BF16), table, x)
    with refused("argument", "`output` overlaps `cosines`"):
        device.rope("rope_halves", x, x.seen_as(lambda x: x[0, :2]), table, x)


@everywhere
def test_wrong_losses_are_refused(device):
    x, losses, labels = device.empty([2, 3]), device.empty([2]), device.empty([2], torch.int64)
    with refused("argument", "`labels` must be [2], not [3]"):
        device.cross_entropy(1, x, device.empty([3], torch.int64), losses, None)
    with refused("argument", "`losses` must be [2], not [3]"):
        device.cross_entropy(1, x, labels, device.empty([3]), None)
    with refused("argument", "`logits_gradient` must be [2, 3]"):
        device.cross_entropy(1, x, labels, losses, device.empty([3]))
    with refused("argument", "`losses` overlaps `logits`"):
        device.cross_entropy(1, x, labels, x.seen_as(lambda x: x[0, :2]), None)
    with refused("argument", "rows are empty"):
        device.cross_entropy(1, device.empty([2, 0]), labels, losses, None)
    with refused("unsupported", "fp32 for `labels`", "it takes int32, int64"):
        device.cross_entropy(1, x, losses, losses, None)
    with refused("argument", "`scale` is inf"):
        device.cross_entropy(math.inf, x, labels, losses, None)


# ---- Over 2^31 elements


@pytest.mark.huge
def test_rows_past_two_to_the_31_elements(device):
    rows, columns = (1 << 19) + 3, 1 << 12
    x = torch.randn(rows, columns, dtype=BF16, device="cuda")
    y, last, weight = torch.empty_like(x), x[-3:], torch.randn(columns, device="cuda")
    device.softmax(x, y)
    assert_near(y[-3:], last.double().softmax(-1))
    labels, losses = labels_for(x), torch.empty(rows, device="cuda")
    device.cross_entropy(1, x, labels, losses, y)
    assert_near(losses[-3:], exact_losses(last, labels[-3:]))
    turns = [table.cuda() for table in tables(columns // 2)]
    device.rope("rope_halves", x, *turns, y)
    assert_near(y[-3:], exact_rope("halves", last, *turns), terms=1)

    y[:-3] = 0
    dx, dw = exact_gradients(exact_rms_norm, y[-3:], last, weight)
    weight_gradient = torch.empty_like(weight)
    device.rms_norm_backward(EPSILON, x, weight, y, None, y, weight_gradient)
    assert_near(y[-3:], dx, terms=4)
    assert_near(weight_gradient, dw, terms=4)


@pytest.mark.huge
def test_one_row_of_over_two_to_the_31_elements(device):
    x = torch.full([(1 << 31) + 8], -math.inf, dtype=BF16, device="cuda")
    x[[0, -1]] = 1
    label, loss = torch.tensor(len(x) - 1, device="cuda"), torch.empty([], device="cuda")
    device.cross_entropy(1, x, label, loss, x)
    assert loss.item() == pytest.approx(math.log(2))
    assert x[[0, -1]].tolist() == [0.5, -0.5]
    assert not x[1:-1].any()
