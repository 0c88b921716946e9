"""A sharded model, beside one process of torch.optim on the joined batch."""

import copy
import re
from contextlib import contextmanager

import instep.torch
import torch
from scenarios import Scenarios, rank, size

scenario = Scenarios("stage3")
quick = Scenarios("stage3")


@contextmanager
def raises(kind, pattern):
    """As pytest's, which the ranks have no time to import."""
    try:
        yield
    except kind as error:
        if not re.search(pattern, str(error)):
            raise
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def squares(model, inputs, _rank):
    return model(inputs).square().mean()


def sgd(package, model, **keywords):
    """Adam would hide a gradient of the wrong size, and the decay shows one that is absent."""
    options = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}
    return [package.SGD(model.named_parameters(), **options, **keywords)]


def adamw(package, model, **keywords):
    return [package.AdamW(model.named_parameters(), lr=0.01, eps=1e-3, **keywords)]


class Pair:
    def __init__(self, device, make, optimize=sgd, units=None, **keywords):
        torch.set_num_threads(1)
        torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(0)
        self.device = device
        self.reference = make().to(device)
        self.model = copy.deepcopy(self.reference)
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter += rank()  # Rank 0's must count.
        self.theirs = optimize(torch.optim, self.reference)
        self.ours = optimize(instep.torch, self.model, stage=3, **keywords)
        self.optimizer = self.ours[0]
        instep.torch.shard(self.model, *self.ours, units=units)

    def batches(self):
        return [self.reference.batch().to(self.device) for _ in range(size())]

    def backward(self, loss=squares):
        batches = self.batches()
        loss(self.model, batches[rank()], rank()).backward()
        for each, batch in enumerate(batches):
            (loss(self.reference, batch, each) / size()).backward()

    def step(self):
        for optimizer in self.ours + self.theirs:
            optimizer.step()
            optimizer.zero_grad()

    def train(self, loss=squares, steps=3, **expectations):
        for _ in range(steps):
            self.backward(loss)
            self.step()
        self.check(**expectations)

    def check(self, atol=2e-6, rtol=1e-5, whole=()):
        left = [name for name, each in self.model.named_parameters() if "sharded" not in repr(each)]
        assert left == list(whole), f"{left} are gathered"
        ours = instep.torch.full_state_dict(self.model, everywhere=True)
        theirs = self.reference.state_dict()
        torch.testing.assert_close(ours, theirs, atol=atol, rtol=rtol, check_device=False)
