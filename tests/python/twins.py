"""Runs a script once with torch.optim and once with instep.torch, and compares what it saw.

@as_in_torch
def test_something(lab):
    optimizer = lab.optim.Adam(lab.parameters())
    lab.steps(optimizer)
"""

import functools
import inspect
import sys
from unittest import mock

import instep.torch
import torch

SHAPES = (5, 7), (1030,), (3, 2, 4), ()
MATRICES = (5, 7), (40, 30), (1, 4)


def parameters_of(optimizer):
    return [each for group in optimizer.param_groups for each in group["params"]]


class Lab:
    """What a script works with. Every lab draws the same random numbers, on any device."""

    def __init__(self, device, optim=instep.torch):
        self.device = device
        self.optim = optim
        self.is_torch = optim is torch.optim
        self.seen = []
        self.tolerance = {"rtol": 2e-5, "atol": 2e-6}
        self._generator = torch.Generator().manual_seed(1)

    def random(self, *shape, dtype=torch.float32):
        wide = torch.complex128 if dtype.is_complex else torch.float64
        values = torch.randn(shape, dtype=wide, generator=self._generator)
        return values.to(self.device, dtype)

    def like(self, tensor):
        return self.random(*tensor.shape, dtype=tensor.dtype)

    def parameters(self, shapes=SHAPES, dtype=torch.float32):
        return [torch.nn.Parameter(self.random(*shape, dtype=dtype)) for shape in shapes]

    def model(self, *layers):
        """By default, one for `loss`."""
        layers = layers or (torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
        model = torch.nn.Sequential(*layers).to(self.device)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.copy_(self.like(parameter) / 2)
        return model

    def loss(self, model):
        dtype = model[0].weight.dtype
        error = model(self.random(16, 6, dtype=dtype)) - self.random(16, 3, dtype=dtype)
        return error.square().mean()

    def backward(self, parameters):
        for parameter in parameters:
            if parameter.requires_grad:
                parameter.backward(self.like(parameter))

    def step(self, optimizer):
        """With the gradients that are there. A step must leave them as they are."""
        optimizer.step()
        parameters = parameters_of(optimizer)
        self.see(*parameters, *(each.grad for each in parameters))

    def steps(self, optimizer, count=3):
        for _ in range(count):
            optimizer.zero_grad()
            self.backward(parameters_of(optimizer))
            self.step(optimizer)

    def see(self, *things):
        self.seen += [it.detach().clone() if torch.is_tensor(it) else it for it in things]


def assert_same(ours, theirs, **tolerance):
    assert len(ours) == len(theirs) > 0
    for index, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        if not torch.is_tensor(their):
            assert our == their, f"sight {index}"
        elif not is_equal(our, their):
            message = f"sight {index}: {{}}".format
            torch.testing.assert_close(our, their, equal_nan=True, msg=message, **tolerance)


def is_equal(our, their):
    """Most sights are, and this is much quicker to find out."""
    is_dense = their.layout == torch.strided
    return torch.is_tensor(our) and is_dense and our.dtype == their.dtype and our.equal(their)


def as_in_torch(script):
    """Makes a test of `script(lab, ...)`. Its other arguments are pytest's."""

    @functools.wraps(script)
    def test(device, **arguments):
        theirs, ours = Lab(device, torch.optim), Lab(device)
        # On CUDA PyTorch would choose its foreach loops, some of which write to the gradients.
        with mock.patch.object(
            sys.modules["torch.optim.optimizer"], "_foreach_supported_types", []
        ):
            script(theirs, **arguments)
        script(ours, **arguments)
        assert_same(ours.seen, theirs.seen, **ours.tolerance)

    lab, *others = inspect.signature(script).parameters.values()
    test.__signature__ = inspect.Signature([lab.replace(name="device"), *others])
    return test
