import itertools

import pytest
import torch
from ops.c_api import bind, c_type, view_of
from testbed import refused

pytestmark = pytest.mark.on("cpu")


def view(name, tensor, *settings):
    made = c_type("instep_tensor")()
    bind(f"view_{name}", tensor, *settings, made)()
    return made


def assert_same(made, expected, whole):
    """The view reaches the elements that PyTorch's does. `whole` counts up from 0."""
    shape = made.shape[: made.dims]
    strides = made.strides[: made.dims] if made.has_strides else torch.empty(shape).stride()
    start = (made.memory.handle + made.memory.offset - whole.data_ptr()) // whole.element_size()
    assert torch.equal(whole.as_strided(shape, strides, start), expected)


def test_views_are_pytorchs():
    x = torch.arange(24.0).view(2, 3, 4)
    assert_same(view("transpose", x, 0, -1), x.transpose(0, -1), x)
    assert_same(view("slice", x, 1, 1, 2), x[:, 1:3], x)
    assert_same(view("slice", x, 1, 3, 0), x[:, 3:], x)
    assert_same(view("select", x, -1, 3), x[..., 3], x)
    assert_same(view("broadcast", x[:, :1], 4, [5, 2, 3, 4]), x[:, :1].expand(5, 2, 3, 4), x)
    assert not view("select", x, 0, 1).has_strides


def test_reshaping_works_just_where_pytorchs_does():
    whole = torch.arange(96.0)
    x = whole.view(2, 6, 8)
    sources = [x, x[..., :4], x[:, ::2], x.transpose(0, 1), x.mT, x[..., ::2], x[:, 1:2]]
    for source in [*sources, x[:1, :, 3:4], x[:1].expand(3, 6, 8)]:
        count = source.numel()
        for a, b in itertools.product([1, 2, 3, 4, 6, 12], repeat=2):
            if count % (a * b) == 0:
                shape = [a, b, count // (a * b)]
                try:
                    expected = source.view(shape)
                except RuntimeError:
                    with refused("argument", "no strides show"):
                        view("reshape", source, 3, shape)
                else:
                    assert_same(view("reshape", source, 3, shape), expected, whole)


def test_refusals():
    x = torch.zeros(2, 3)
    with refused("argument", "[2, 3], which has no axis -3"):
        view("transpose", x, 0, -3)
    with refused("argument", "axis 1 has no run of 2 from place 2"):
        view("slice", x, 1, 2, 2)
    with refused("argument", "cannot be broadcast to [4, 3]"):
        view("broadcast", x, 2, [4, 3])
    with refused("argument", "[7] has another number of elements"):
        view("reshape", x, 1, [7])
    with refused("argument", "9 dimensions"):
        view("reshape", view_of(x), 9, [1] * 9)
