"""What is particular to the classes Shampoo and SOAP. tests/shampoo checks their arithmetic."""

import instep.torch
import pytest
import torch
from instep.errors import ArgumentError
from state_cases import Run, assert_same_runs, move_weights

LONGEST_SIDE = {"Shampoo": "max_preconditioner_dim", "SOAP": "max_precond_dim"}


@pytest.mark.parametrize("name", LONGEST_SIDE)
def test_factors_go_by_the_shape_and_not_by_the_memory(device, name):
    filters = torch.zeros(2, 3, 2, 2, device=device).contiguous(memory_format=torch.channels_last)
    filters.requires_grad_().grad = torch.arange(24.0, device=device).view(2, 3, 2, 2)
    optimizer = getattr(instep.torch, name)([filters], betas=(0.9, 0.75))
    optimizer.step()
    matrix, entry = filters.grad.flatten(1), optimizer.state[filters]
    torch.testing.assert_close(entry["left_factor"], matrix @ matrix.T / 4)
    torch.testing.assert_close(entry["right_factor"], matrix.T @ matrix / 4)


def test_shampoo_is_adamw_until_it_starts(device):
    ours = Run("Shampoo", device, start_preconditioning_step=4, weight_decay=0.01).train(3)
    adamw = Run("AdamW", device, torch.optim).train(3)
    torch.testing.assert_close(ours.weights, adamw.weights, rtol=0, atol=1e-6)
    assert (ours.train().weights[0] - adamw.train().weights[0]).abs().max() > 1e-4


@pytest.mark.parametrize("name", LONGEST_SIDE)
def test_a_state_dict_brings_its_own_sides(device, name):
    narrow = Run(name, device, **{LONGEST_SIDE[name]: 5}).train()
    assert_same_runs(Run(name, device).train().resume(narrow).train(), narrow.train())


@pytest.mark.parametrize("name", LONGEST_SIDE)
def test_a_change_of_sides_is_refused_and_can_be_undone(device, name):
    run = Run(name, device).train()
    group = run.optimizer.param_groups[0]
    group[LONGEST_SIDE[name]] = 5
    with pytest.raises(ArgumentError, match=f"right_factor.*{LONGEST_SIDE[name]}"):
        run.train()
    group[LONGEST_SIDE[name]] = 100
    assert_same_runs(run.train(), Run(name, device).train(2))


def test_a_checkpoint_leaves_the_sides_as_they_are(device, tmp_path):
    Run("SOAP", device).train().optimizer.save(tmp_path)
    narrow = Run("SOAP", device, max_precond_dim=5)
    narrow.optimizer.load(tmp_path, allows_changes=True)
    assert narrow.optimizer.param_groups[0]["max_precond_dim"] == 5
    move_weights(narrow.train()).train()
    assert "right_factor" not in narrow.optimizer.state[narrow.weights[0]]
