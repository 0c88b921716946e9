"""The keywords that torch.optim lacks, against the same done by hand; and what is refused."""

import instep.torch
import pytest
import torch
from instep.errors import NotFiniteError
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from twins import Lab, as_in_torch


def sgd(lab, parameters, **keywords):
    """Unlike Adam, it shows a gradient's scale. PyTorch's goes without the keywords."""
    return lab.optim.SGD(parameters, lr=0.1, momentum=0.9, **({} if lab.is_torch else keywords))


@as_in_torch
def test_max_grad_norm_is_clip_grad_norm(lab):
    parameters = lab.parameters()
    optimizer = sgd(lab, [{"params": parameters[:2]}, {"params": parameters[2:]}], max_grad_norm=2)
    for limit in 2, 1000, 0.5:
        optimizer.zero_grad()
        lab.backward(parameters[1:])
        if lab.is_torch:
            norm = clip_grad_norm_(parameters, limit).cpu()
            optimizer.step()
        else:
            if limit != 2:
                optimizer.max_grad_norm = limit
            optimizer.step()
            norm = torch.tensor(optimizer.statistics().gradient_norm)
        lab.see(norm, *parameters)


@as_in_torch
def test_max_grad_value_is_clip_grad_value(lab):
    parameters = lab.parameters()
    optimizer = sgd(lab, parameters, max_grad_value=0.3)
    lab.backward(parameters)
    if lab.is_torch:
        clip_grad_value_(parameters, 0.3)
    optimizer.step()
    lab.see(*parameters)


@as_in_torch
def test_skip_nonfinite_leaves_the_step_out(lab):
    parameters = lab.parameters()
    optimizer = sgd(lab, parameters, skip_nonfinite=True)
    lab.steps(optimizer, 2)
    parameters[1].grad[7] = float("nan")
    if not lab.is_torch:
        optimizer.step()
        statistics = optimizer.statistics()
        assert (statistics.steps, statistics.skipped_steps) == (2, 1)
    lab.steps(optimizer, 2)


def test_endless_skips_become_an_error(device):
    parameter = torch.ones(2, device=device)
    parameter.grad = parameter / 0
    optimizer = instep.torch.SGD([parameter], skip_nonfinite=True, max_skips=3)
    with pytest.raises(NotFiniteError):
        for _ in range(10):
            optimizer.step()
    assert parameter.tolist() == [1, 1]


@as_in_torch
def test_ema_decay_is_averaged_model(lab):
    model = lab.model()
    optimizer = sgd(lab, model.parameters(), ema_decay=0.8)
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.8))
    for _ in range(4):
        lab.steps(optimizer, 1)
        averaged.update_parameters(model)
        if lab.is_torch:
            lab.see(*averaged.parameters())
        else:
            with pytest.raises(KeyError), optimizer.averaged_weights():
                lab.see(*model.parameters())
                raise KeyError


@as_in_torch
def test_lookahead(lab):
    parameters = lab.parameters()
    optimizer = sgd(lab, parameters, lookahead_steps=2, lookahead_alpha=0.25)
    slow = [each.detach().clone() for each in parameters]
    for _ in range(3):
        for _ in range(2):
            lab.backward(parameters)
            optimizer.step()
        if lab.is_torch:
            for fast, kept in zip(parameters, slow, strict=True):
                fast.detach().copy_(kept.lerp_(fast.detach(), 0.25))
        lab.see(*parameters)


@as_in_torch
def test_sam_takes_its_gradient_uphill(lab):
    point = lab.random(4, 6)[:, ::2].requires_grad_()
    optimizer = sgd(lab, [point], sam_rho=0.3)

    def closure(offset=0):
        optimizer.zero_grad()
        loss = (point + offset).cosh().sum()
        loss.backward()
        return loss

    for _ in range(3):
        if lab.is_torch:
            loss = closure()
            closure(0.3 * point.grad / point.grad.norm())
            optimizer.step()
        else:
            loss = optimizer.step(closure)
        lab.see(loss, point)


