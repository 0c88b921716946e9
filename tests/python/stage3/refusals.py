"""Mistakes get an error that says what to do, and training can go on."""

import instep.torch
import torch
from instep.errors import ArgumentError, MismatchError, OrderError, UnsupportedError
from instep.torch import gathered, shard
from scenarios import rank
from torch import nn

from stage3.models import Stack, in_turn
from stage3.pair import Pair, quick, raises, scenario, sgd


@quick
@scenario
def a_model_that_is_not_sharded(device):
    model = Stack().to(device)
    (optimizer,) = sgd(instep.torch, model, stage=3)
    model(model.batch().to(device)).sum().backward()
    with raises(OrderError, r"instep\.torch\.shard\(model, optimizer\)"):
        optimizer.step()


@quick
@scenario
def a_refused_model_stays_whole(device):
    model = Stack().to(device)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    (optimizer,) = sgd(instep.torch, model, stage=3)
    with raises(ArgumentError, '"first.weight" is not in the model'):
        shard(model.blocks, optimizer)
    with raises(ArgumentError, '"first.weight" is in two optimizers'):
        shard(model, optimizer, *sgd(instep.torch, model, stage=3))
    with raises(UnsupportedError, "DataParallel"):
        shard(nn.DataParallel(model), optimizer)
    optimizer.param_groups[0]["lr"] = -1
    with raises(ArgumentError, "lr"):
        shard(model, optimizer)
    torch.testing.assert_close(model.state_dict(), before)
    optimizer.param_groups[0]["lr"] = 1
    shard(model, optimizer)
    with raises(OrderError, "already sharded"):
        shard(model, optimizer)


@quick
@scenario
def ranks_that_run_different_units(device):
    pair = Pair(device, Stack)
    pair.train(steps=1)
    x = pair.batches()[rank()]
    with raises(MismatchError, 'rank 0 calls "blocks.0", and rank 1 calls "blocks.1"'):
        pair.model(x, lambda blocks, x: blocks[rank()](x))
    with raises(MismatchError, 'rank 0 has finished the forward pass, and rank 1 calls "blocks.1"'):
        pair.model(x, lambda blocks, x: in_turn(blocks[: rank() + 1], x))
    with raises(MismatchError, "without gradients"), torch.set_grad_enabled(rank() > 0):
        pair.model(x)
    with raises(MismatchError, "rank 0 gathers the model"):
        pair.model(x) if rank() else instep.torch.full_state_dict(pair.model)
    kind, words = (MismatchError, "rank 0 has raised") if rank() else (OSError, "full")
    with raises(kind, words), gathered(pair.model):
        if rank() == 0:
            raise OSError("the disk is full")
    pair.train()


@scenario
def changes_that_stage_3_cannot_follow(device):
    def make():
        model = Stack()
        model.last.bias.requires_grad_(False)
        return model

    pair = Pair(device, make)
    model, optimizer = pair.model, pair.optimizer
    x = pair.batches()[rank()]
    with raises(UnsupportedError, "add_param_group"):
        optimizer.add_param_group({"params": [("extra", torch.ones(2, requires_grad=True))]})
    model.last.bias.requires_grad_(True)
    with raises(UnsupportedError, '"last.bias" was frozen'):
        optimizer.step()
    model.last.bias.requires_grad_(False)
    with raises(OrderError, "cannot step"), gathered(model):
        optimizer.step()
    with raises(UnsupportedError, "cannot become torch.float64"), gathered(model):
        model.double()

    def edit(block, _inputs):
        block.up.bias.detach().zero_()

    hook = model.blocks[1].register_forward_pre_hook(edit)
    with raises(UnsupportedError, '"blocks.1.up.bias" was changed during a pass'):
        model(x)
    hook.remove()
    pair.train()


@scenario
def a_backward_pass_through_what_has_changed(device):
    pair = Pair(device, Stack)
    x = pair.batches()[rank()]
    loss = pair.model(x).sum()
    pair.train(steps=1)
    with raises(RuntimeError, 'modified by an inplace operation: "last.weight"'):
        loss.backward()
    loss = pair.model(x).sum()
    x += 1
    with raises(RuntimeError, r"modified by an inplace operation: a torch.float32 \(4, 5\)"):
        loss.backward()
    pair.optimizer.zero_grad()
    pair.train()
