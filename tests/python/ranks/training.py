"""Backward passes, accumulation and zero_grad."""

import contextlib
import hashlib
import os
import weakref

import instep.torch
import torch
from scenarios import rank, size
from torch import nn
from torch.utils.checkpoint import checkpoint

from .twins import (
    STAGES,
    Net,
    Twins,
    at_every_stage,
    close,
    make,
    recording_calls,
    refused,
    samples,
    scenario,
)

READY = "instep_optimizer_gradient_ready"


@scenario(stage=STAGES, rule=["SGD", "AdamW"])
def ranks_equal_one_process(device, stage, rule):
    # Adam blows up the rounding of a gradient near zero.
    dtype = torch.float64 if rule == "AdamW" else torch.float32
    twins = Twins(device, stage, rule=rule, dtype=dtype)
    twins.check(atol=0, rtol=0)
    for _ in range(3):
        twins.backward()
        twins.step()


@scenario(stage=[2])
def a_faster_rank_holds_more(device, stage):
    twins = Twins(device, stage, speed=1e6 if rank() == 1 else 1)
    for _ in range(2):
        twins.backward()
        for model, _ in twins.pairs():
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        twins.step()
    assert (twins.optimizer.footprint().state > 0) == (rank() == 1)
    twins.optimizer.consolidate_state_dict()
    if rank() == 0:
        on_host = twins.optimizer.state_dict()["state"]
        close(on_host, twins.reference.state_dict()["state"], check_device=False)
    with refused("rank 2 .* speed is 0"):
        Twins(device, stage, speed=2 - rank())


