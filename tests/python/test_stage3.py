"""Stage 3. The scenarios of several ranks are in stage3/."""

import copy

import instep.torch
import pytest
import stage3
import torch
from instep.errors import ArgumentError
from instep.torch._sharding_units import find_units
from stage3.models import Block, Stack, Tied
from torch import nn

test_three_ranks = stage3.quick.test(ranks=3)
test_three_ranks_at_length = stage3.scenario.test(ranks=3, slow=True)


def layout(model, units=None):
    return {unit.name: list(unit.parameters.values()) for unit in find_units(model, units)}


def linear():
    return nn.Linear(2, 2, bias=False)


def test_repeated_blocks_are_units_and_what_is_within_them_is_not():
    def block():
        return nn.Sequential(linear(), linear())

    model = nn.Sequential(nn.Embedding(2, 2), block(), nn.ReLU(), block(), nn.ReLU())
    assert layout(model) == {
        "the model itself": ["0.weight"],
        '"1"': ["1.0.weight", "1.1.weight"],
        '"3"': ["3.0.weight", "3.1.weight"],
    }


def test_a_list_of_lists_stands_for_what_can_be_called():
    model = nn.ModuleList(nn.ModuleList([linear(), nn.LayerNorm(2)]) for _ in range(2))
    assert list(layout(model))[1:] == ['"0.0"', '"0.1"', '"1.0"', '"1.1"']


def test_a_model_may_name_its_blocks():
    model = Stack()
    model._no_split_modules = {"LayerNorm"}
    assert list(layout(model))[1:] == [f'"blocks.{index}.norm"' for index in range(3)]


def test_units_are_classes_modules_or_a_predicate():
    model = Stack()
    norms = [block.norm for block in model.blocks]
    expected = layout(model, norms)
    assert len(expected) == 4
    for units in (nn.LayerNorm, (nn.LayerNorm,), iter(norms), lambda module: module in norms):
        assert layout(model, units) == expected
    assert layout(model, model.blocks) == layout(model)
    assert len(layout(model, [])) == 1


def test_a_tied_parameter_goes_to_the_nearest_unit_around_its_uses():
    model = Tied()
    model.blocks[0].down.bias = model.blocks[0].norm.bias
    units = layout(model, [nn.Embedding, nn.Linear, nn.LayerNorm, Block])
    assert units["the model itself"] == ["embedding.weight"]
    assert units['"blocks.0"'] == ["blocks.0.norm.bias"]


@pytest.mark.parametrize(
    ("units", "words"),
    [("Block", "'Block'; it takes classes"), (nn.Conv2d, "class Conv2d"), (linear(), "a Linear")],
    ids=["text", "class", "module"],
)
def test_bad_units_are_refused_on_one_rank_too(units, words):
    model = Stack()
    with pytest.raises(ArgumentError, match=words):
        instep.torch.shard(model, instep.torch.SGD(model.parameters(), stage=3), units=units)


def test_another_stage_is_refused_on_one_rank_too():
    model = Stack()
    with pytest.raises(ArgumentError, match="stage=3"):
        instep.torch.shard(model, instep.torch.SGD(model.parameters()))
    with pytest.raises(ArgumentError, match=r"instep\.torch's optimizers"):
        instep.torch.shard(model, torch.optim.SGD(model.parameters()))


def test_the_same_script_runs_on_one_rank(device):
    model = Stack()
    reference = copy.deepcopy(model).to(device)
    optimizer = instep.torch.SGD(model.parameters(), lr=0.1, stage=3)
    assert instep.torch.shard(model, optimizer, device=device) is model
    inputs = torch.randn(4, 5, device=device)
    for each, its in (model, optimizer), (reference, torch.optim.SGD(reference.parameters(), 0.1)):
        each(inputs).sum().backward()
        its.step()
    with instep.torch.gathered(model):
        torch.testing.assert_close(model.state_dict(), reference.state_dict())
    whole = instep.torch.full_state_dict(model)
    torch.testing.assert_close(whole, reference.cpu().state_dict())


def test_a_model_on_the_meta_device_starts_on_one_rank(device):
    with torch.device("meta"):
        model = Tied()
    optimizer = instep.torch.SGD(model.parameters(), stage=3)
    with pytest.raises(ArgumentError, match="init="):
        instep.torch.shard(model, optimizer, device=device)
    instep.torch.shard(model, optimizer, device=device, init=stage3.models.count_up)
    assert model.head.weight is model.embedding.weight is optimizer.param_groups[0]["params"][0]
    assert model.head.weight.flatten()[:3].tolist() == [0, 1 / 128, 2 / 128]
