"""Each of torch.optim's rules against PyTorch's own."""

import inspect
import itertools
import sys

import instep.torch
import pytest
import torch
from twins import MATRICES, SHAPES, Lab, as_in_torch, parameters_of

# For each argument, a value that is not its default. Every combination is tried.
DECAY = {"weight_decay": 0.1, "maximize": True}
MOMENTS = {"betas": (0.6, 0.8), "eps": 0.01}
OPTIONS = {
    "Adadelta": {"rho": 0.7, "eps": 0.01, **DECAY},
    "Adafactor": {"beta2_decay": -0.5, "eps": (0.5, 2.0), "d": 1.5, **DECAY},
    "Adagrad": {"lr_decay": 0.1, "eps": 0.01, **DECAY},
    "Adam": {"amsgrad": True, "decoupled_weight_decay": True, **MOMENTS, **DECAY},
    "AdamW": {"amsgrad": True, **MOMENTS, **DECAY},
    "Adamax": MOMENTS | DECAY,
    "ASGD": {"lambd": 0.1, "alpha": 0.5, "t0": 2, **DECAY},
    "Muon": {
        "weight_decay": 0.5,
        "momentum": 0.5,
        "nesterov": False,
        "ns_coefficients": (1.5, -0.5, 0),
        "ns_steps": 2,
        "adjust_lr_fn": "match_rms_adamw",
    },
    "NAdam": {"momentum_decay": 0.1, "decoupled_weight_decay": True, **MOMENTS, **DECAY},
    "RAdam": {"decoupled_weight_decay": True, **MOMENTS, **DECAY},
    "RMSprop": {"alpha": 0.8, "eps": 0.01, "momentum": 0.5, "centered": True, **DECAY},
    "Rprop": {"etas": (0.3, 1.6), "step_sizes": (0.02, 0.07), "maximize": True},
    "SGD": {"momentum": 0.8, "dampening": 0.3, "nesterov": True, **DECAY},
}
NAMES = [*OPTIONS, "LBFGS", "SparseAdam"]
ELEMENTWISE = [name for name in OPTIONS if name not in ("Adafactor", "Muon")]


def combinations(name, sizes):
    for size in sizes:
        for chosen in map(dict, itertools.combinations(OPTIONS[name].items(), size)):
            if not chosen.get("nesterov") or ("momentum" in chosen and "dampening" not in chosen):
                yield chosen


def train(lab, name, dtype, choices):
    """Each choice of options has a group. RAdam takes six steps to rectify."""
    shapes = {"Muon": MATRICES, "Adafactor": SHAPES}.get(name, [(37,)])
    groups = [{"params": lab.parameters(shapes, dtype), **choice} for choice in choices]
    optimizer = getattr(lab.optim, name)(groups, lr=0.05)
    for _ in range(8):
        optimizer.zero_grad()
        lab.backward(parameters_of(optimizer))
        optimizer.step()
    lab.see(*parameters_of(optimizer))


def tolerance(name, dtype):
    if name == "Muon":  # PyTorch iterates in bf16.
        return {"rtol": 0, "atol": 0.012}
    if dtype.to_real() == torch.float32:
        return {"rtol": 1e-4, "atol": 2e-5}
    # PyTorch keeps some of these rules' scalars in fp32.
    return {"rtol": 0, "atol": 1e-6 if name in ("ASGD", "NAdam") else 1e-11}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", OPTIONS)
@as_in_torch
def test_every_combination_of_options(lab, name, dtype):
    lab.tolerance = tolerance(name, dtype)
    count = len(OPTIONS[name])
    train(lab, name, dtype, combinations(name, [0, 1, count] if name == "Muon" else range(7)))


@pytest.mark.parametrize("name", OPTIONS)
@as_in_torch
def test_options_change_during_the_run(lab, name):
    """The first step's gradient is zero, and its rate too, as at the start of a warm-up."""
    lab.tolerance = tolerance(name, torch.float64)
    # With these PyTorch would miss a state, and instep refuses Nesterov with dampening.
    changes = [
        it for it in OPTIONS[name].items() if it[0] not in ("amsgrad", "centered", "nesterov")
    ]
    start = {"momentum": 0.2} if name == "RMSprop" else {}
    parameters = lab.parameters(MATRICES, torch.float64)
    optimizer = getattr(lab.optim, name)(parameters, **start)
    group = optimizer.param_groups[0]
    group["lr"] = 0.01 * (name == "Rprop")
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    lab.step(optimizer)
    for index, change in enumerate(changes):
        group.update([change], lr=0.05 / (index + 1))
        lab.steps(optimizer, 2)