@scenario(stage=[1, 2])
def narrow_and_permuted_weights(device, stage):
    class Image(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(10, 40, 2).to(memory_format=torch.channels_last)

        def forward(self, batch):
            return self.conv(batch.view(4, 10, 2, 2)).square().mean()

    for dtype, error in (torch.float64, 1e-12), (torch.bfloat16, 4e-3):
        twins = Twins(device, stage, Image, dtype=dtype)
        for _ in range(2):
            twins.backward()
            for model, _ in twins.pairs():
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            twins.step(atol=error, rtol=0)


@at_every_stage()
def ranks_use_different_parameters(device, stage):
    twins = Twins(device, stage)
    for users in [0], [], [1, 2], []:
        twins.backward(lambda model, batch, of, users=users: model(batch, side=of in users))
        assert instep.all_reduce(rank(), "max") == size() - 1  # The script's own calls are safe.
        twins.step()


@at_every_stage()
def a_rank_has_no_backward_pass(device, stage):
    twins = Twins(device, stage)
    if rank() == 1:
        twins.model(twins.batch(1)).backward()
    (twins.twin(twins.batch(1)) / size()).backward()
    twins.step()


@at_every_stage(quiet=[True, False])
def gradients_accumulate(device, stage, quiet):
    twins = Twins(device, stage)
    for passes in 3, 3, 2, 4:
        for _ in range(passes - 1):
            with twins.optimizer.no_sync() if quiet else contextlib.nullcontext():
                twins.backward(lambda model, batch, of: model(batch, side=of == 1))
        twins.backward(lambda model, batch, _: model(batch, side=False))
        twins.step()


@scenario(stage=[0, 1], quiet=[True, False])
def only_the_last_pass_reports(device, stage, quiet):
    twins = Twins(device, stage)
    for step in range(2):
        with recording_calls(twins.optimizer) as calls:
            with twins.optimizer.no_sync() if quiet else contextlib.nullcontext():
                twins.backward()
            early = calls.count(READY)
            twins.backward()
            in_passes = calls.count(READY)
            twins.step()
        if quiet or step > 0:  # Otherwise the first step shows how many passes there are.
            assert (early, in_passes, calls.count(READY)) == (0, 6, 6), calls


@scenario
def stage_2_frees_each_gradient_during_the_pass(device):
    twins = Twins(device, 2)
    twins.backward()  # Until then it cannot know that no other optimizer shares its passes.
    twins.step()
    storages, alive = [], []
    twins.model.last.weight.register_hook(
        lambda gradient: storages.append(weakref.ref(gradient.untyped_storage()))
    )
    twins.model.first.weight.register_hook(lambda _: alive.append(storages[0]() is not None))
    twins.backward()
    assert alive == [False], alive
    twins.step()


@scenario
def groups_do_not_hold_back_the_buckets(device, tmp_path):
    layers = make(lambda: nn.Sequential(*[nn.Linear(40, 40) for _ in range(24)]), device)
    groups = [{"params": [each for each in layers.parameters() if each.dim() == d]} for d in (2, 1)]
    optimizer = instep.torch.SGD(groups, stage=2, bucket_bytes=8192)
    slots = sorted(optimizer._binding.slots.values(), key=lambda slot: slot.number)
    assert [id(slot.parameter) for slot in slots] == [id(each) for each in layers.parameters()]
    log, saved = tmp_path / f"{rank()}.log", os.dup(2)
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
        for _ in range(2):
            layers(samples(0, layers[0].weight)).sum().backward()
            optimizer.step()
        os.dup2(saved, 2)
    assert "extra memory" not in log.read_text(), log.read_text()


@at_every_stage(set_to_none=[True, False])
def zero_grad_is_followed(device, stage, set_to_none):
    twins = Twins(device, stage)
    for owner in 0, 1:  # The module, and the optimizer.
        twins.backward()
        for pair in twins.pairs():
            pair[owner].zero_grad(set_to_none)
        twins.backward(lambda model, batch, _: model(batch, side=False))
        twins.step(clears=False)
        for pair in twins.pairs():
            pair[owner].zero_grad(set_to_none)
        twins.step()  # With zeros it decays the weights, and with None it does not.


@at_every_stage(goes_on=[True, False])
def some_gradients_are_cleared(device, stage, goes_on):
    twins = Twins(device, stage)
    for _ in range(2):
        twins.backward()
        for model, _ in twins.pairs():
            model.side.weight.grad = None
            model.last.weight.grad.data.zero_()
        if goes_on:
            twins.backward(lambda model, batch, of: model(batch, side=of == 2))
        close(*[torch.nn.utils.clip_grad_norm_(it.parameters(), 0.1) for it, _ in twins.pairs()])
        for model, _ in twins.pairs():
            model.first.bias.grad = None
            model.last.bias.grad.zero_()
        twins.step()


@scenario(stage=[1, 2])
def the_step_consumes_the_gradients(device, stage):
    twins = Twins(device, stage)
    for _ in range(2):
        twins.backward()
        twins.step(clears=False)
        twins.reference.zero_grad()
    with refused("consumes"):
        twins.model.last.weight.grad.norm()
    twins.model.to(device).double().float()
    twins.backward()
    twins.step()


@at_every_stage(after_pass=[True, False])
def gradients_are_assigned_by_hand(device, stage, after_pass):
    twins = Twins(device, stage)
    for _ in range(2):
        if after_pass:
            twins.backward()
        twins.model.side.bias.grad = torch.full_like(twins.model.side.bias, rank())
        twins.twin.side.bias.grad = torch.full_like(twins.twin.side.bias, (size() - 1) / 2)
        twins.step()


@at_every_stage(reentrant=[True, False])
def checkpoints_share_a_layer(device, stage, reentrant):
    def loss(model, batch, of):
        hidden = model.first(batch)
        for _ in range(1 + of):  # So its hook fires more than once, on some ranks.
            hidden = checkpoint(model.side, hidden, use_reentrant=reentrant).tanh()
        return checkpoint(model.last, hidden, use_reentrant=reentrant).square().mean()

    twins = Twins(device, stage)
    for passes in 1, 2:
        for _ in range(passes):
            twins.backward(loss)
        twins.step()


@scenario
def an_inner_pass_does_not_end_the_outer_one(device):
    def loss(model, batch, _):
        hidden = checkpoint(model.first, batch.requires_grad_(), use_reentrant=True)
        return checkpoint(model.last, hidden, use_reentrant=True).square().mean()

    twins = Twins(device, 2)
    with recording_calls(twins.optimizer) as calls:
        twins.backward(loss)
    assert (calls.count(READY), calls.count("instep_optimizer_gradient_absent")) == (4, 2), calls
    twins.step()


@at_every_stage(count=[1, 4, 6])
def micro_batches_are_dealt(device, stage, count):
    twins = Twins(device, stage)
    like = twins.model.last.bias
    for step in range(2):
        dealt = []
        for index in twins.optimizer.micro_batches(count):
            dealt.append(index)
            twins.model(samples(10 * step + index, like)).backward()
        assert dealt == list(range(rank(), count, size())), dealt
        for index in range(count):
            (twins.twin(samples(10 * step + index, like)) / count).backward()
        close(*[torch.nn.utils.clip_grad_norm_(it.parameters(), 0.3) for it, _ in twins.pairs()])
        twins.step()


def reproducible_digest(device, stage, communicator):
    model = make(Net, device)
    optimizer = instep.torch.AdamW(
        model.parameters(),
        stage=stage,
        reproducible=True,
        max_grad_norm=0.2,
        communicator=communicator,
    )
    for step, count in enumerate([5, 1, 6]):
        for index in optimizer.micro_batches(count):
            model(samples(10 * step + index, model.last.bias), side=index != 2).backward()
        torch.nn.utils.clip_grad_value_(model.parameters(), 0.05)
        optimizer.step()
    weights = torch.nn.utils.parameters_to_vector(model.parameters())
    assert not weights.equal(torch.nn.utils.parameters_to_vector(make(Net, device).parameters()))
    return hashlib.sha256(weights.detach().cpu().numpy().tobytes()).hexdigest()


@scenario
def reproducible_mode_has_the_same_bits_on_1_2_and_3_ranks(device):
    from mpi4py import MPI

    part = MPI.COMM_WORLD.Split(rank() // 2)
    assert instep.all_reduce(1, "sum", communicator=part) == (1 if rank() == 2 else 2)
    digests = {reproducible_digest(device, s, among) for s in (0, 2) for among in (None, part)}
    assert len(set().union(*MPI.COMM_WORLD.allgather(digests))) == 1, digests


@scenario
def reproducible_mode_takes_a_plain_loop(device):
    twins = Twins(device, 1, reproducible=True)
    twins.backward()
    with refused("number of ranks.*max_grad_norm="):
        torch.nn.utils.clip_grad_norm_(twins.model.parameters(), 1)
    twins.step()
    twins.backward()
    with refused("micro_batches"):
        twins.backward()
