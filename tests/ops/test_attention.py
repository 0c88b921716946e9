import math

import pytest
import torch
from testbed import (
    BF16,
    FLOATS,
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

quick = pytest.mark.quick_on("cpu", "opencl", "cuda")
slow = pytest.mark.quick_on("cuda")
both_masks = pytest.mark.parametrize("is_causal", [False, True])
lengths = pytest.mark.parametrize(("queries", "keys"), [(70, 70), (1, 131), (131, 67)])


def draw(dtype, queries, keys, width, batch=2, heads=4, key_heads=2):
    """Queries, keys, values, and the output's gradient."""
    long, short = (batch, heads, queries, width), (batch, key_heads, keys, width)
    return [normal(*shape, dtype=dtype) for shape in (long, short, short, long)]


def reference(inputs, is_causal=False, scale=0.0):
    """In fp64: the output, the log sums and the three gradients."""
    q, k, v = leaves = [x.double().requires_grad_() for x in inputs[:3]]
    k, v = (x.repeat_interleave(q.shape[1] // max(k.shape[1], 1), 1) for x in (k, v))
    scores = q @ k.mT * (scale or max(q.shape[3], 1) ** -0.5)
    seen = torch.ones(scores.shape[2:], dtype=torch.bool, device=q.device)
    seen = seen.tril(k.shape[2] - q.shape[2]) if is_causal else seen
    scores = scores.masked_fill(~seen, -math.inf)
    output = scores.softmax(-1).masked_fill(~seen, 0) @ v
    gradients = torch.autograd.grad(output, leaves, inputs[3].double())
    return [output.detach(), scores.detach().logsumexp(-1), *gradients]


def run(device, inputs, layout="dense", **options):
    """The same on the device."""
    dtype = inputs[0].dtype
    *held, gradient = (device.put(x, layout) for x in inputs)
    output = device.empty(inputs[0].shape, dtype, layout)
    log_sums = device.empty(inputs[0].shape[:3], FP64 if dtype == FP64 else FP32, layout)
    gradients = [device.empty(x.shape, dtype, layout) for x in inputs[:3]]
    device.attention(options, *held, output, log_sums)
    device.attention_backward(options, *held, output, log_sums, gradient, *gradients)
    return [x.get() for x in (output, log_sums, *gradients)]


def assert_all_close(got, expected, roundings=16):
    """Sums cancel, so errors go with their terms, for which a tensor's largest value stands in.

    In 16 bits they come of rounding the weights. In more they come of the additions, and even a
    gradient of 0 is the difference of two sums of products of inputs, which reach about 4.
    """
    for ours, theirs in zip(got, expected, strict=True):
        largest = float(theirs.nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
        if ours.element_size() == 2:
            assert_close(ours, theirs, 1, max(largest, 0.1))
        else:
            assert_close(ours, theirs, roundings, max(largest, 4))


def check(device, inputs, **options):
    assert_all_close(run(device, inputs, **options), reference(inputs, **options))


@quick
@both_masks
@lengths
def test_the_output_alone(device, queries, keys, is_causal):
    inputs = draw(FP32, queries, keys, 20)
    output = device.empty(inputs[0].shape)
    options = {"is_causal": True} if is_causal else None
    device.attention(options, *map(device.put, inputs[:3]), output, None)
    assert_all_close([output.get()], reference(inputs, is_causal)[:1])


@both_masks
@lengths
def test_both_passes(device, queries, keys, is_causal):
    check(device, draw(FP32, queries, keys, 20), is_causal=is_causal)


@both_masks
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_type(device, dtype, is_causal):
    check(device, draw(dtype, 45, 77, 64), is_causal=is_causal, scale=0.2)


@slow
@pytest.mark.parametrize(
    ("dtype", "width"),
    [(BF16, width) for width in (8, 32, 37, 64, 80, 128)]
    + [(FP16, 128), (FP32, 1), (FP32, 64), (FP32, 96), (FP32, 256), (FP64, 255)],
    ids=str,
)
def test_widths_and_lengths(device, dtype, width):
    for queries, keys in ((256, 256), (1, 1), (3, 517), (401, 130), (193, 321)):
        for is_causal in (False, True):
            check(device, draw(dtype, queries, keys, width, batch=1), is_causal=is_causal)


@pytest.mark.parametrize(("heads", "key_heads"), [(3, 3), (6, 2), (5, 1)])
@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
def test_heads_share_keys(device, dtype, heads, key_heads):
    check(device, draw(dtype, 150, 150, 64, 3, heads, key_heads), is_causal=True)


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
def test_layouts_change_no_bit(device, dtype):
    inputs = draw(dtype, 37, 70, 64)
    expected = run(device, inputs, is_causal=True)
    for layout in LAYOUTS:
        for got, wanted in zip(run(device, inputs, layout, is_causal=True), expected, strict=True):
            assert_equal(got, wanted)


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
def test_slices_of_fused_buffers(device, dtype):
    shape = batch, positions, _, heads, width = 2, 90, 3, 3, 64
    fused, gradient = (
        normal(*shape, dtype=dtype),
        normal(batch, positions, heads, width, dtype=dtype),
    )
    held, gradients = device.put(fused), device.empty(shape, dtype)
    output, log_sums = device.empty(gradient.shape, dtype), device.empty((batch, heads, positions))

    def by_head(x):
        return x.transpose(1, 2)

    parts = [lambda x, i=i: by_head(x[:, :, i]) for i in range(3)]
    forward = ({"is_causal": 1}, *map(held.seen_as, parts), output.seen_as(by_head), log_sums)
    device.attention(*forward)
    device.attention_backward(
        *forward, device.put(gradient).seen_as(by_head), *map(gradients.seen_as, parts)
    )
    written = gradients.get()
    got = [by_head(output.get()), log_sums.get(), *(part(written) for part in parts)]
    assert_all_close(got, reference([*(part(fused) for part in parts), by_head(gradient)], True))


def test_keys_may_be_broadcast(device):
    q, k, v, gradient = draw(FP32, 9, 40, 20)
    k, v = k[:1], v[:1]
    held = [device.put(x).seen_as(lambda x: x.expand(2, -1, -1, -1)) for x in (k, v)]
    output = device.empty(q.shape)
    device.attention(None, device.put(q), *held, output, None)
    assert_all_close([output.get()], reference([q, k, v, gradient])[:1])


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
@pytest.mark.parametrize(
    "sizes",
    [(0, 5, 64), (5, 0, 64), (5, 5, 0), (5, 5, 64, 0), (5, 5, 64, 1, 0, 2), (5, 5, 64, 1, 0, 0)],
    ids=str,
)
def test_empty(device, dtype, sizes):
    check(device, draw(dtype, *sizes), is_causal=True)


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
def test_a_query_that_sees_no_key_gives_zeros(device, dtype):
    output, log_sums, gradient, *_ = run(device, draw(dtype, 300, 10, 64), is_causal=True)
    assert not output[:, :, :290].any() and not gradient[:, :, :290].any()
    assert (log_sums[:, :, :290] == -math.inf).all() and log_sums[:, :, 290:].isfinite().all()


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_scores_far_from_zero(device, dtype, sign):
    """Whole numbers make the scores exact. They rise or fall by hundreds along the keys."""
    q, k, v, gradient = draw(dtype, 40, 200, 64)
    q, k = q.round(), k.round()
    q[..., 0], k[..., 0] = 16 * sign, torch.arange(56, 256)
    got, expected = run(device, [q, k, v, gradient]), reference([q, k, v, gradient])
    assert_all_close(got[:2], expected[:2])
    assert all(x.isfinite().all() for x in got)


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_bad_query_or_key_spoils_only_the_outputs_that_see_it(device, dtype, poison):
    q, k, *_ = inputs = draw(dtype, 100, 100, 64)
    q[0, 1, 7, 3] = k[1, 0, 50, 3] = poison
    got, expected = run(device, inputs, is_causal=True), reference(inputs, is_causal=True)
    assert got[0][0, 1, 7].isnan().all() and got[2][0, 1, 7].isnan().all()
    assert_all_close(got[:1], expected[:1])


@both_masks
@pytest.mark.parametrize("which", range(3))
def test_gradients_are_the_slopes(device, which, is_causal):
    inputs = draw(FP32, 21, 35, 20)

    def forward(x):
        return run(device, [*inputs[:which], x, *inputs[which + 1 :]], is_causal=is_causal)[0]

    gradient = run(device, inputs, is_causal=is_causal)[2 + which]
    assert_slopes(forward, inputs[which], inputs[3], gradient)


def run_on_cuda(device, inputs, **options):
    results = [torch.empty_like(inputs[0]), torch.empty(inputs[0].shape[:3], device="cuda")]
    gradients = [torch.empty_like(x) for x in inputs[:3]]
    device.attention(options, *inputs[:3], *results)
    device.attention_backward(options, *inputs[:3], *results, inputs[3], *gradients)
    return results + gradients


@pytest.mark.on("cuda")
@both_masks
@pytest.mark.parametrize(("dtype", "width"), [(BF16, 32), (BF16, 64), (BF16, 128), (FP32, 64)])
def test_long_sequences_that_fill_the_device_repeat(device, dtype, width, is_causal):
    inputs = [x.cuda() for x in draw(dtype, 2500, 2500, width, 1, 18, 9)]
    got = run_on_cuda(device, inputs, is_causal=is_causal)
    # A key's gradient has 5000 terms, and the errors of their additions grow as the root of that.
    assert_all_close(got, reference(inputs, is_causal), math.sqrt(5000))
    for _ in range(5):
        assert all(map(torch.equal, run_on_cuda(device, inputs, is_causal=is_causal), got))


@pytest.mark.huge
@pytest.mark.parametrize("width", [128, 132])
@pytest.mark.parametrize("long_side", ["queries", "keys"])
def test_over_two_billion_elements(device, long_side, width):
    batch = 2**31 // (256 * width) + 2
    queries, keys = (256, 2) if long_side == "queries" else (2, 256)
    inputs = [
        torch.randn(batch, 1, rows, width, dtype=BF16, device="cuda")
        for rows in (queries, keys, keys, queries)
    ]
    got = run_on_cuda(device, inputs)
    ends = [0, batch // 2, batch - 1]
    assert_all_close([x[ends] for x in got], reference([x[ends] for x in inputs]))
    del inputs, got
    torch.cuda.empty_cache()


@quick
def test_refusals(device):
    def empty(*shape, dtype=FP32):
        return device.empty(shape, dtype)

    q, output, dq = (empty(2, 4, 5, 8) for _ in range(3))
    k, dk, dv = (empty(2, 2, 7, 8) for _ in range(3))
    log_sums, thirds, wide = empty(2, 4, 5), empty(2, 3, 7, 8), empty(1, 1, 1, 257)
    long = k.seen_as(lambda x: x[:, :, :1].expand(2, 2, 10**9 + 1, 8))
    for kind, words, arguments in (
        ("argument", "[batch, heads, queries, width]", (log_sums, k, k, output, None)),
        ("argument", "`keys` must be [2, 2, 7, 8]", (q, empty(2, 2, 7, 9), k, output, None)),
        ("argument", "`values` must be [2, 2, 7, 8]", (q, k, thirds, output, None)),
        ("argument", "3 heads of `keys` do not divide the 4", (q, thirds, thirds, output, None)),
        ("argument", "`output` must be too", (q, k, k, empty(2, 4, 5, 8, dtype=BF16), None)),
        ("argument", "`log_sums` must be [2, 4, 5]", (q, k, k, output, empty(2, 4, 7))),
        ("argument", "`output` overlaps `queries`", (q, k, k, q, None)),
        ("argument", "`values` is null", (q, k, None, output, None)),
        ("unsupported", "bf16 for `log_sums`", (q, k, k, output, empty(2, 4, 5, dtype=BF16))),
        ("unsupported", "int32 for `queries`", (empty(1, dtype=torch.int32), k, k, output, None)),
        ("unsupported", "width of up to 256", (wide, wide, wide, empty(1, 1, 1, 257), None)),
        ("unsupported", "1000000000 positions", (q, long, long, output, None)),
    ):
        with refused(kind, "instep_attention", words):
            device.attention(None, *arguments)
    for scale in (-1.0, math.nan, math.inf):
        with refused("argument", "the scale is"):
            device.attention({"scale": scale}, q, k, k, output, None)
    with refused("argument", "instep_attention_backward", "`log_sums` is null"):
        device.attention_backward(None, q, k, k, output, None, output, dq, dk, dv)
    with refused("argument", "`keys_gradient` overlaps `values_gradient`"):
        device.attention_backward(None, q, k, k, output, log_sums, output, dq, dk, dk)
    assert all(x.get().isnan().all() for x in (output, log_sums, dq, dk, dv))
