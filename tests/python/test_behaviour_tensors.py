"""What a script does to its parameters and gradients."""

import copy
import gc
import weakref

import instep.torch
import pytest
import torch
from twins import MATRICES, Lab, as_in_torch

# ---- Gradients that come and go


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("rule", ["AdamW", "Adafactor", "NAdam"])
@as_in_torch
def test_only_some_parameters_get_gradients(lab, rule, set_to_none):
    parameters = lab.parameters()
    optimizer = getattr(lab.optim, rule)(parameters, lr=0.1, weight_decay=0.1)
    for used in [], [0, 1], [1, 1, 2], [], [0, 1, 2, 3], [3]:
        optimizer.zero_grad(set_to_none)
        lab.backward(parameters[index] for index in used)
        lab.step(optimizer)


@as_in_torch
def test_parameters_are_frozen_and_thawed(lab):
    parameters = lab.parameters()
    optimizer = lab.optim.AdamW(parameters, lr=0.1)
    for trained in [], [0, 1], [1], [1, 2], [0, 1, 2, 3]:
        for index, parameter in enumerate(parameters):
            parameter.requires_grad = index in trained
        lab.steps(optimizer, 2)


@as_in_torch
def test_gradients_are_assigned_to_plain_tensors(lab):
    tensors = [lab.random(4) for _ in range(3)]
    optimizer = lab.optim.Adam(tensors, lr=0.1)
    for count in 1, 2, 3, 1:
        optimizer.zero_grad()
        for tensor in tensors[:count]:
            tensor.grad = lab.like(tensor)
        lab.step(optimizer)


@as_in_torch
def test_a_tensor_that_is_no_leaf_but_retains_its_gradient(lab):
    tensor = lab.random(3).requires_grad_() * 2
    tensor.retain_grad()
    lab.backward([tensor])
    lab.step(lab.optim.SGD([tensor], lr=0.1))


@as_in_torch
def test_frozen_parameters_may_be_anything(lab):
    shared = lab.random(6)
    odd = [
        torch.ones(3, dtype=torch.int8, device=lab.device),
        torch.ones(3, dtype=torch.float64),
        lab.random(1).expand(4),
        shared,
        shared.detach(),
        shared[2:],
    ]
    lab.steps(lab.optim.Adam([*odd, *lab.parameters()], lr=0.1))


@as_in_torch
def test_lazy_modules(lab):
    layer = torch.nn.LazyLinear(3, device=lab.device)
    optimizer = lab.optim.Adam(layer.parameters(), lr=0.1)
    layer.load_state_dict({"weight": lab.random(3, 2), "bias": lab.random(3)})
    lab.steps(optimizer)


@pytest.mark.filterwarnings("ignore:Using backward")
@as_in_torch
def test_gradients_that_have_a_graph(lab):
    model = lab.model()
    optimizer = lab.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        lab.loss(model).backward(create_graph=True)
        lab.step(optimizer)
        lab.see([(each.is_leaf, each.grad.requires_grad) for each in model.parameters()])


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize(
    "rule", ["Adadelta", "Adagrad", "AdamW", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "SGD"]
)
@as_in_torch
def test_a_gradient_that_is_not_finite_reaches_its_weight(lab, rule, poison):
    parameters = lab.parameters([(5,)])
    optimizer = getattr(lab.optim, rule)(parameters)
    lab.backward(parameters)
    parameters[0].grad[2] = poison
    for _ in range(2):
        optimizer.step()
        lab.see(parameters[0].nan_to_num(7, 7, 7))
        optimizer.zero_grad(set_to_none=False)
        assert parameters[0].isfinite().tolist() == [True, True, False, True, True]


# ---- Layouts

