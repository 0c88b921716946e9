"""The look that each step takes at all tensors, with the native helper and without it."""

import instep.torch
import pytest
import torch
from instep.torch import _survey


def test_the_native_helper_works_with_this_pytorch():
    assert _survey._native is not None


@pytest.mark.parametrize("is_native", [True, False])
def test_versions_count_changes_in_place(monkeypatch, is_native):
    if not is_native:
        monkeypatch.setattr(_survey, "_native", None)
    tensors = [torch.zeros(2), torch.zeros(2).add_(1).add_(1)]
    assert list(_survey.Survey(tensors).versions()) == [0, 2]


def test_forms_tell_tensors_apart(device):
    base = torch.zeros(6, 6, device=device)
    different = [base, base.t(), base[:3], base.view(36), base.view(torch.int32), base[::2]]
    found = _survey.Survey([*different, base.clone(), base[:0]]).weights()
    assert len(set(found.forms[:6]) - {0}) == 6
    assert list(found.forms[6:]) == [found.forms[0], 0]
    assert set(found.addresses[:6]) == {base.data_ptr()}


@pytest.mark.parametrize("is_native", [True, False])
def test_steps_follow_pytorch(device, monkeypatch, is_native):
    if not is_native:
        monkeypatch.setattr(_survey, "_native", None)
    results = []
    for make in (torch.optim.SGD, instep.torch.SGD):
        torch.manual_seed(0)
        # More than one of the helper's batches.
        weights = [torch.randn(3, 3, device=device).requires_grad_() for _ in range(40)]
        scalar = torch.ones((), device=device, requires_grad=True)
        optimizer = make([*weights, scalar], lr=0.5)
        for step in range(3):
            for each in weights:
                each.grad = torch.randn_like(each)
            weights[17].grad = None
            weights[18].grad = weights[18].grad.t()
            weights[39].grad = weights[39].grad.to_sparse()
            scalar.grad = torch.tensor(2j, device=device).conj().imag  # Negated lazily.
            weights[step].data = weights[step].data + 1
            optimizer.step()
        results.append([*weights, scalar])
    torch.testing.assert_close(*results)
