"""Several optimizers, changes on the way, and passes that fail."""

import gc
import weakref

import instep.torch
import torch
from scenarios import rank, size
from torch import nn

from .twins import (
    Net,
    Twins,
    at_every_stage,
    close,
    make,
    plain_loss,
    refused,
    samples,
    scenario,
)


class Several:
    def __init__(self, *optimizers):
        self.optimizers = optimizers

    def step(self):
        for optimizer in self.optimizers:
            optimizer.step()

    def zero_grad(self):
        for optimizer in self.optimizers:
            optimizer.zero_grad()


@at_every_stage()
def two_optimizers_share_the_passes(device, stage):
    twins = Twins(device, stage)

    def split(module, model, **keywords):
        parts = [[each for each in model.parameters() if each.dim() == d] for d in (2, 1)]
        return Several(*[module.SGD(part, lr=0.1, **keywords) for part in parts])

    twins.optimizer = split(instep.torch, twins.model, stage=stage, bucket_bytes=1, overlap=False)
    twins.reference = split(torch.optim, twins.twin)
    for step in range(3):
        twins.backward(lambda model, batch, of, step=step: model(batch, side=of == step))
        close(*[nn.utils.clip_grad_norm_(it.parameters(), 0.1) for it, _ in twins.pairs()])
        twins.step()


@scenario(stage=[1, 2])
def a_gan_trains(device, stage):
    def train(module, ranks, **keywords):
        artist, critic = make(lambda: nn.Linear(40, 40), device), make(Net, device)
        makers, judges = [
            module.SGD(it.parameters(), lr=0.1, **keywords) for it in (artist, critic)
        ]
        for step in range(3):
            batch = torch.cat([samples(10 * step + each, artist.bias) for each in ranks])
            critic.zero_grad()
            critic(batch).backward()
            (-critic(artist(batch).detach())).backward()
            judges.step()
            makers.zero_grad()
            critic(artist(batch)).backward()
            makers.step()
        return artist.state_dict(), critic.state_dict()

    close(train(instep.torch, [rank()], stage=stage), train(torch.optim, range(size())))


@scenario(stage=[1, 2])
def a_discarded_optimizer_starves_no_other(device, stage):
    twins = Twins(device, stage)
    twins.model(twins.batch(0)).backward()
    kept = twins.optimizer if rank() == 1 else None  # As if the collector came later there.
    twins.optimizer = instep.torch.SGD(twins.model.parameters(), lr=0.3, stage=stage)
    twins.reference = torch.optim.SGD(twins.twin.parameters(), lr=0.3)
    twins.zero_grad()
    for _ in range(2):
        twins.backward()
        kept = None  # noqa: F841
        twins.step()


@scenario
def hooks_go_with_their_optimizer(device):
    twins = Twins(device, 2)
    twins.backward()
    nn.utils.clip_grad_norm_(twins.model.parameters(), 1)
    engine = weakref.ref(twins.optimizer._binding.engine)
    gc.disable()
    try:
        del twins.optimizer
        assert engine() is None, "its memory must not wait for the collector"
    finally:
        gc.enable()
    twins.model(twins.batch(0)).backward()
    assert all(type(each.grad) is torch.Tensor for each in twins.model.parameters())


@scenario(stage=[1, 2])
def optimizers_take_turns_with_the_same_parameters(device, stage):
    twins = Twins(device, stage)
    first = twins.optimizer, twins.reference
    second = (
        instep.torch.SGD(twins.model.parameters(), lr=0.3, stage=stage),
        torch.optim.SGD(twins.twin.parameters(), lr=0.3),
    )
    for twins.optimizer, twins.reference in first, second, first, second:
        twins.zero_grad()
        twins.backward()
        twins.step(clears=False)
    with refused("has gone to another optimizer"):
        first[0].step()


