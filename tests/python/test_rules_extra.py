"""The rules that torch.optim lacks, against their papers' formulas."""

import copy
import math
from collections import defaultdict
from types import SimpleNamespace

import instep.torch
import pytest
import torch
from twins import Lab

# Each takes the weights, the gradient, the state, the step's number and the options, and returns
# the new weights.


def moments(gradient, state, betas):
    state["mean"] = betas[0] * state["mean"] + (1 - betas[0]) * gradient
    state["square"] = betas[1] * state["square"] + (1 - betas[1]) * gradient**2
    return state["mean"], state["square"]


def lion(weights, gradient, state, step, given):
    direction = (given.betas[0] * state["mean"] + (1 - given.betas[0]) * gradient).sign()
    state["mean"] = given.betas[1] * state["mean"] + (1 - given.betas[1]) * gradient
    return weights - given.lr * (direction + given.weight_decay * weights)


def lamb(weights, gradient, state, step, given):
    mean, square = moments(gradient, state, given.betas)
    if given.bias_correction:
        mean, square = mean / (1 - given.betas[0] ** step), square / (1 - given.betas[1] ** step)
    update = mean / (square.sqrt() + given.eps) + given.weight_decay * weights
    trust = min(weights.norm() / update.norm(), given.max_trust_ratio or math.inf)
    return weights - given.lr * trust * update


def lars(weights, gradient, state, step, given):
    size = gradient.norm() + given.weight_decay * weights.norm() + given.eps
    rate = given.lr * given.trust_coefficient * weights.norm() / size
    change = rate * (gradient + given.weight_decay * weights)
    state["velocity"] = given.momentum * state["velocity"] + change
    return weights - state["velocity"]


def adabound(weights, gradient, state, step, given):
    mean, square = moments(gradient + given.weight_decay * weights, state, given.betas)
    if given.amsbound:
        square = state["peak"] = square.clamp(min=state["peak"])
    size = given.lr * math.sqrt(1 - given.betas[1] ** step) / (1 - given.betas[0] ** step)
    goal = given.final_lr * given.lr / state.setdefault("first_lr", given.lr)
    bounds = goal * (1 - 1 / (given.gamma * step + 1)), goal * (1 + 1 / (given.gamma * step))
    return weights - (size / (square.sqrt() + given.eps)).clamp(*bounds) * mean


def ademamix(weights, gradient, state, step, given):
    fast, square = moments(gradient, state, given.betas)
    alpha = given.alpha * min(1, step / (given.alpha_warmup or 1))
    done = min(1, step / (given.beta3_warmup or 1))
    first, last = math.log(given.betas[0]), math.log(given.betas[2])
    beta3 = math.exp(first * last / ((1 - done) * last + done * first))
    state["slow"] = beta3 * state["slow"] + (1 - beta3) * gradient
    blend = fast / (1 - given.betas[0] ** step) + alpha * state["slow"]
    root = (square / (1 - given.betas[1] ** step)).sqrt()
    return weights - given.lr * (blend / (root + given.eps) + given.weight_decay * weights)


def ranger(weights, gradient, state, step, given):
    slow = state.setdefault("slow", weights)
    mean, square = moments(gradient, state, given.betas)
    update = mean / (1 - given.betas[0] ** step)
    kept, longest = given.betas[1] ** step, 2 / (1 - given.betas[1]) - 1
    length = longest - 2 * step * kept / (1 - kept)
    if length > 5:
        share = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        update = update * math.sqrt(share * (1 - kept)) / (square.sqrt() + given.eps)
    weights = weights - given.lr * (update + given.weight_decay * weights)
    if step % given.k == 0:
        weights = state["slow"] = slow.lerp(weights, given.alpha)
    return weights


def schedule_free(weights, gradient, state, step, given):
    rate = given.lr * min(1, step / (given.warmup_steps or 1))
    _, square = moments(gradient, state, given.betas)
    update = gradient / ((square / (1 - given.betas[1] ** step)).sqrt() + given.eps)
    state["z"] = state.get("z", weights) - rate * (update + given.weight_decay * weights)
    state["highest"] = max(state["highest"], rate)
    importance = step**given.r * state["highest"] ** given.weight_lr_power
    state["total"] += importance
    state["x"] = state.get("x", weights).lerp(state["z"], importance / state["total"])
    return state["z"].lerp(state["x"], given.betas[0])


