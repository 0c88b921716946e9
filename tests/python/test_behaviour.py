"""What a script does to its optimizer: groups, schedules, closures, hooks and mixed precision."""

import functools
import inspect

import numpy
import pytest
import torch
from torch.optim import lr_scheduler, swa_utils
from twins import as_in_torch, parameters_of


def two_groups(lab):
    first, second = lab.parameters(), lab.parameters()
    return [{"params": first, "weight_decay": 0.2}, {"params": second, "lr": 0.03}]


# ---- Groups


def add_a_group(lab, optimizer):
    optimizer.add_param_group({"params": lab.parameters(), "lr": 0.2, "name": "late"})


def add_an_empty_group(lab, optimizer):
    optimizer.add_param_group({"params": []})


def append_a_group_by_hand(lab, optimizer):
    optimizer.param_groups.append(optimizer.param_groups[0] | {"params": lab.parameters()})


def append_to_the_first_group(lab, optimizer):
    optimizer.param_groups[0]["params"] += lab.parameters([(4,)])


def insert_at_the_start(lab, optimizer):
    optimizer.param_groups[1]["params"][:0] = lab.parameters([(4,)])


def remove_a_parameter(lab, optimizer):
    del optimizer.param_groups[0]["params"][1]


def remove_a_group(lab, optimizer):
    del optimizer.param_groups[0]


def replace_a_parameter(lab, optimizer):
    optimizer.param_groups[0]["params"][:1] = lab.parameters([(5, 7)])


def move_to_another_group(lab, optimizer):
    optimizer.param_groups[1]["params"].append(optimizer.param_groups[0]["params"].pop())


def reverse_the_groups(lab, optimizer):
    optimizer.param_groups = [dict(group) for group in reversed(optimizer.param_groups)]


def edit_the_options(lab, optimizer):
    edits = {"lr": numpy.float32(0.25), "betas": [0.5, 0.6], "eps": 0.1, "maximize": 2}
    optimizer.param_groups[0].update(edits, weight_decay=0, amsgrad=None)


def keep_notes_in_the_groups(lab, optimizer):
    """As an optimizer that wraps another does."""
    optimizer.defaults["owner"] = "a wrapper"
    for group in optimizer.param_groups:
        group.update(owner="a wrapper", momentum=7)


@pytest.mark.parametrize(
    "edit",
    [
        add_a_group,
        add_an_empty_group,
        append_a_group_by_hand,
        append_to_the_first_group,
        insert_at_the_start,
        remove_a_parameter,
        remove_a_group,
        replace_a_parameter,
        move_to_another_group,
        reverse_the_groups,
        edit_the_options,
        keep_notes_in_the_groups,
    ],
)
@as_in_torch
def test_groups_change_between_steps(lab, edit):
    optimizer = lab.optim.AdamW(two_groups(lab), lr=0.1)
    original = parameters_of(optimizer)
    lab.steps(optimizer)
    edit(lab, optimizer)
    lab.steps(optimizer)
    lab.see(*original)


@as_in_torch
def test_named_parameters_may_share_their_names(lab):
    groups = [{"params": lab.model().named_parameters()} for _ in range(3)]
    groups.append({"params": [("", *lab.parameters([(2,)]))]})
    optimizer = lab.optim.Adam(groups, lr=0.1)
    lab.steps(optimizer)
    lab.see([group["param_names"] for group in optimizer.param_groups])


@pytest.mark.parametrize("options", [{"dampening": 0.5}, {"momentum": 0.5, "nesterov": True}])
@as_in_torch
def test_momentum_is_switched_on_and_off(lab, options):
    optimizer = lab.optim.SGD(lab.parameters(), lr=0.1, **options)
    for momentum in 0, 0.9, 0, 0.5:
        optimizer.param_groups[0]["momentum"] = momentum
        lab.steps(optimizer, 2)


@as_in_torch
def test_a_group_without_momentum_beside_nesterov(lab):
    groups = [{"params": lab.parameters(), "momentum": 0}, {"params": lab.parameters()}]
    lab.steps(lab.optim.SGD(groups, lr=0.1, momentum=0.9, nesterov=True))