LAYOUTS = {
    "contiguous": lambda lab: lab.random(2, 3, 4, 5),
    "channels last": lambda lab: lab.random(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "transposed": lambda lab: lab.random(5, 3, 4, 2).transpose(0, 3),
    "with gaps": lambda lab: lab.random(2, 3, 8, 6)[:, :, ::2, 1:],
    "at an offset": lambda lab: lab.random(123)[3:].view(2, 3, 4, 5),
}
GRADIENT_LAYOUTS = LAYOUTS | {"expanded": lambda lab: lab.random(3, 1, 5).expand(2, 3, 4, 5)}


@pytest.mark.parametrize("rule", ["AdamW", "Adafactor"])
@pytest.mark.parametrize("layout", LAYOUTS)
@as_in_torch
def test_any_layout_with_gradients_in_any_other(lab, layout, rule):
    parameter = LAYOUTS[layout](lab).requires_grad_()
    place = parameter.data_ptr(), parameter.stride()
    optimizer = getattr(lab.optim, rule)([parameter], lr=0.1)
    lab.steps(optimizer, 1)
    for make in GRADIENT_LAYOUTS.values():
        parameter.grad = make(lab)
        lab.step(optimizer)
    assert (parameter.data_ptr(), parameter.stride()) == place
    lab.see(parameter.new_empty(0).set_(parameter.untyped_storage()))  # With what is around it.


@as_in_torch
def test_muon_sees_the_rows_and_columns_of_a_transposed_matrix(lab):
    lab.tolerance = {"rtol": 0, "atol": 0.01}
    lab.steps(lab.optim.Muon([lab.random(8, 72).t().requires_grad_()], lr=0.1))


@pytest.mark.parametrize(
    "shape", [(), (0,), (3, 0, 2), (1, 1), (2, 1, 2, 1, 2, 1, 2, 2, 3)], ids=str
)
@as_in_torch
def test_odd_shapes(lab, shape):
    lab.steps(lab.optim.AdamW(lab.parameters([shape, (3,), shape]), lr=0.1))
    if 0 not in shape:
        lab.steps(lab.optim.Adafactor(lab.parameters([shape]), lr=0.1))


@as_in_torch
def test_types_are_mixed_in_one_group(lab):
    dtypes = torch.float32, torch.float64, torch.complex64
    parameters = [lab.random(3, 4, dtype=dtype).t().requires_grad_() for dtype in dtypes]
    optimizer = lab.optim.Adam(parameters, lr=0.1)
    lab.steps(optimizer)
    parameters[2].grad = lab.like(parameters[2]).conj()
    if lab.is_torch:
        parameters[2].grad = parameters[2].grad.resolve_conj()
    lab.step(optimizer)


@as_in_torch
def test_parameters_are_parts_of_one_buffer_and_share_a_gradient(lab):
    buffer, gradient = lab.random(21), lab.random(7)
    parameters = [part.requires_grad_() for part in buffer.split(7)]
    optimizer = lab.optim.Adam(parameters, lr=0.1)
    parameters[0].grad = parameters[1].grad = gradient
    for _ in range(3):
        lab.step(optimizer)
    lab.see(buffer)


@pytest.mark.parametrize(
    ("dtype", "grad_dtype"),
    [
        (torch.float32, torch.bfloat16),
        (torch.float32, torch.float64),
        (torch.float64, torch.float32),
        (torch.float32, None),
    ],
    ids=str,
)
@as_in_torch
def test_gradients_of_another_type(lab, dtype, grad_dtype):
    parameters = lab.parameters([(40,)], dtype)
    optimizer = lab.optim.SGD(parameters, lr=0.125, foreach=False)
    for each in grad_dtype, torch.bfloat16, grad_dtype:
        optimizer.zero_grad()
        parameters[0].grad_dtype = each
        parameters[0].grad = lab.random(40, dtype=each or torch.float16)
        lab.step(optimizer)


def test_fp32_gradients_of_bf16_weights_keep_their_bits(device):
    parameter = torch.ones(1, dtype=torch.bfloat16, device=device, requires_grad=True)
    parameter.grad_dtype = torch.float32
    parameter.grad = torch.full((1,), 1 - 2**-12, device=device)
    instep.torch.SGD([parameter], lr=1).step()
    assert parameter.item() == 2**-12


# ---- Weights that change between steps


@torch.no_grad()
def edit_in_place(lab, model):
    model[0].weight.mul_(0.5)


def edit_through_data(lab, model):
    model[0].weight.data.clamp_(-0.1, 0.1)


def reload(lab, model):
    model.load_state_dict(lab.model().state_dict())


def rebind_data(lab, model):
    model[0].weight.data = lab.like(model[0].weight)


def rebind_to_another_layout(lab, model):
    model[0].weight.data = model[0].weight.data.t().contiguous().t()


def rebind_to_the_same_memory(lab, model):
    model[0].weight.data = model[0].weight.data.as_strided((8, 6), (1, 8))


def rebind_to_one_vector(lab, model):
    vector = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    torch.nn.utils.vector_to_parameters(vector / 2, model.parameters())


def share_memory(lab, model):
    model.share_memory()


def go_to_the_host_and_back(lab, model):
    model.to("cpu", torch.float64).to(lab.device, torch.float32)


def swap_tensors(lab, model):
    model.zero_grad()
    torch.utils.swap_tensors(model[0].weight, *lab.parameters([(8, 6)]))


@pytest.mark.parametrize(
    "edit",
    [
        edit_in_place,
        edit_through_data,
        reload,
        rebind_data,
        rebind_to_another_layout,
        rebind_to_the_same_memory,
        rebind_to_one_vector,
        share_memory,
        go_to_the_host_and_back,
        swap_tensors,
    ],
)
@as_in_torch
def test_weights_change_and_the_state_stays(lab, edit):
    model = lab.model()
    optimizer = lab.optim.AdamW(model.parameters(), lr=0.1)
    for _ in range(2):
        lab.steps(optimizer, 2)
        edit(lab, model)
    lab.steps(optimizer, 2)


@pytest.mark.parametrize(
    "edit", [edit_in_place, edit_through_data, reload, rebind_data, share_memory]
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_no_master_undoes_an_edit(device, dtype, edit):
    lab = Lab(device)
    model = lab.model().to(dtype)
    optimizer = instep.torch.AdamW(model.parameters(), lr=0.1)
    lab.steps(optimizer)
    edit(lab, model)
    if edit is edit_through_data:
        optimizer.weights_changed()
    edited = copy.deepcopy(model.state_dict())
    optimizer.param_groups[0]["lr"] = 0
    lab.steps(optimizer)
    torch.testing.assert_close(model.state_dict(), edited, rtol=0, atol=0)


@pytest.mark.slow
def test_the_memory_that_share_memory_frees_is_not_read():
    """It is so large that it goes back to the system."""
    parameter = torch.ones(17_000_000, dtype=torch.bfloat16)
    parameter.grad = torch.ones_like(parameter)
    optimizer = instep.torch.SGD([parameter], lr=0.25)
    optimizer.step()
    parameter.share_memory_()
    assert (optimizer.state_dict()["state"][0]["master"] == 0.75).all()
    optimizer.step()
    assert parameter[0] == parameter[-1] == 0.5


def test_a_16_bit_inference_tensor(device):
    with torch.inference_mode():
        tensor = torch.ones(1, dtype=torch.bfloat16, device=device)
        tensor.grad = tensor.clone()
        instep.torch.SGD([tensor], lr=0.25).step()
    assert tensor.item() == 0.75


@as_in_torch
def test_the_model_changes_type_or_shape(lab):
    model = lab.model()
    optimizer = lab.optim.SGD(model.parameters(), lr=0.1)
    lab.steps(optimizer)
    model.double()
    lab.steps(optimizer)
    model[0].weight.data = model[0].weight.data[:5]
    lab.steps(optimizer)


@as_in_torch
def test_the_model_moves_after_the_optimizer_is_made(lab):
    model = lab.model().to("cpu", torch.float64)
    optimizer = lab.optim.Adam(model.parameters(), lr=0.1)
    model.to(lab.device, torch.float32)
    lab.steps(optimizer)


@as_in_torch
def test_autograd_notices_a_step_between_forward_and_backward(lab):
    stepped, left_alone = lab.parameters([(3,), (3,)])
    optimizer = lab.optim.Adam([stepped, left_alone])
    losses = stepped.square().sum(), left_alone.square().sum()
    lab.backward([stepped])
    lab.step(optimizer)
    losses[1].backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        losses[0].backward()


# ---- Memory


@pytest.mark.parametrize("layout", ["contiguous", "channels last", "transposed", "at an offset"])
def test_a_step_copies_neither_weights_nor_gradients(device, layout):
    class NoOperations(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert function.is_view or function.namespace == "profiler", function
            return function(*args, **(kwargs or {}))

    lab = Lab(device)
    parameter = LAYOUTS[layout](lab).requires_grad_()
    before = parameter.detach().clone()
    optimizer = instep.torch.AdamW([parameter], max_grad_norm=1)
    lab.backward([parameter])
    with NoOperations():
        optimizer.step()
        optimizer.step()
    assert (parameter != before).all()
    footprint = optimizer.footprint()
    assert footprint.weights == footprint.gradients == footprint.bucket_space == 0


@pytest.mark.parametrize("rule", ["AdamW", "AdamWScheduleFree", "LBFGS", "SparseAdam"])
def test_deleting_it_frees_its_memory_at_once(device, rule):
    parameters = Lab(device).parameters(MATRICES)
    optimizer = getattr(instep.torch, rule)(parameters)
    for each in parameters:
        each.grad = each.detach().to_sparse(1) if rule == "SparseAdam" else each.detach().clone()
    gc.disable()
    try:
        optimizer.step(lambda: 1.0)
        gradient = weakref.ref(parameters[0].grad)
        optimizer.zero_grad()
        assert gradient() is None
        engine = weakref.ref(optimizer._binding.engine)
        del optimizer
        assert engine() is None
    finally:
        gc.enable()


# ---- Streams

A_WHILE = 500_000_000  # Cycles.


@pytest.mark.cuda_only
@pytest.mark.parametrize("layout", ["contiguous", "with gaps"])
@as_in_torch
def test_a_step_is_in_the_order_of_the_current_stream(lab, layout):
    parameter = LAYOUTS[layout](lab).requires_grad_()
    optimizer = lab.optim.Adam([parameter], lr=0.1)
    lab.steps(optimizer, 1)  # It compiles, which would outlast a delay.
    for stream in torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream():
        gradient = lab.like(parameter)
        parameter.grad = torch.full_like(gradient, float("nan"))
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(A_WHILE // 5)
            parameter.grad.copy_(gradient)
            lab.step(optimizer)
            parameter.grad.fill_(float("nan"))
        torch.cuda.synchronize()


@pytest.mark.cuda_only
@pytest.mark.parametrize("keywords", [{}, {"max_grad_norm": 1, "skip_nonfinite": True}], ids=str)
def test_a_step_does_not_wait_for_the_device(device, keywords):
    lab = Lab(device)
    parameters = lab.parameters()
    optimizer = instep.torch.AdamW(parameters, **keywords)
    lab.steps(optimizer, 6)
    fresh = [lab.like(each) for each in parameters]
    torch.cuda.synchronize()
    torch.cuda._sleep(4 * A_WHILE)
    slept = torch.cuda.current_stream().record_event()
    optimizer.step()
    optimizer.param_groups[0]["lr"] /= 2
    for parameter, gradient in zip(parameters, fresh, strict=True):
        parameter.grad = gradient
    optimizer.step()
    assert not slept.query()
    torch.cuda.synchronize()