@pytest.mark.parametrize("name", ELEMENTWISE)
@as_in_torch
def test_complex_parameters(lab, name):
    lab.tolerance = tolerance(name, torch.complex128)
    train(lab, name, torch.complex128, combinations(name, [0, 2]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", OPTIONS)
def test_16_bit_weights_are_those_of_an_fp32_run_rounded(device, name, dtype):
    """Most of these steps are too small to move a weight that has no master."""
    lab = Lab(device)
    ours = lab.parameters(MATRICES, dtype)
    theirs = [torch.nn.Parameter(each.detach().float()) for each in ours]
    lr = 1 if name == "Adadelta" else 0.002
    our_optimizer = getattr(instep.torch, name)(ours, lr=lr)
    their_optimizer = getattr(torch.optim, name)(theirs, lr=lr)
    for our, their in zip(ours, theirs, strict=True):
        our.grad = lab.like(our)
        their.grad = our.grad.float()
    for _ in range(12):
        our_optimizer.step()
        their_optimizer.step()
    limits = {"rtol": torch.finfo(dtype).eps / 2, "atol": 2e-3 if name == "Muon" else 1e-5}
    torch.testing.assert_close([each.float() for each in ours], theirs, **limits)


@as_in_torch
def test_the_initial_accumulator_of_adagrad(lab):
    """It is not among the combinations, as PyTorch ignores a group's own."""
    parameters = lab.parameters() + lab.parameters(dtype=torch.complex128)
    lab.steps(lab.optim.Adagrad(parameters, lr=0.1, initial_accumulator_value=0.5))


@as_in_torch
def test_the_average_of_asgd(lab):
    parameters = lab.parameters()
    optimizer = lab.optim.ASGD(parameters, lr=0.1, t0=2)
    lab.steps(optimizer, 7)
    if lab.is_torch:
        lab.see(*(optimizer.state[each]["ax"] for each in parameters))
    else:
        with optimizer.averaged_weights():
            lab.see(*parameters)


# ---- Arguments


@pytest.mark.parametrize("name", NAMES)
def test_the_signature_is_torchs(name):
    def outline(optim):
        arguments = inspect.signature(getattr(optim, name)).parameters.values()
        return [(it.name, it.kind, it.default) for it in arguments if it.kind != it.VAR_KEYWORD]

    ours, theirs = outline(instep.torch), outline(torch.optim)
    assert ours == theirs or (name == "LBFGS" and ours[:-1] == theirs)  # `maximize` is recent.


def test_no_optimizer_of_torch_is_missing():
    classes = {name for name in torch.optim.__all__ if inspect.isclass(getattr(torch.optim, name))}
    assert classes == {*NAMES, "Optimizer"} <= set(instep.torch.__all__)


@pytest.mark.parametrize("name", NAMES)
@as_in_torch
def test_defaults_groups_and_repr(lab, name):
    chosen = {key: value for key, value in OPTIONS.get(name, {}).items() if key != "dampening"}
    for options in {}, chosen:
        optimizer = getattr(lab.optim, name)(lab.parameters(MATRICES), **options)
        assert isinstance(optimizer, torch.optim.Optimizer)
        if name == "LBFGS":
            for values in optimizer.defaults, optimizer.param_groups[0]:
                values.pop("maximize", None)
        lab.see(optimizer.defaults, optimizer.param_groups[0] | {"params": None}, repr(optimizer))


ODD_VALUES = {
    "lr": [-1, float("nan"), torch.ones(2), 0],
    "betas": [
        (1.0, 0.9),
        (0.9, 1.0),
        (-0.1, 0.9),
        (0.0, 0.0),
        [0.5, 0.5],
    ],
    "eps": [-1, 0],
    "weight_decay": [-1],
    "momentum": [-1, 1, 2],
    "dampening": [0, 1],
    "nesterov": [True],
    "rho": [-0.1, 0, 1, 1.1],
    "alpha": [-1, 0, 1],
    "lr_decay": [-1],
    "initial_accumulator_value": [-1],
    "momentum_decay": [-1],
    "etas": [(0, 1.2), (1, 1.2), (0.5, 1)],
    "step_sizes": [(0, float("inf"))],
    "beta2_decay": [0, 0.1],
    "d": [0.9, 1],
    "adjust_lr_fn": ["original", "other"],
}


@pytest.mark.parametrize("name", NAMES)
def test_the_same_values_are_refused_at_once(name):
    def is_refused(optim, key, value, **group):
        try:
            getattr(optim, name)([{"params": [torch.ones(2, 2)], **group}], **{key: value})
        except ValueError:
            return True
        return False

    defaults = getattr(torch.optim, name)([torch.ones(2, 2)]).defaults
    odd = ODD_VALUES | {
        "Adafactor": {"eps": [(-1, 0.1), (None, -1), (0, 0)]},
        "ASGD": {"alpha": [0, 1], "lambd": [0]},  # Only a recent PyTorch refuses negative ones.
        "Muon": {"eps": [0]},  # PyTorch does not check it.
        "SGD": {"lr": [-1, torch.ones(2), 0]},  # Nor that this is a number.
    }.get(name, {})
    for key in odd.keys() & defaults.keys():
        for value in odd[key]:
            expected = is_refused(torch.optim, key, value)
            assert is_refused(instep.torch, key, value) == expected, (key, value)
            overridden = {key: defaults[key]}
            assert is_refused(instep.torch, key, value, **overridden) == expected, (key, value)


@pytest.mark.parametrize("name", NAMES)
def test_the_same_parameters_are_refused_at_once(name):
    def outcome(optim, parameters):
        try:
            getattr(optim, name)(parameters)
        except (TypeError, ValueError) as error:
            return isinstance(error, TypeError)
        return "taken"

    one, other = (torch.ones(2, 2, requires_grad=True) for _ in range(2))
    for parameters in [
        [],
        one,
        [1],
        [one * 2],
        [{"params": {one}}],
        [{"params": one}, {"params": one}],
        [{"params": one}, {"params": other}],
        [("one", one), other],
        [torch.ones(2)],
    ]:
        assert outcome(instep.torch, parameters) == outcome(torch.optim, parameters), parameters


@pytest.mark.parametrize("option", ["foreach", "fused", "capturable"])
@as_in_torch
def test_a_choice_of_implementation_changes_nothing(lab, option):
    chosen = {} if lab.is_torch else {option: True}
    lab.steps(lab.optim.AdamW(lab.parameters(), lr=0.1, **chosen))


# ---- L-BFGS


def fit(lab, parameters, optimizer, steps=3):
    targets = [lab.like(each) for each in parameters]
    losses = []

    def closure():
        optimizer.zero_grad()
        errors = [(each - target).abs() for each, target in zip(parameters, targets, strict=True)]
        losses.append(sum((error**4 + error**2).mean() for error in errors))
        losses[-1].backward()
        return losses[-1]

    for _ in range(steps):
        losses.clear()
        with torch.no_grad():
            assert optimizer.step(closure) is losses[0]
        lab.see(*losses, *parameters)


@pytest.mark.parametrize("line_search_fn", [None, "strong_wolfe"])
@pytest.mark.parametrize(
    "options",
    [{}, {"lr": 0.3, "history_size": 2}, {"max_eval": 2}, {"tolerance_grad": 0.1}],
    ids=str,
)
@as_in_torch
def test_lbfgs_evaluates_where_torch_does(lab, options, line_search_fn):
    lab.tolerance = {"rtol": 1e-8, "atol": 1e-8}
    parameters = lab.parameters(dtype=torch.float64)
    fit(
        lab,
        parameters,
        lab.optim.LBFGS(parameters, max_iter=4, line_search_fn=line_search_fn, **options),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=str)
@as_in_torch
def test_lbfgs_with_gaps_and_an_unused_parameter(lab, dtype):
    lab.tolerance = {"rtol": 1e-4, "atol": 1e-4}
    used, unused = lab.random(4, 6, dtype=dtype)[:, ::2], lab.random(3, dtype=dtype)
    optimizer = lab.optim.LBFGS([used.requires_grad_(), unused.requires_grad_()], max_iter=3)
    fit(lab, [used], optimizer, steps=2)
    lab.see(unused)


@as_in_torch
def test_lbfgs_with_a_closure_that_clamps_and_assigns_the_gradient(lab):
    image = lab.random(9, dtype=torch.float64)
    optimizer = lab.optim.LBFGS([image], max_iter=1, lr=0.5)

    def closure():
        image.clamp_(-5, 5)
        image.grad = 4 * image**3
        return float((image**4).sum())

    for _ in range(4):
        lab.see(torch.tensor(optimizer.step(closure)), image)


def test_lbfgs_never_minimises_what_is_to_be_maximised():
    point = torch.ones(2)
    with pytest.raises(instep.errors.UnsupportedError, match="maximize"):
        instep.torch.LBFGS([point], maximize=True)
    optimizer = instep.torch.LBFGS([point], maximize=False)
    saved = optimizer.state_dict()
    saved["param_groups"][0]["maximize"] = True
    optimizer.load_state_dict(saved)
    with pytest.raises(instep.errors.UnsupportedError, match="maximize"):
        optimizer.step(lambda: 1.0)


@pytest.mark.parametrize("failing_call", [1, 3])
@pytest.mark.parametrize("failure", [ZeroDivisionError(), KeyboardInterrupt()], ids=repr)
def test_an_exception_in_the_closure_comes_out_as_itself(device, failure, failing_call):
    (point,) = Lab(device).parameters([(4,)])
    optimizer = instep.torch.LBFGS([point], line_search_fn="strong_wolfe")
    calls = itertools.count(1)

    def closure():
        if next(calls) == failing_call:
            raise failure
        optimizer.zero_grad()
        loss = (point - 2).cosh().sum()
        loss.backward()
        return loss

    with pytest.raises(type(failure)) as caught:
        optimizer.step(closure)
    assert caught.value is failure
    optimizer.step(closure)
    assert point.tolist() == pytest.approx([2] * 4, abs=1e-2)


def test_an_interrupt_while_the_library_works_is_not_lost(device):
    """Python raises it on entering the next callback. A tracer can raise one at just that place."""

    def interrupt(frame, event, argument):
        if frame.f_code.co_name == "serve":
            raise KeyboardInterrupt

    point = torch.ones(3, device=device)
    optimizer = instep.torch.LBFGS([point])
    usual = sys.gettrace()
    sys.settrace(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            optimizer.step(lambda: 1.0)
    finally:
        sys.settrace(usual)


# ---- Sparse gradients


def look_up(lab, optimizer, table, count):
    optimizer.zero_grad()
    rows = (lab.random(count).abs() * len(table.weight) / 3).long() % len(table.weight)
    table(rows).backward(lab.random(count, table.embedding_dim, dtype=table.weight.dtype))
    lab.step(optimizer)


@pytest.mark.parametrize(
    ("name", "options", "dtype"),
    [
        ("SparseAdam", {}, torch.float32),
        ("SparseAdam", {"maximize": True, **MOMENTS}, torch.float64),
        ("SGD", {"momentum": 0.9}, torch.float32),
        ("Adagrad", {"lr_decay": 0.1}, torch.float32),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@as_in_torch
def test_an_embedding_with_more_and_more_repeated_rows(lab, name, options, dtype):
    lab.tolerance = {"rtol": 1e-4, "atol": 1e-4}
    table = lab.model(torch.nn.Embedding(300, 4, sparse=True, dtype=dtype))[0]
    unused = lab.parameters([(5, 2)], dtype)
    optimizer = getattr(lab.optim, name)([*unused, table.weight], lr=0.1, **options)
    for count in 1, 20, 0, 1500, 7, 5000, 20:
        look_up(lab, optimizer, table, count)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@as_in_torch
def test_sparse_adam_with_any_number_of_sparse_dimensions(lab):
    values = lab.random(5, 40, 30).transpose(0, 2)
    # On CUDA, PyTorch's own fails for a table that is not contiguous.
    table = torch.nn.Parameter(values.contiguous() if lab.is_torch else values)
    optimizer = lab.optim.SparseAdam([table], lr=0.1)
    for dimensions in 1, 2, 3, 1, 2:
        table.grad = (lab.like(table) * (lab.like(table) > 2)).to_sparse(dimensions)
        lab.step(optimizer)