@as_in_torch
def test_options_that_are_tensors_change_in_place(lab):
    lr, betas = torch.tensor(0.1), (torch.tensor(0.5), torch.tensor([0.75]))
    optimizer = lab.optim.Adam(lab.parameters(), lr=lr, betas=betas, foreach=False)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(3):
        lab.steps(optimizer, 1)
        scheduler.step()
        betas[0].mul_(0.5)
        lab.see(optimizer.param_groups[0]["lr"] is lr, lr)


# ---- Schedules


def warm_up_and_decay(optimizer):
    return [lr_scheduler.LinearLR(optimizer, total_iters=3), lr_scheduler.StepLR(optimizer, 2)]


SCHEDULERS = {
    "ChainedScheduler": lambda make, it: make(warm_up_and_decay(it)),
    "ConstantLR": lambda make, it: make(it, total_iters=3),
    "CosineAnnealingLR": lambda make, it: make(it, 4),
    "CosineAnnealingWarmRestarts": lambda make, it: make(it, 2, 2),
    "CyclicLR": lambda make, it: make(it, 0.01, 0.1, step_size_up=2),
    "ExponentialLR": lambda make, it: make(it, 0.7),
    "LambdaLR": lambda make, it: make(it, lambda step: step / 5),
    "LinearLR": lambda make, it: make(it, 1, 0),
    "MultiStepLR": lambda make, it: make(it, [2, 5]),
    "MultiplicativeLR": lambda make, it: make(it, lambda step: 0.8),
    "OneCycleLR": lambda make, it: make(it, 0.1, total_steps=8),
    "PolynomialLR": lambda make, it: make(it, 5, 2),
    "ReduceLROnPlateau": lambda make, it: make(it, patience=1),
    "SequentialLR": lambda make, it: make(it, warm_up_and_decay(it), [3]),
    "StepLR": lambda make, it: make(it, 2),
    "SWALR": lambda make, it: make(it, 0.01, anneal_epochs=4),
}


def test_no_scheduler_is_left_out():
    assert {*lr_scheduler.__all__, "SWALR"} == {*SCHEDULERS, "LRScheduler"}


@pytest.mark.parametrize(("rule", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9})])
@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.filterwarnings("error")
@as_in_torch
def test_a_scheduler_drives_it_without_warnings(lab, name, rule, options):
    groups = [{"params": lab.parameters([(9,)]), "lr": lr} for lr in (0.1, 0.03)]
    optimizer = getattr(lab.optim, rule)(groups, **options)
    make = swa_utils.SWALR if name == "SWALR" else getattr(lr_scheduler, name)
    scheduler = SCHEDULERS[name](make, optimizer)
    for _ in range(7):
        lab.steps(optimizer, 1)
        scheduler.step(*[1.0] * (name == "ReduceLROnPlateau"))
        lab.see([group | {"params": None} for group in optimizer.param_groups])


# ---- Calling the step


@as_in_torch
def test_a_closure_runs_once_with_gradients_enabled(lab):
    model = lab.model()
    optimizer = lab.optim.Adam(model.parameters(), lr=0.1)

    def closure():
        optimizer.zero_grad()
        loss = lab.loss(model)
        loss.backward()
        lab.see(loss)
        return "anything"

    with torch.no_grad():
        lab.see(optimizer.step(closure), optimizer.step(closure=closure), optimizer.step())
    lab.see(*model.parameters(), torch.is_grad_enabled())
    lab.see(list(inspect.signature(optimizer.step).parameters))


@as_in_torch
def test_hooks_run_once_around_each_step(lab):
    parameters = lab.parameters()
    optimizer = lab.optim.AdamW(parameters, lr=0.1)

    def halve_the_rate(optimizer, arguments, keywords):
        optimizer.param_groups[0]["lr"] /= 2
        lab.see("before", parameters[0])

    with (
        optimizer.register_step_pre_hook(halve_the_rate),
        optimizer.register_step_post_hook(lambda *_: lab.see("after", parameters[0])),
    ):
        lab.steps(optimizer, 2)
    lab.steps(optimizer, 1)


@as_in_torch
def test_a_subclass_wraps_the_step(lab):
    class Clamping(lab.optim.AdamW):
        def __init__(self, params, limit, **options):
            super().__init__(params, **options)
            self.limit = limit

        @torch.no_grad()
        def step(self, closure=None):
            super().step(closure)
            for parameter in parameters_of(self):
                parameter.clamp_(-self.limit, self.limit)

    optimizer = Clamping(lab.parameters(), 0.5, lr=0.1)
    lab.steps(optimizer)
    lab.see(isinstance(optimizer, lab.optim.Adam), repr(optimizer))


