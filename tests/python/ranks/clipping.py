"""What scripts do with p.grad."""

import math
import warnings

import instep
import torch
from scenarios import rank
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from .twins import STAGES, Twins, at_every_stage, close, refused, scenario


@scenario(stage=STAGES, foreach=[None, False])
def clipping_is_right(device, stage, foreach):
    twins = Twins(device, stage)
    for order in 2, 1, 3.5, math.inf, -math.inf, 0:
        twins.backward(lambda model, batch, of: model(batch, side=of == 1))
        parts = [[*it.side.parameters(), it.first.weight] for it, _ in twins.pairs()]
        close(*[clip_grad_norm_(part, 0.01, order, foreach=foreach) for part in parts])
        for model, _ in twins.pairs():
            clip_grad_value_(model.last.parameters(), 0.02, foreach=foreach)
        close(*[clip_grad_norm_(it.parameters(), 0.05, foreach=foreach) for it, _ in twins.pairs()])
        twins.step()


@scenario(stage=[0, 2])
def a_nan_on_one_rank_is_in_every_norm(device, stage):
    twins = Twins(device, stage)
    twins.backward(lambda model, batch, of: model.last.bias.sum() * (math.nan if of == 2 else 1))
    for order in 2, math.inf:
        assert twins.model.last.bias.grad.norm(order).isnan(), order
        assert twins.model.last.weight.grad.norm(order) == 0, order


@at_every_stage()
def scaling_and_norms_are_right(device, stage):
    twins = Twins(device, stage)
    twins.backward()
    norms = [], []
    for (model, _), found in zip(twins.pairs(), norms, strict=True):
        for parameter in model.parameters():
            found.append(parameter.grad.norm())
            parameter.grad /= 4
            parameter.grad.data *= torch.tensor(3.0, device=device)
            parameter.grad.data.clamp_(max=0.01)
            found += [parameter.grad.detach().norm(1), torch.norm(parameter.grad.data, p=2)]
    close(*norms)
    twins.step()


@scenario(stage=[0, 1])
def more_passes_may_follow_a_norm(device, stage):
    twins = Twins(device, stage)
    for _ in range(3):
        twins.backward()
        close(*[model.first.weight.grad.norm() for model, _ in twins.pairs()])
    twins.step()


@at_every_stage(way=["plain", "clips", "max_grad_norm"])
def an_overflow_on_one_rank_is_skipped_on_all(device, stage, way):
    twins = Twins(device, stage, max_grad_norm=0.1 if way == "max_grad_norm" else None)
    scalers = [torch.amp.GradScaler(device, growth_interval=2) for _ in range(2)]
    for step in range(5):

        def loss(model, batch, of, step=step):
            spike = model.last.bias[0] * (math.inf if (step, of) == (1, 1) else 0)
            return scalers[model is twins.twin].scale(model(batch) + spike)

        twins.backward(loss)
        for (model, optimizer), scaler in zip(twins.pairs(), scalers, strict=True):
            if way == "clips" or (way == "max_grad_norm" and model is twins.twin):
                scaler.unscale_(optimizer)
                clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()
            model.zero_grad()
        twins.check()
        assert scalers[0].get_scale() == scalers[1].get_scale(), step
    assert twins.optimizer.statistics().steps == 4


@scenario(stage=[1, 2])
def the_step_unscales_fp16_gradients(device, stage):
    twins = Twins(device, stage, dtype=torch.float16)
    scaler = torch.amp.GradScaler(device, init_scale=64)
    for spike in math.inf, 0:
        twins.optimizer.zero_grad()
        extra = twins.model.last.bias[0] * (spike if rank() == 1 else 0)
        scaler.scale(twins.model(twins.batch(rank())) + extra).backward()
        scaler.step(twins.optimizer)
        scaler.update()
    twins.twin(torch.cat([twins.batch(each) for each in range(3)])).backward()
    twins.reference.step()
    twins.check(atol=3e-4, rtol=0)
    assert scaler.get_scale() == 32