def test_sam_puts_the_weights_back_if_the_closure_fails(device):
    point = torch.ones(2, device=device, requires_grad=True)
    optimizer = instep.torch.SGD([point], lr=0.25, sam_rho=0.5)
    divisors = iter([1, 0, 1, 1])

    def closure():
        optimizer.zero_grad()
        (point.sum() * (1 / next(divisors))).backward()

    with pytest.raises(ZeroDivisionError):
        optimizer.step(closure)
    assert point.tolist() == [1, 1]
    optimizer.step(closure)
    assert point.tolist() == [0.75, 0.75]


@pytest.mark.parametrize(
    ("keywords", "bytes_each"),
    [
        ({}, 10),
        ({"master": "24-bit"}, 9),
        ({"master": "none", "state_format": "BF16"}, 4),
        ({"state_format": "8-bit"}, 4.125),
        ({"stage": 2, "reproducible": True}, 10),
    ],
    ids=str,
)
def test_smaller_formats_hold_less_and_go_the_same_way(device, keywords, bytes_each):
    parameter = torch.ones(8192, dtype=torch.bfloat16, device=device)
    gradient = Lab(device).like(parameter).abs() + 0.1
    optimizer = instep.torch.Adam([parameter], lr=1e-3, **keywords)
    for _ in range(50):
        parameter.grad = gradient.clone()
        optimizer.step()
    assert parameter.float().mean().item() == pytest.approx(0.95, abs=0.002)
    assert optimizer.footprint().state == bytes_each * 8192


def test_the_seed_decides_the_rounding(device):
    def run(seed):
        parameter = torch.ones(256, dtype=torch.bfloat16, device=device)
        parameter.grad = torch.ones_like(parameter)
        instep.torch.SGD([parameter], lr=2**-9, master="none", seed=seed).step()
        return parameter.tolist()

    assert run(1) == run(1) != run(2)


def test_offload_changes_no_bit(device):
    def run(offload):
        lab = Lab(device)
        optimizer = instep.torch.AdamW(lab.parameters([(5000,), (3, 4000)]), offload=offload)
        lab.steps(optimizer)
        assert (optimizer.footprint().offloaded_state > 0) == (offload > 0 and device == "cuda")
        return lab.seen

    torch.testing.assert_close(run(0.5), run(0), rtol=0, atol=0)


# ---- Refusals


@pytest.mark.parametrize(
    ("rule", "keywords", "error", "cause"),
    [
        ("Adam", {"differentiable": True}, NotImplementedError, "differentiable"),
        ("Adam", {"max_norm": 1}, TypeError, "'max_norm'.*max_grad_norm"),
        ("Adam", {"max_grad_norm": -1}, ValueError, "max_grad_norm"),
        ("Adam", {"stage": 4}, ValueError, "stage"),
        ("Adam", {"master": "fp32"}, ValueError, "master.*exact"),
        ("Adam", {"state_format": "4-bit"}, ValueError, "state_format.*8-bit"),
        ("Adam", {"offload": 2}, ValueError, "offload"),
        ("Adam", {"ema_decay": 2}, ValueError, "ema_decay"),
        ("Adam", {"lr": "1e-3"}, ValueError, "lr"),
        ("Adam", {"betas": 0.9}, ValueError, "betas"),
        ("Adafactor", {"eps": 1e-3}, ValueError, "eps"),
        ("AdEMAMix", {"betas": (0.9, 0.99)}, ValueError, "betas"),
        ("LBFGS", {"line_search_fn": "armijo"}, ValueError, "line_search_fn.*strong_wolfe"),
        ("SparseAdam", {"reproducible": True}, NotImplementedError, "reproducible"),
        ("LBFGS", {"history_size": 1001}, ValueError, "history_size"),
    ],
    ids=str,
)
def test_an_argument_is_refused_by_name(rule, keywords, error, cause):
    with pytest.raises(error, match=cause):
        getattr(instep.torch, rule)([torch.ones(2, 2)], **keywords)


def with_gradient(tensor, sparse=False):
    tensor.grad = tensor.detach().to_sparse() if sparse else tensor.detach().clone()
    return tensor


