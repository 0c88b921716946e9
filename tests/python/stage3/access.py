"""Getting at the weights of a sharded model."""

import copy
import io

import instep.torch
import torch
from instep.errors import OrderError
from instep.torch import full_state_dict, gathered, shard
from scenarios import rank

from stage3.models import Stack, Tied, count_up
from stage3.pair import Pair, adamw, quick, raises, scenario, sgd, squares


@quick
@scenario
def a_released_parameter_has_all_but_its_values(device):
    model = Stack().to(device)
    parameters, text, kept = list(model.parameters()), str(model), model.first.weight.detach()
    before = kept.clone()
    assert shard(model, *sgd(instep.torch, model, stage=3)) is model, "it is another module"
    assert list(map(id, model.parameters())) == list(map(id, parameters)), "other parameters"
    assert str(model.to(device).float()) == text, str(model)
    weight = model.first.weight
    facts = weight.shape, weight.numel(), weight.dtype, weight.device, weight.requires_grad
    assert facts == ((7, 5), 35, torch.float32, kept.device, True), facts
    assert isinstance(weight, torch.nn.Parameter), type(weight)
    assert torch.zeros_like(weight).equal(torch.zeros_like(kept)), "zeros_like"
    assert kept.equal(before), "an old view has changed"
    uses = [
        lambda: weight + 1,
        lambda: weight[0],
        lambda: weight.data,
        lambda: weight.T,
        lambda: weight.data_ptr(),
        lambda: weight.tolist(),
        lambda: torch.cat([kept, weight]),
        lambda: torch.add(kept, kept, out=weight),
        lambda: torch.nn.init.zeros_(weight),
        lambda: setattr(weight, "data", kept),
        lambda: model.first(kept),
        lambda: model.load_state_dict({"first.weight": kept}, strict=False),
        lambda: copy.deepcopy(model),
        lambda: torch.save(weight, io.BytesIO()),
        model.double,
        model.state_dict,
    ]
    for use in uses if rank() == 0 else ():  # No other rank is waited for.
        with raises(RuntimeError, r'"first.weight" is sharded.*gathered\(model\)'):
            use()


@scenario
def rank_0s_edits_are_kept(device):
    pair = Pair(device, Stack)
    pair.train(steps=1)
    with gathered(pair.model.blocks[1].up):
        with raises(OrderError, "is sharded"):
            pair.model.blocks[0].up.weight.sum()
        pair.model.blocks[1].up.weight.data.fill_(0.25 + rank())
    pair.reference.blocks[1].up.weight.data.fill_(0.25)
    pair.train(steps=1)
    pair.reference.load_state_dict(Stack().state_dict())
    with gathered(pair.model), gathered(pair.model.blocks[0]):
        if rank() == 0:
            pair.model.load_state_dict(pair.reference.state_dict())
    pair.train(steps=1)


@scenario
def what_is_taken_while_gathered_lasts(device):
    pair = Pair(device, Tied)
    expected = copy.deepcopy(pair.reference)
    with gathered(pair.model):
        weights, twin = pair.model.state_dict(), copy.deepcopy(pair.model)
        pair.backward()
    pair.train(steps=2)
    torch.testing.assert_close(weights, expected.state_dict())
    x = pair.batches()[0]
    torch.testing.assert_close(twin(x), expected(x))
    whole = full_state_dict(pair.model)
    if rank() == 0:
        assert list(whole) == list(weights), list(whole)
        assert whole["head.weight"] is whole["embedding.weight"], "they are no longer tied"
        assert {each.device.type for each in whole.values()} == {"cpu"}, "not on the CPU"
    else:
        assert whole == {}, list(whole)


@scenario
def averaged_weights(device):
    pair = Pair(device, Stack, ema_decay=0.5)
    blend = torch.optim.swa_utils.get_ema_multi_avg_fn(0.5)
    average = torch.optim.swa_utils.AveragedModel(pair.reference, multi_avg_fn=blend)
    for _ in range(3):
        pair.train(steps=1)
        average.update_parameters(pair.reference)
    with pair.optimizer.averaged_weights(), gathered(pair.model):
        torch.testing.assert_close(pair.model.state_dict(), average.module.state_dict())
    pair.train(steps=1)


@scenario(start=["cpu", "meta"])
def a_model_from_elsewhere(device, start):
    def make():
        model = Tied()
        model.blocks[0].register_buffer("table", torch.ones(3))
        return model

    pair = Pair(device, make)
    with torch.device(start):
        pair.model = make()
    with torch.no_grad():
        pair.reference.apply(count_up)
        pair.model.apply(count_up if start == "cpu" else id)
    pair.ours = sgd(instep.torch, pair.model, stage=3)
    shard(pair.model, *pair.ours, device=device, init=count_up if start == "meta" else None)
    assert pair.model.blocks[0].table.device.type == device, "the buffer has not moved"
    pair.train(lambda *arguments: squares(*arguments) / 100)


def resume(device, folder, stage, **keywords):
    model = Stack().to(device)
    (optimizer,) = adamw(instep.torch, model, stage=stage, **keywords)
    if stage == 3:
        shard(model, optimizer)
    optimizer.load(folder)
    return model, optimizer


@scenario
def checkpoints_go_between_stages(device, tmp_path):
    pair = Pair(device, Stack, adamw)
    for stage in 1, 3:
        pair.backward()
        pair.step()
        pair.ours[0].save(tmp_path / str(stage))
        pair.model, pair.ours[0] = resume(device, tmp_path / str(stage), stage)
    pair.train(steps=1)


@scenario
def checkpoints_go_to_fewer_ranks(device, tmp_path):
    from mpi4py import MPI

    pair = Pair(device, Stack, adamw)
    pair.train(steps=1)
    folder = tmp_path / f"for group {rank() // 2}"
    for group in range(2):
        pair.optimizer.save(tmp_path / f"for group {group}")
    fewer = MPI.COMM_WORLD.Split(rank() // 2)
    pair.model, pair.ours[0] = resume(device, folder, 3, communicator=fewer)
    x = pair.batches()[0]
    for model in pair.model, pair.reference:
        squares(model, x, None).backward()
    pair.step()
    weights = full_state_dict(pair.model, everywhere=True)
    torch.testing.assert_close(weights, pair.reference.state_dict(), check_device=False)


@scenario(when=["before", "after"])
def torch_optims_state_comes_and_goes(device, when):
    pair = Pair(device, Stack, adamw)
    pair.train(steps=1)
    pair.optimizer.consolidate_state_dict(None)
    state = pair.theirs[0].state_dict()
    ours = pair.optimizer.state_dict()["state"]
    torch.testing.assert_close(ours, state["state"], check_device=False)
    pair.model = copy.deepcopy(pair.reference)
    pair.ours = adamw(instep.torch, pair.model, stage=3)
    calls = [lambda: pair.ours[0].load_state_dict(state), lambda: shard(pair.model, *pair.ours)]
    for call in calls if when == "before" else reversed(calls):
        call()
    pair.train(steps=1)