USUAL = {"betas": (0.6, 0.9), "eps": 0.01, "weight_decay": 0.1, "maximize": True}
RULES = {
    "Lion": (lion, {"betas": (0.6, 0.9), "weight_decay": 0.1, "maximize": True}),
    "LAMB": (lamb, USUAL | {"bias_correction": False, "max_trust_ratio": 0.5}),
    "LARS": (lars, {"momentum": 0.5, "weight_decay": 0.1, "trust_coefficient": 0.1, "eps": 0.1}),
    "AdaBound": (adabound, USUAL | {"final_lr": 0.02, "gamma": 0.5, "amsbound": True}),
    "AdEMAMix": (
        ademamix,
        USUAL | {"betas": (0.6, 0.9, 0.99), "alpha": 5, "beta3_warmup": 6, "alpha_warmup": 4},
    ),
    "Ranger": (ranger, USUAL | {"k": 4, "alpha": 0.8}),
    "AdamWScheduleFree": (schedule_free, USUAL | {"warmup_steps": 3, "r": 1, "weight_lr_power": 1}),
}


@pytest.mark.parametrize("has_options", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_the_rule_follows_its_formula(device, name, has_options):
    formula, options = RULES[name]
    lab = Lab(device)
    ours = torch.nn.Parameter(lab.random(7, 5, dtype=torch.float64).t())
    optimizer = getattr(instep.torch, name)([ours], **(options if has_options else {}))
    group = optimizer.param_groups[0]
    expected, state = ours.detach().clone(), defaultdict(float)
    for step in range(1, 14):
        ours.grad = lab.like(ours)
        optimizer.step()
        gradient = -ours.grad if group["maximize"] else ours.grad
        expected = formula(expected, gradient, state, step, SimpleNamespace(**group))
        torch.testing.assert_close(ours.detach(), expected, rtol=0, atol=1e-12)
        group["lr"] *= 1.5 if step < 6 else 0.8
    if name == "AdamWScheduleFree":
        optimizer.eval()
        torch.testing.assert_close(ours.detach(), state["x"], rtol=0, atol=1e-12)


def test_schedule_free_goes_on_from_the_same_bits_after_an_evaluation(device):
    def run(evaluates):
        lab = Lab(device)
        optimizer = instep.torch.AdamWScheduleFree(lab.parameters(), lr=0.1)
        for _ in range(3):
            for switch in ["train", "eval", "eval", "train", "train"] * evaluates:
                getattr(optimizer, switch)()
            lab.steps(optimizer, 2)
        return lab.seen

    torch.testing.assert_close(run(True), run(False), rtol=0, atol=0)


def test_schedule_free_takes_no_step_during_an_evaluation(device):
    lab = Lab(device)
    optimizer = instep.torch.AdamWScheduleFree(lab.parameters())
    optimizer.eval()
    with pytest.raises(instep.Error, match=r"train\(\)"):
        lab.steps(optimizer)
    optimizer.train()
    lab.steps(optimizer)
    assert optimizer.statistics().steps == 3


def schedule_free_model(device):
    model = Lab(device).model()
    return model, instep.torch.AdamWScheduleFree(model.parameters(), lr=0.1)


def go_on(device, optimizer):
    lab = Lab(device)
    optimizer.train()
    lab.steps(optimizer)
    return lab.seen


@pytest.mark.parametrize("loads_the_model_first", [False, True])
@pytest.mark.parametrize("saves_in", ["train", "eval"])
def test_schedule_free_resumes_from_state_dicts(device, saves_in, loads_the_model_first):
    model, optimizer = first = schedule_free_model(device)
    go_on(device, optimizer)
    getattr(optimizer, saves_in)()
    saved = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    expected = go_on(device, optimizer)
    optimizer.eval()
    for pair in schedule_free_model(device), first:
        loads = list(zip(pair, saved, strict=True))
        for target, state in loads if loads_the_model_first else reversed(loads):
            target.load_state_dict(state)
        torch.testing.assert_close(go_on(device, pair[1]), expected)


def test_schedule_free_saves_and_loads_during_an_evaluation(device, tmp_path):
    model, optimizer = schedule_free_model(device)
    go_on(device, optimizer)
    optimizer.eval()
    evaluated = copy.deepcopy(model.state_dict())
    optimizer.save(tmp_path)
    torch.testing.assert_close(model.state_dict(), evaluated, rtol=0, atol=0)
    expected = go_on(device, optimizer)
    optimizer.eval()
    optimizer.load(tmp_path)
    torch.testing.assert_close(go_on(device, optimizer), expected, rtol=0, atol=0)


def test_schedule_free_keeps_weights_that_are_loaded_during_an_evaluation(device):
    model, optimizer = schedule_free_model(device)
    start = copy.deepcopy(model.state_dict())
    go_on(device, optimizer)
    optimizer.eval()
    model.load_state_dict(start)
    optimizer.train()
    torch.testing.assert_close(model.state_dict(), start, rtol=0, atol=0)