ODD_ONES = {
    "on meta": ("Adam", lambda good: with_gradient(good.to("meta"))),
    "sparse_coo": ("SGD", lambda good: with_gradient(good.to_sparse())),
    "float8": ("Adam", lambda good: with_gradient(good.to(torch.float8_e5m2))),
    "sparse gradient": ("Adam", lambda good: with_gradient(good + 1, sparse=True)),
    "dense gradients": ("SparseAdam", lambda good: with_gradient(good + 1)),
    "same memory": ("Adam", lambda good: with_gradient(good.detach())),
    "overlap": ("Adam", lambda good: with_gradient(good[1:])),
    "share memory": ("Adam", lambda good: with_gradient(good.new_ones(1).expand(3))),
    "not initialised": ("Adam", lambda good: torch.nn.UninitializedParameter()),
    "conjugated": ("Adam", lambda good: with_gradient(good.cfloat().conj())),
    "bf16": ("LBFGS", lambda good: with_gradient(good.bfloat16())),
    "complex": ("Adafactor", lambda good: with_gradient(good.cfloat())),
    "2D": ("Muon", lambda good: with_gradient(good.new_ones(3))),
}


@pytest.mark.parametrize("cause", ODD_ONES)
def test_a_parameter_is_refused_by_name_and_the_rest_go_on(device, cause):
    rule, make = ODD_ONES[cause]
    good = with_gradient(torch.ones(2, 2, device=device), sparse=rule == "SparseAdam")
    optimizer = getattr(instep.torch, rule)([("good", good)], lr=0.1)
    group = optimizer.param_groups[0]
    group["params"].append(make(good))
    group["param_names"].append("odd")
    with pytest.raises(instep.Error, match=cause) as refusal:
        optimizer.step(lambda: 1.0)
    assert '"odd"' in str(refusal.value)
    assert (good == 1).all()
    del group["params"][1], group["param_names"][1]
    optimizer.step(lambda: 1.0)
    assert (good < 1).all()


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_a_parameter_that_is_listed_twice_is_refused():
    parameter = with_gradient(torch.ones(2))
    with pytest.raises(instep.Error, match="twice"):
        instep.torch.SGD([parameter, parameter]).step()


@as_in_torch
def test_a_refused_value_or_group_costs_no_state(lab):
    optimizer = lab.optim.Adam(lab.parameters(), lr=0.1)
    lab.steps(optimizer)
    extra = lab.parameters()
    if not lab.is_torch:
        with pytest.raises(ValueError, match="lr"):
            optimizer.add_param_group({"params": extra, "lr": -1})
        optimizer.param_groups[0]["lr"] = -1
        with pytest.raises(ValueError, match="lr"):
            optimizer.step()
        optimizer.param_groups[0]["params"] += extra
        with pytest.raises(ValueError, match="lr"):
            optimizer.step()
        optimizer.param_groups[0]["lr"] = 0.1
    else:
        optimizer.param_groups[0]["params"] += extra
    lab.steps(optimizer)


@pytest.mark.parametrize(
    ("rule", "keywords", "cause"),
    [("SGD", {"sam_rho": 0.1}, "closure"), ("Adam", {}, "averaged_weights")],
)
def test_a_step_that_cannot_be_taken_is_refused(device, rule, keywords, cause):
    parameter = with_gradient(torch.ones(2, device=device))
    optimizer = getattr(instep.torch, rule)([parameter], ema_decay=0.5, **keywords)
    with pytest.raises(instep.Error, match=cause), optimizer.averaged_weights():
        optimizer.step()
    assert (parameter == 1).all()


def test_adagrad_does_not_share_its_state_between_processes():
    with pytest.raises(NotImplementedError, match="share_memory"):
        instep.torch.Adagrad([torch.ones(2)]).share_memory()


@pytest.mark.cuda_only
def test_parameters_on_two_devices_are_refused():
    parameters = [with_gradient(torch.ones(2, device=each)) for each in ("cuda", "cpu")]
    with pytest.raises(instep.Error, match="one optimizer for each device"):
        instep.torch.SGD(parameters).step()


@pytest.mark.cuda_only
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_capture_in_a_cuda_graph_is_refused():
    parameter = with_gradient(torch.ones(2, device="cuda"))
    optimizer = instep.torch.Adam([parameter], lr=0.25, capturable=True)
    optimizer.step()
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(instep.Error, match="graph"):
        optimizer.step()
    optimizer.step()
    assert parameter.tolist() == pytest.approx([0.5, 0.5])