@scenario(stage=[1, 2])
def parameters_thaw_and_groups_come(device, stage):
    def run(module, model, batches, **keywords):
        model.first.requires_grad_(False)
        optimizer = module.SGD([*model.first.parameters(), model.last.weight], lr=0.1, **keywords)
        for step in range(4):
            model.first.requires_grad_(step in (1, 3))
            model.last.weight.requires_grad_(step != 1)
            if step == 2:
                optimizer.add_param_group({"params": model.side.parameters(), "momentum": 0.5})
            model.zero_grad()
            model(
                torch.cat([samples(10 * step + it, model.last.bias) for it in batches])
            ).backward()
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.01)
            optimizer.step()
        return model.state_dict()

    ours = run(instep.torch, make(Net, device), [rank()], stage=stage)
    close(ours, run(torch.optim, make(Net, device), range(size())))


@scenario(stage=[1, 2])
def a_group_comes_between_the_pass_and_the_step(device, stage):
    twins = Twins(device, stage)
    twins.backward()
    group = {"params": [nn.Parameter(torch.ones(3, device=device))]}
    if stage < 2:
        twins.optimizer.add_param_group(group)
    else:
        with refused("holds gradients"):
            twins.optimizer.add_param_group(group)
    twins.step()


@at_every_stage()
def a_failed_pass_can_be_tried_again(device, stage):
    twins = Twins(device, stage)
    twins.backward()
    twins.step()
    layer = [twins.model.first, twins.model.side, twins.model.first][rank()]
    handle = layer.weight.register_hook(lambda _: 1 / 0)
    try:
        twins.model(twins.batch(0)).backward()
    except ZeroDivisionError:
        handle.remove()
        twins.model.zero_grad()
    twins.backward()
    twins.step()


@scenario(stage=[1, 2])
def graphs_of_gradients_are_left_alone(device, stage):
    def penalised(model, batch, _):
        loss = model(batch)
        (slope,) = torch.autograd.grad(loss, model.last.weight, create_graph=True)
        return loss + slope.square().sum()

    twins = Twins(device, stage)
    twins.backward(penalised)
    twins.backward(plain_loss, create_graph=True)
    twins.step()


@scenario(stage=[1, 2])
def sparse_gradients_of_sgd_are_averaged(device, stage):
    class Table(nn.Embedding):
        def __init__(self):
            super().__init__(300, 8, sparse=True)

        def forward(self, batch):
            return super().forward((batch.abs() * 50).long()).square().mean()

    twins = Twins(device, stage, Table)
    twins.twin.sparse = False
    twins.backward()
    twins.backward()
    twins.step()


@scenario(stage=[1, 2])
def a_closure_of_lbfgs_has_the_joined_batch(device, stage):
    def run(module, ranks, **keywords):
        model = make(Net, device, torch.float64)
        batch = torch.cat([samples(each, model.last.bias) for each in ranks])
        optimizer = module.LBFGS(model.parameters(), max_iter=3, **keywords)

        def closure():
            optimizer.zero_grad()
            loss = model(batch)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            return loss.detach()

        optimizer.step(closure)
        optimizer.step(closure)
        return model.state_dict()

    close(run(instep.torch, [rank()], stage=stage), run(torch.optim, range(size())))


@scenario(slow=True)
def a_compiled_model_trains(device):
    twins = Twins(device, 2)
    twins.backward()
    twins.step(clears=False)  # So the compiler meets a placeholder.
    twins.reference.zero_grad()
    twins.model.compile(backend="aot_eager")
    twins.backward()
    twins.step()

    @torch.compile(backend="aot_eager")
    def train(batch):
        twins.optimizer.zero_grad()
        twins.model(batch).backward()
        nn.utils.clip_grad_norm_(twins.model.parameters(), 0.1)
        twins.optimizer.step()

    train(twins.batch(rank()))
    twins.twin(torch.cat([twins.batch(each) for each in range(size())])).backward()
    nn.utils.clip_grad_norm_(twins.twin.parameters(), 0.1)
    twins.reference.step()
    twins.check()
