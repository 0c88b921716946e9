"""`optimizer.state`, beside torch.optim's."""

import gc
import weakref
from collections import defaultdict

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
)


def pair(rule, device, **keywords):
    return Run(rule, device, **keywords), Run(rule, device, torch.optim, **keywords)


def form(value):
    if torch.is_tensor(value):
        strides = [
            stride for size, stride in zip(value.shape, value.stride(), strict=True) if size > 1
        ]
        return value.shape, strides, value.dtype, value.device
    return [*map(form, value)] if isinstance(value, list) else type(value)


def assert_same_state(ours, theirs):
    for mine, other in zip(ours.weights, theirs.weights, strict=True):
        assert (mine in ours.optimizer.state) == (other in theirs.optimizer.state)
        entries = ours.optimizer.state.get(mine, {}), theirs.optimizer.state.get(other, {})
        assert entries[0].keys() == entries[1].keys()
        for key in entries[0].keys() - {"al"}:  # That is L-BFGS's scratch.
            assert form(entries[0][key]) == form(entries[1][key]), key
            torch.testing.assert_close(entries[0][key], entries[1][key], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("rule", IN_TORCH)
def test_it_is_what_torch_has(device, rule):
    ours, theirs = pair(rule, device)
    assert_same_state(ours, theirs)
    assert_same_state(ours.train(2), theirs.train(2))
    assert_close(ours.train(), theirs.train())


@pytest.mark.parametrize("keywords", [{"fused": True}, {"dtype": torch.float64}])
def test_types_follow_torch(device, keywords):
    ours, theirs = pair("AdamW", device, **keywords)
    assert_same_state(ours.train(), theirs.train())


def test_complex_state_is_complex(device):
    states = []
    for library in instep.torch, torch.optim:
        weight = torch.tensor([1 + 2j, 3 - 1j], device=device, requires_grad=True)
        optimizer = library.Adagrad([weight], initial_accumulator_value=2)
        optimizer.load_state_dict(optimizer.state_dict())
        weight.grad = weight.detach().clone()
        optimizer.step()
        states.append(optimizer.state[weight])
    torch.testing.assert_close(*states)


def scale_in_place(optimizer, first):
    for value in optimizer.state[first].values():
        if torch.is_tensor(value) and value.dim() > 0:
            value.mul_(0.5)


def assign_arrays(optimizer, first):
    entry = optimizer.state[first]
    entry |= {key: value * 0.5 for key, value in entry.items() if key.startswith(("exp", "mom"))}


def swap_arrays(optimizer, first):
    entry = optimizer.state[first]
    entry["exp_avg"].abs_()
    entry["exp_avg"], entry["exp_avg_sq"] = entry["exp_avg_sq"], entry["exp_avg"]


def assign_data(optimizer, first):
    array = optimizer.state[first]["exp_avg"]
    array.data = torch.ones_like(array)


def count_on(optimizer, first):
    optimizer.state[first]["step"].data += 10


def assign_entry(optimizer, first):
    optimizer.state[first] = {key: value * 2 for key, value in optimizer.state[first].items()}


def delete_entry(optimizer, first):
    del optimizer.state[first]


def empty_entry(optimizer, first):
    optimizer.state[first].clear()


def clear(optimizer, first):
    optimizer.state.clear()


def replace(optimizer, first):
    optimizer.state = defaultdict(dict)


def drop_buffer(optimizer, first):
    optimizer.state[first]["momentum_buffer"] = None


def forget_history(optimizer, first):
    for key in "old_dirs", "old_stps", "ro":
        del optimizer.state[first][key][:-1]


ANY_RULE = scale_in_place, delete_entry, empty_entry, clear, replace
EDITS = [
    *[(rule, edit) for rule in ("NAdam", "SGD", "Adafactor") for edit in ANY_RULE],
    *[
        ("AdamW", edit)
        for edit in (assign_arrays, swap_arrays, assign_data, count_on, assign_entry)
    ],
    *[("LBFGS", edit) for edit in (clear, forget_history)],
    ("SGD", drop_buffer),
    ("Adagrad", scale_in_place),
]


@pytest.mark.parametrize(("rule", "edit"), EDITS)
def test_an_edit_takes_effect(device, rule, edit):
    ours, theirs = pair(rule, device)
    for run in ours, theirs:
        edit(run.train(2).optimizer, run.weights[0])
    resumed = Run(rule, device).resume(ours)
    assert_close(ours.train(2), theirs.train(2))
    assert_close(resumed.train(2), theirs)
    assert not torch.allclose(ours.weights[0], Run(rule, device).train(4).weights[0], 0, 1e-6)


@pytest.mark.parametrize("keywords", [{"state_format": "bf16"}, {"offload": 1.0}])
def test_an_edit_of_a_copy_takes_effect(device, keywords):
    run = Run("SGD", device, dampening=1.0, **keywords).train()
    run.optimizer.state[run.weights[0]]["momentum_buffer"].fill_(10)
    before = run.weights[0].detach().clone()
    torch.testing.assert_close(run.train().weights[0], before - 0.9)


@pytest.mark.parametrize("rule", ["NAdam", "Adafactor", "Adagrad"])
def test_what_a_script_holds_follows_the_steps(device, rule):
    held = []
    for run in pair(rule, device):
        early = run.optimizer.state[run.weights[1]]
        tensors = list(run.train().optimizer.state[run.weights[0]].values())
        run.train(2)
        held.append([dict(early), sorted(tensors, key=lambda each: each.sum().item())])
    torch.testing.assert_close(*held)


def test_a_table_that_is_held_gains_entries_and_takes_edits(device):
    runs = pair("AdamW", device)
    for run in runs:
        table = run.optimizer.state
        assert len(run.train().weights) - 1 == len(table)
        run.train()
        table[run.weights[0]]["exp_avg"] = torch.ones_like(run.weights[0])
        del table
    assert_close(*(run.train() for run in runs))


def test_a_table_can_be_put_aside_and_back(device):
    runs = pair("AdamW", device)
    for run in runs:
        aside, run.optimizer.state = run.train(2).optimizer.state, defaultdict(dict)
        run.train().optimizer.state = aside
    assert_close(*(run.train() for run in runs))


def test_a_script_s_own_keys_stay(device):
    run = Run("AdamW", device).train()
    run.optimizer.state[run.weights[0]]["note"] = 7
    run.optimizer.state["epoch"] = 3
    state = run.train(2).optimizer.state_dict()["state"]
    assert (state[0]["note"], state["epoch"], state[0]["step"]) == (7, 3, 3)


def test_a_wrong_edit_is_refused_by_name_and_can_be_mended(device):
    run = Run("AdamW", device).train()
    entry = run.optimizer.state[run.weights[0]]
    right, entry["exp_avg"] = entry["exp_avg"], torch.zeros(3)
    with pytest.raises(ArgumentError, match=r'"parameter 0" has exp_avg in the shape \(3,\)'):
        run.train()
    entry["exp_avg"] = right
    assert_same_runs(run.train(), Run("AdamW", device).train(2))


def test_steps_read_nothing_back_once_the_script_has_let_go(device, monkeypatch):
    run = Run("AdamW", device).train()
    assert run.optimizer.state[run.weights[0]]["exp_avg"].any()
    saved = run.optimizer.state_dict()
    run.train()
    monkeypatch.delattr(instep._engine.Engine, "read_counters")
    monkeypatch.delattr(instep.torch._state.State, "_places")
    run.train()
    assert saved["state"][0]["step"] == 1


def test_a_view_outlives_its_optimizer_and_then_frees_it(device):
    run = Run("AdamW", device).train()
    array = run.optimizer.state[run.weights[0]]["exp_avg"]
    expected, engine = array.clone(), weakref.ref(run.optimizer._binding.engine)
    del run
    gc.collect()
    assert engine() is not None
    assert_same(array, expected)
    del array
    gc.collect()
    assert engine() is None


def test_it_can_be_read_in_inference_mode(device):
    run = Run("Adafactor", device).train()
    with torch.inference_mode():
        entry = run.optimizer.state[run.weights[0]]
    assert run.train() and entry["step"] == 2


# ---- Changes of the set-up


@pytest.mark.parametrize("rule", mostly_slow(RULES))
def test_state_follows_weights_that_move(device, rule):
    keywords = {} if rule == "LBFGS" else {"dtype": torch.bfloat16, "ema_decay": 0.5}
    moved, unbroken = (Run(rule, device, **keywords).train(3) for _ in range(2))
    move_weights(moved)
    if rule == "LBFGS":
        assert_close(moved.train(2), unbroken.train(2))
    else:
        assert_same_runs(moved.train(2), unbroken.train(2))
    assert moved.optimizer.statistics().steps == 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_weights_that_move_in_every_step_stop_moving_the_state(device, dtype):
    moved, unbroken = (Run("AdamW", device, dtype=dtype) for _ in range(2))
    engines = [move_weights(moved).train().optimizer._binding.engine for _ in range(7)]
    assert len(set(engines)) == 4
    assert_same_runs(moved, unbroken.train(7))


def test_the_constructor_starts_it_afresh(device):
    runs = pair("AdamW", device)
    for run in runs:
        run.train(2).optimizer.__init__(run.weights, lr=0.1)
    assert_close(*(run.train(2) for run in runs))


@pytest.mark.parametrize("edit_comes", ["before a new group", "after Lookahead is turned on"])
def test_lookahead_undoes_no_edit(device, edit_comes):
    run = Run("SGD", device, lookahead_steps=2 * (edit_comes == "before a new group")).train(2)
    run.optimizer.param_groups[0] |= {"lr": 0, "lookahead_steps": 2}
    start = Run("SGD", device)
    run.train(2).take_weights(start)
    if edit_comes == "before a new group":
        run.optimizer.add_param_group({"params": []})
    assert_same(run.train(2).weights, start.weights)


def test_lookahead_undoes_no_announced_edit_of_a_tensor_with_gaps(device):
    weight = torch.ones(6, device=device)[::2]
    weight.grad = torch.zeros_like(weight)
    optimizer = instep.torch.SGD([weight], lookahead_steps=2)
    optimizer.step()
    weight.data.fill_(5)
    optimizer.weights_changed()
    for _ in range(2):
        optimizer.step()
    assert weight.tolist() == [5, 5, 5]


def test_weights_that_move_under_their_average_come_back(device):
    moved, unbroken = (Run("AdamW", device, ema_decay=0.5).train(3) for _ in range(2))
    with moved.optimizer.averaged_weights():
        move_weights(moved)
    assert_same_runs(moved.train(), unbroken.train())


def test_the_old_state_is_freed_before_the_new_is_allocated(device, monkeypatch):
    run = Run("AdamW", device).train()
    entry = run.optimizer.state[run.weights[0]]
    engine = weakref.ref(run.optimizer._binding.engine)
    choose = run.optimizer._choose
    alive = []
    monkeypatch.setattr(
        run.optimizer, "_choose", lambda *given: alive.append(engine()) or choose(*given)
    )
    move_weights(run)
    run.train()
    assert alive == [None]
    assert entry["step"] == 2 and entry["exp_avg"].device == run.weights[0].device


def test_a_parameter_can_be_swapped_for_a_larger_one(device):
    runs = pair("AdamW", device)
    for run in runs:
        optimizer, old = run.train(2).optimizer, run.weights[0]
        entry = optimizer.state.pop(old)
        for key in "exp_avg", "exp_avg_sq":
            entry[key] = torch.cat([entry[key], torch.zeros_like(old)])
        run.weights[0] = optimizer.param_groups[0]["params"][0] = torch.nn.Parameter(
            old.repeat(2, 1)
        )
        optimizer.state[run.weights[0]] = entry
    assert_close(*(run.train(2) for run in runs))


def test_a_parameter_that_leaves_for_a_while_keeps_its_state(device):
    runs = pair("AdamW", device)
    for run in runs:
        listed = run.train(2).optimizer.param_groups[0]["params"]
        absent = listed.pop(0)
        run.train()
        absent.grad = None
        listed.insert(0, absent)
    assert_close(*(run.train(2) for run in runs))


def test_momentum_that_is_off_for_a_while_outlasts_a_move(device):
    runs = pair("SGD", device)
    for run in runs:
        run.train(2).optimizer.param_groups[0]["momentum"] = 0
        move_weights(run.train())
        run.train(2).optimizer.param_groups[0]["momentum"] = 0.9
    assert_close(*(run.train(2) for run in runs))


def test_a_refused_parameter_loses_no_state(device):
    run = Run("AdamW", device).train(2)
    run.optimizer.add_param_group({"params": [torch.ones(2, device=device, requires_grad=True)]})
    run.optimizer.param_groups[1]["params"].append(torch.ones(2, device="meta", requires_grad=True))
    with pytest.raises(instep.errors.UnsupportedError, match="meta"):
        run.train()
    run.optimizer.param_groups.pop()
    assert_same_runs(run.train(), Run("AdamW", device).train(3))


@pytest.mark.cuda_only
def test_state_follows_a_model_to_the_gpu():
    moved, unbroken = Run("AdamW", "cpu").train(2), Run("AdamW", "cuda").train(4)
    for each in moved.weights:
        each.grad, each.data = None, each.data.cuda()
    assert_close(moved.train(2), unbroken)
