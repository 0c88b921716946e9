"""Small runs that the tests of state and of checkpoints compare."""

import io

import instep.torch
import pytest
import torch

RULES = {
    "Adadelta": {},
    "Adafactor": {},
    "Adagrad": {"initial_accumulator_value": 0.5, "lr_decay": 0.1},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "Adamax": {},
    "ASGD": {"t0": 1},
    "LBFGS": {"max_iter": 3, "history_size": 4, "lr": 0.5},
    "Muon": {},
    "NAdam": {},
    "RAdam": {},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "Rprop": {},
    "SGD": {"momentum": 0.9, "dampening": 0.5, "lr": 0.1},
    "SparseAdam": {},
}
IN_TORCH = [name for name in RULES if hasattr(torch.optim, name)]
RULES |= {
    name: {} for name in ("AdaBound", "AdEMAMix", "AdamWScheduleFree", "LAMB", "LARS", "Lion")
}
RULES |= {"Ranger": {"k": 2}}
RULES |= {name: {"precondition_frequency": 2} for name in ("Shampoo", "SOAP")}


def mostly_slow(rules):
    """As parameters of a test. CI takes those whose state is unlike any other's."""
    usual = "Adafactor", "Adagrad", "AdamWScheduleFree", "Adamax", "LBFGS", "NAdam", "SGD", "SOAP"
    return [pytest.param(rule, marks=() if rule in usual else pytest.mark.slow) for rule in rules]


def parameters(rule, device, dtype=torch.float32, rows=5):
    """The last never gets a gradient."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(rows, 7), (1, 1), (3, 4)]
    if rule not in ("Muon", "SparseAdam"):
        shapes[2:2] = [(2, 3, 2, 2), (6,), ()]
    tensors = [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]
    if len(tensors) > 3 and rule not in ("Adafactor", "LBFGS"):
        tensors[2] = tensors[2].contiguous(memory_format=torch.channels_last)
    return [torch.nn.Parameter(each) for each in tensors]


class Run:
    """Each step's gradients follow from the weights, and are the same on every rank."""

    def __init__(self, rule, device, library=instep.torch, dtype=torch.float32, rows=5, **keywords):
        self.rule = rule
        self.weights = parameters(rule, device, dtype, rows)
        self.optimizer = getattr(library, rule)(self.weights, **RULES[rule] | keywords)

    def evaluate(self):
        self.optimizer.zero_grad()
        loss = sum((each.float().sin() + each**2 / 4).sum() for each in self.weights[:-1])
        loss.backward()
        for each in self.weights[:-1] if self.rule == "SparseAdam" else ():
            each.grad = each.grad.to_sparse(1)
        return loss

    def train(self, steps=1):
        for _ in range(steps):
            self.optimizer.step(self.evaluate)
        return self

    def take_weights(self, other):
        with torch.no_grad():
            for mine, theirs in zip(self.weights, other.weights, strict=True):
                mine.copy_(theirs)
        return self

    def resume(self, other):
        self.take_weights(other).optimizer.load_state_dict(
            through_file(other.optimizer.state_dict())
        )
        return self


def stand_in(optimizer):
    """As Lightning's and Fabric's wrappers are made."""

    class Wrapper:
        def __getattr__(self, name):
            return getattr(optimizer, name)

    wrapper = Wrapper()
    wrapper.__class__ = type("Wrapped", (Wrapper, type(optimizer)), {})
    return wrapper


def move_weights(run):
    for each in run.weights:
        each.data = each.data.clone()
    return run


def through_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def assert_close(run, other):
    """PyTorch's Muon multiplies in bf16."""
    tolerance = 2e-4 if run.rule in ("Muon", "LBFGS") else 5e-6
    torch.testing.assert_close(run.weights, other.weights, rtol=tolerance, atol=tolerance)


def assert_same(one, other):
    """A state dict's tensors may be on the host."""
    torch.testing.assert_close(one, other, rtol=0, atol=0, check_device=False)


def assert_same_runs(run, other):
    assert_same(run.weights, other.weights)
    assert_same(run.optimizer.state_dict()["state"], other.optimizer.state_dict()["state"])
