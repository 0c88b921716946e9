"""State dicts, to and from torch.optim; and copies of an optimizer."""

import copy
import pickle

import instep.torch
import pytest
import torch
from instep.errors import ArgumentError
from state_cases import (
    IN_TORCH,
    RULES,
    Run,
    assert_close,
    assert_same,
    assert_same_runs,
    mostly_slow,
    move_weights,
    stand_in,
    through_file,
)


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("rule", IN_TORCH)
def test_a_run_moves_either_way(device, rule, steps):
    theirs = Run(rule, device, torch.optim).train(steps)
    ours = Run(rule, device).train(steps and 1).resume(theirs).train(steps)
    back = Run(rule, device, torch.optim).resume(ours).train(2)
    assert_close(back, theirs.train(steps + 2))
    saved = [run.optimizer.state_dict() for run in (ours.train(2), theirs)]
    assert saved[0]["param_groups"] == saved[1]["param_groups"]
    keys = [{index: set(entry) for index, entry in each["state"].items()} for each in saved]
    assert keys[0] == keys[1]


FORMATS = {
    "fp32": {},
    "bf16": {"dtype": torch.bfloat16, "lookahead_steps": 2, "ema_decay": 0.5},
    "narrow": {"dtype": torch.float16, "master": "24-bit", "state_format": "bf16"},
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("rule", mostly_slow(rule for rule in RULES if rule != "LBFGS"))
def test_a_resumed_run_has_the_same_bits(device, rule, name):
    keywords = FORMATS[name] | ({"centered": False} if rule == "RMSprop" else {})
    if rule == "Ranger":
        keywords.pop("lookahead_steps", None)
    first = Run(rule, device, **keywords).train(3)
    assert_same_runs(Run(rule, device, **keywords).resume(first).train(2), first.train(2))


def test_nadam_loses_no_bits_to_its_fp32_product(device):
    for beta1 in 0.87, 0.9, 0.93, 0.95, 0.97:
        first, second = (Run("NAdam", device, lr=1, betas=(beta1, 0.999)) for _ in range(2))
        assert_same_runs(second.resume(first.train()).train(), first.train())


def in_bf16(device, library=instep.torch):
    return Run("AdamW", device, library, torch.bfloat16, lr=1e-4)


def test_the_model_may_be_loaded_after_the_optimizer(device):
    first, second = in_bf16(device).train(3), in_bf16(device).train(1)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    assert second.optimizer.state[second.weights[0]]["exp_avg"].dtype == torch.float32
    assert "master" not in second.optimizer.state[second.weights[0]]
    assert_same_runs(second.take_weights(first).train(), first.train())


def test_a_stale_master_changes_no_weight(device):
    theirs = in_bf16(device, torch.optim).resume(in_bf16(device).train(2))
    theirs.optimizer.param_groups[0]["lr"] = 0.5
    back = in_bf16(device).resume(theirs.train())
    back.optimizer.param_groups[0]["lr"] = 0
    assert_same(back.train().weights, theirs.weights)
    assert_same(back.optimizer.state_dict()["state"][0]["master"], theirs.weights[0].float().cpu())


@pytest.mark.parametrize("moves", [False, True])
def test_later_steps_change_no_state_dict(device, moves):
    theirs = Run("AdamW", device, torch.optim).train(2)
    ours = Run("AdamW", device).take_weights(theirs)
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    theirs.train()
    saved = ours.train().optimizer.state_dict()
    before = copy.deepcopy(ours.optimizer.state_dict()["state"])
    assert_close((move_weights(ours) if moves else ours).train(), theirs.train())
    assert_same(saved["state"], before)
    assert saved["state"][0]["exp_avg"].is_cpu


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_state_dict_is_no_copy_until_then(device, is_loaded):
    runs = Run("AdamW", device).train(2), Run("AdamW", device, torch.optim).train(2)
    for run in runs:
        entry = (run.resume(run) if is_loaded else run).optimizer.state_dict()["state"][0]
        entry["exp_avg"].copy_(run.weights[0].detach())
        entry["exp_avg_sq"] = entry["exp_avg_sq"] + run.weights[0].detach() ** 2
        entry["step"] += 10
    assert_close(*(run.train(2) for run in runs))


def test_an_entry_that_is_held_follows_the_steps_past_a_state_dict(device):
    run = Run("AdamW", device).train()
    entry = run.optimizer.state[run.weights[0]]
    run.optimizer.state_dict()
    assert run.train() and entry["step"] == 2


def test_state_that_is_sent_to_another_process_stays_behind_too():
    run = Run("AdamW", "cpu").train()
    run.optimizer.state[run.weights[0]]["exp_avg"].share_memory_()
    expected = Run("AdamW", "cpu", torch.optim).train(3).optimizer.state_dict()["state"]
    torch.testing.assert_close(run.train(2).optimizer.state_dict()["state"], expected)
    torch.testing.assert_close(run.optimizer.state[run.weights[0]], expected[0])


def test_a_stand_in_has_the_optimizer_s_state(device, tmp_path):
    first, second = Run("AdamW", device).train(2), Run("AdamW", device)
    assert stand_in(first.optimizer).state_dict()["state"][0]["step"] == 2
    stand_in(first.optimizer).save(tmp_path)
    stand_in(second.optimizer).load(tmp_path)
    assert_same_runs(second.train(), first.train())


def test_an_old_and_partial_dict_loads(device):
    saved = through_file(
        Run("Adam", "cpu", torch.optim, amsgrad=False).train(2).optimizer.state_dict()
    )
    del saved["state"][1]
    for entry in saved["state"].values():
        entry["step"] = int(entry["step"])
    for key in "maximize", "foreach", "capturable", "differentiable", "fused", "amsgrad":
        del saved["param_groups"][0][key]
    runs = Run("Adam", device, ema_decay=0.5), Run("Adam", device, torch.optim)
    for run in runs:
        run.train().optimizer.load_state_dict(copy.deepcopy(saved))
    assert runs[0].optimizer.param_groups[0]["ema_decay"] == 0.5
    assert_close(*(run.train(2) for run in runs))


def spoil(saved, how):
    group, entry = saved["param_groups"][0], saved["state"][2]
    {
        "number of parameter groups": lambda: saved["param_groups"].append(group),
        "group 0 has 5 parameters": lambda: group["params"].pop(),
        "lacks betas": lambda: group.pop("betas"),
        "lr": lambda: group.update(lr=-1),
        '"parameter 2" lacks exp_avg_sq': lambda: entry.pop("exp_avg_sq"),
        "exp_avg in the shape": lambda: entry.update(exp_avg=torch.zeros(24)),
        "-1.0 as step": lambda: entry.update(step=-1),
        "'state'": lambda: saved.pop("state"),
    }[how]()


@pytest.mark.parametrize(
    "how",
    [
        "number of parameter groups",
        "group 0 has 5 parameters",
        "lacks betas",
        "lr",
        '"parameter 2" lacks exp_avg_sq',
        "exp_avg in the shape",
        "-1.0 as step",
        "'state'",
    ],
)
def test_a_wrong_dict_is_refused_and_changes_nothing(how):
    saved = Run("AdamW", "cpu", lr=0.5).train(3).optimizer.state_dict()
    spoil(saved, how)
    run = Run("AdamW", "cpu").train()
    with pytest.raises(ArgumentError, match=how):
        run.optimizer.load_state_dict(saved)
    assert_same_runs(run.train(), Run("AdamW", "cpu").train(2))


def test_hooks_and_names_are_as_in_torch():
    outcomes = []
    for library in instep.torch, torch.optim:
        calls = []
        optimizer = library.SGD(torch.nn.Linear(2, 2).named_parameters(), lr=1)
        optimizer.register_state_dict_pre_hook(lambda _, calls=calls: calls.append("saving"))
        optimizer.register_state_dict_post_hook(lambda _, saved: {"inner": saved})
        optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved["inner"])
        optimizer.register_load_state_dict_post_hook(lambda _, calls=calls: calls.append("loaded"))
        saved = optimizer.state_dict()
        names = saved["inner"]["param_groups"][0].pop("param_names")
        optimizer.load_state_dict(saved)
        outcomes.append((calls, names, optimizer.state_dict()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.slow
def test_torch_s_distributed_checkpoint_helpers_take_it(device):
    from torch.distributed.checkpoint import state_dict as helpers

    runs = Run("AdamW", device).train(2), Run("AdamW", device)
    models = [torch.nn.ParameterList(run.weights[:-1]) for run in runs]
    for run in runs:
        run.optimizer.param_groups[0]["params"].pop()
    saved = helpers.get_optimizer_state_dict(models[0], runs[0].optimizer)
    helpers.set_optimizer_state_dict(models[1], runs[1].optimizer, saved)
    assert_same_runs(runs[1].take_weights(runs[0]).train(), runs[0].train())


def test_a_dict_goes_round_before_the_model_has_memory(device):
    model = torch.nn.Linear(2, 2, device="meta")
    optimizer = instep.torch.AdamW(model.parameters())
    optimizer.load_state_dict(optimizer.state_dict())
    assert not optimizer.state


def test_a_frozen_parameter_keeps_loaded_state(device):
    first, second = Run("AdamW", device).train(2), Run("AdamW", device)
    for run in first, second:
        run.weights[0].requires_grad_(False).grad = None
    second.train().resume(first)
    for run in first, second:
        run.train().weights[0].requires_grad_()
    assert_same_runs(second.train(), first.train())


def test_it_can_be_read_under_averaged_weights(device):
    run = Run("AdamWScheduleFree", device, dtype=torch.bfloat16).train(2)
    with run.optimizer.averaged_weights():
        assert run.optimizer.state_dict()["state"][0]["step"] == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_goes_on_by_itself(device, duplicate):
    run = Run("NAdam", device, dtype=torch.bfloat16, max_grad_norm=0.5).train(2)
    twin = duplicate(run)
    assert_same_runs(twin.train(2), run.train(2))
    assert twin.optimizer.statistics() == run.optimizer.statistics()