@as_in_torch
def test_each_parameter_steps_within_the_backward_pass(lab):
    def step(optimizer, parameter):
        optimizer.step()
        optimizer.zero_grad()

    model = lab.model()
    for parameter in model.parameters():
        optimizer = lab.optim.Adam([parameter], lr=0.1)
        parameter.register_post_accumulate_grad_hook(functools.partial(step, optimizer))
    for _ in range(3):
        lab.loss(model).backward()
    lab.see(*model.parameters())


@as_in_torch
def test_two_optimizers_share_parameters(lab):
    parameters = lab.parameters()
    optimizers = lab.optim.Adam(parameters, lr=0.1), lab.optim.SGD(parameters[1:], 0.1, 0.9)
    for optimizer in optimizers * 2:
        lab.steps(optimizer, 2)


@pytest.mark.parametrize("mode", [torch.inference_mode, functools.partial(torch.device, "meta")])
@as_in_torch
def test_the_first_step_is_taken_in_an_odd_mode(lab, mode):
    parameters = [lab.random(4, 6)[:, ::2].requires_grad_(), *lab.parameters()]
    optimizer = lab.optim.SGD(parameters, lr=0.1)
    lab.backward(parameters)
    with mode():
        optimizer.step()
    lab.steps(optimizer)


@pytest.mark.slow
@as_in_torch
def test_a_compiled_training_step(lab):
    model, batch = lab.model(), lab.random(4, 6)
    optimizer = lab.optim.AdamW(model.parameters(), lr=0.1)

    def train():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    train = train if lab.is_torch else torch.compile(train, backend="eager")
    for _ in range(3):
        train()
        optimizer.param_groups[0]["lr"] /= 2
        lab.see(*model.parameters())


# ---- Mixed precision


@pytest.mark.parametrize("clips", [False, True])
@as_in_torch
def test_grad_scaler_with_autocast_skips_what_overflows(lab, clips):
    lab.tolerance = {"rtol": 2e-3, "atol": 2e-3}  # A last bit can change a rounding to fp16.
    model = lab.model()
    optimizer = lab.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scaler = torch.amp.GradScaler(lab.device, init_scale=2.0**19, growth_interval=3)
    scales = [scaler.get_scale()]
    for _ in range(10):
        optimizer.zero_grad()
        with torch.autocast(lab.device, torch.float16):
            loss = lab.loss(model)
        scaler.scale(loss).backward()
        if clips:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
        lab.see(*model.parameters(), model[0].weight.grad, scales[-1])
    assert {0.5, 1, 2} == set(numpy.divide(scales[1:], scales[:-1]))


@as_in_torch
def test_grad_scaler_with_fp16_parameters(lab):
    """PyTorch refuses these, so it has fp32 copies of them."""
    lab.tolerance = {"rtol": 2e-3, "atol": 1e-4}
    dtype = torch.float32 if lab.is_torch else torch.float16
    parameter = lab.random(50, dtype=torch.float16).to(dtype).requires_grad_()
    optimizer = lab.optim.SGD([parameter], lr=0.1, momentum=0.9)
    scaler = torch.amp.GradScaler(lab.device, init_scale=2.0**16, growth_interval=2)
    for _ in range(8):
        optimizer.zero_grad()
        scaler.scale((parameter.half().float() * lab.random(50)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        lab.see(parameter.half(), scaler.get_scale())


@as_in_torch
def test_grad_scaler_calls_no_step_after_an_overflow_beside_frozen_fp16(lab):
    """Accelerate's schedulers go by that, as in LoRA."""
    parameter = lab.random(3).requires_grad_()
    optimizer = lab.optim.SGD([parameter, lab.random(3, dtype=torch.float16)], lr=0.1)
    optimizer.register_step_pre_hook(lambda *_: lab.see("a step"))
    scaler = torch.amp.GradScaler(lab.device)
    for factor in float("inf"), 1:
        optimizer.zero_grad()
        scaler.scale(parameter.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        lab.see(parameter, parameter.grad)


@as_in_torch
def test_a_step_within_autocast(lab):
    optimizer = lab.optim.Adafactor(lab.parameters(), lr=0.1)
    with torch.autocast(lab.device, torch.bfloat16, enabled=not lab.is_torch):
        lab.steps(optimizer)
