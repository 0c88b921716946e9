"""A model on the ranks, beside its twin that torch.optim trains on the joined batch."""

import re
from contextlib import contextmanager

import instep.torch
import torch
from scenarios import Scenarios, rank, size
from torch import nn

scenario = Scenarios("ranks")

STAGES = [0, 1, 2]
WIDTH = 40


def at_every_stage(**choices):
    """Stage 0 goes the way of stage 1 in Python, so CI leaves it out."""
    return lambda function: scenario(
        scenario(function, stage=[1, 2], **choices), stage=[0], slow=True, **choices
    )


class Net(nn.Module):
    """Its tensors straddle the shards. `side` is used only when asked for."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(WIDTH, 70)
        self.side = nn.Linear(70, 70)
        self.last = nn.Linear(70, 3)

    def forward(self, samples, side=True):
        hidden = self.first(samples).tanh()
        return self.last(self.side(hidden).tanh() if side else hidden).square().mean()


def samples(key, like):
    generator = torch.Generator().manual_seed(key)
    return torch.randn(4, WIDTH, generator=generator).to(like.device, like.dtype)


def plain_loss(model, batch, _rank):
    return model(batch)


def make(build, device, dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    return build().to(device, dtype)


class Twins:
    """SGD shows a gradient's scale, which Adam hides; its decay shows a step that is not due."""

    def __init__(self, device, stage, build=Net, rule="SGD", dtype=torch.float32, **keywords):
        self.model = make(build, device, dtype, seed=rank())  # Rank 0's weights must win.
        self.twin = make(build, device, dtype)
        settings = {"lr": 0.1, "weight_decay": 0.1} | ({"momentum": 0.5} if rule == "SGD" else {})
        self.optimizer = getattr(instep.torch, rule)(
            self.model.parameters(), stage=stage, bucket_bytes=4096, **settings, **keywords
        )
        self.reference = getattr(torch.optim, rule)(self.twin.parameters(), **settings)
        self.passes = 0

    def pairs(self):
        return (self.model, self.optimizer), (self.twin, self.reference)

    def batch(self, of_rank):
        return samples(self.passes * size() + of_rank, next(self.model.parameters()))

    def backward(self, loss=plain_loss, **keywords):
        self.passes += 1
        loss(self.model, self.batch(rank()), rank()).backward(**keywords)
        joined = sum(loss(self.twin, self.batch(each), each) for each in range(size()))
        (joined / size()).backward()

    def zero_grad(self, **keywords):
        self.optimizer.zero_grad(**keywords)
        self.reference.zero_grad(**keywords)

    def step(self, clears=True, **tolerances):
        self.optimizer.step()
        self.reference.step()
        if clears:
            self.zero_grad()
        self.check(**tolerances)

    def check(self, **tolerances):
        close(self.model.state_dict(), self.twin.state_dict(), **tolerances)


def close(got, expected, atol=2e-6, rtol=2e-5, **checks):
    torch.testing.assert_close(got, expected, atol=atol, rtol=rtol, equal_nan=True, **checks)


@contextmanager
def refused(pattern):
    try:
        yield
    except instep.Error as error:
        assert re.search(pattern, str(error)), f"{error} does not match {pattern}"
    else:
        raise AssertionError(f"nothing was refused with {pattern}")


@contextmanager
def recording_calls(optimizer):
    """Gives the names of the library's functions, as the optimizer calls them."""
    engine, names = optimizer._binding.engine, []
    call = engine.call
    engine.call = lambda function, *rest: (names.append(function.__name__), call(function, *rest))[
        1
    ]
    try:
        yield names
    finally:
        del engine.call