@scenario(stage=[1, 2])
def other_uses_are_refused(device, stage):
    twins = Twins(device, stage)
    twins.backward()
    weight = twins.model.last.weight
    for use in (
        lambda gradient: gradient.sum(),
        lambda gradient: gradient.clone(),
        lambda gradient: gradient.double(),
        lambda gradient: gradient.norm(dim=0),
        lambda gradient: gradient.add_(torch.ones_like(weight)),
        lambda gradient: gradient.mul_(torch.ones_like(weight)),
        lambda gradient: torch.zeros_like(weight).add_(gradient),
        lambda _: torch.optim.SGD([weight]).step(),
    ):
        with refused("max_grad_norm="):
            use(weight.grad)
    assert "instep" in repr(weight.grad)
    for model, _ in twins.pairs():
        clip_grad_norm_(model.parameters(), 0.1)
    with refused("after the gradients were clipped"):
        twins.model(twins.batch(0)).backward()
    twins.zero_grad()
    twins.backward()
    twins.step()


@at_every_stage()
def a_norm_on_rank_0_alone_is_an_error(device, stage):
    twins = Twins(device, stage)
    twins.backward()
    with refused(r"(?=.*a norm of gradients)(?=.*step\(\)).*max_grad_norm="):
        twins.model.last.weight.grad.norm() if rank() == 0 else twins.optimizer.step()
    twins.step()


@scenario
def a_clip_that_takes_in_a_local_gradient_is_an_error(device):
    twins = Twins(device, 1)
    stray = nn.Parameter(torch.ones(1, device=device))
    with refused("different numbers.*max_grad_norm="):
        for _ in range(2):  # On a GPU it is noticed a step later.
            (twins.model(twins.batch(rank())) + rank() * stray.sum()).backward()
            clip_grad_norm_([stray, *twins.model.parameters()], 0.1)
            twins.optimizer.step()


@scenario(stage=[1, 2])
def assigned_gradients_are_not_clipped_or_checked_alone(device, stage):
    twins = Twins(device, stage)
    for parameter in twins.model.parameters():
        parameter.grad = torch.ones_like(parameter)
    for clip in clip_grad_norm_, clip_grad_value_:
        with refused("assigned by hand.*max_grad_norm="):
            clip(twins.model.parameters(), 0.1)
    scaler = torch.amp.GradScaler(device)
    twins.model.last.bias.grad = scaler.scale(twins.model.last.bias.grad / rank())
    with refused("assigned by hand.*GradScaler"):
        scaler.step(twins.optimizer)
    twins.zero_grad()
    twins.backward()
    twins.step()


@scenario(stage=[1, 2])
def an_assigned_gradient_is_unscaled_with_the_others(device, stage):
    twins = Twins(device, stage)
    scaler = torch.amp.GradScaler(device, init_scale=4)
    twins.backward(lambda model, batch, _: scaler.scale(model(batch)))
    for (model, optimizer), value in zip(twins.pairs(), (rank(), 1), strict=True):
        model.last.bias.grad = torch.full_like(model.last.bias, value)
        scaler.unscale_(optimizer)
    twins.step()


@scenario
def another_change_of_assigned_gradients_is_warned_of(device):
    twins = Twins(device, 1)
    twins.model.last.bias.grad = torch.ones_like(twins.model.last.bias).clamp_(max=0.1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        twins.optimizer.step()
    assert any("max_grad_norm=" in str(each.message) for each in caught), caught


@scenario
def the_hosts_reduce_numbers(device):
    assert (instep.rank(), instep.ranks()) == (rank(), 3)
    assert instep.all_reduce(torch.tensor(float(rank()), device=device)) == 1
    assert instep.all_reduce([rank(), 2], " Sum") == [3, 6]
    with refused("it accepts 'mean'"):
        instep.all_reduce(1, "median")
    assert instep.torch.device().type == ("cuda" if torch.cuda.is_available() else "cpu")
