"""What a rank holds."""

import gc
import weakref
from functools import partial
from unittest import mock

import instep.torch
import torch
from scenarios import size
from torch.utils.checkpoint import checkpoint

from stage3.models import Stack, in_turn
from stage3.pair import Pair, quick, scenario, sgd

DEPTH = 8


class Watch(torch.utils._python_dispatch.TorchDispatchMode):
    """Counts the tensors alive that are as large as a block's matrices, whatever made them."""

    def __init__(self, model):
        super().__init__()
        self.elements = model.blocks[0].up.weight.numel()
        self.alive = weakref.WeakSet()
        self.peak = 0
        self.note(model.parameters())

    def note(self, tensors):
        for tensor in tensors:
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta:
                storage = tensor.untyped_storage()
                if storage.nbytes() == self.elements * tensor.itemsize and storage.resizable():
                    self.alive.add(storage)
        self.peak = max(self.peak, len(self.alive))

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.note([result])
        return result


@quick(way=["autocast"])
@scenario(way=["plain", "autocast", "skipping"])
def a_rank_holds_its_shard_and_about_one_unit(device, way):
    model = Stack(width=96, depth=DEPTH).to(device)
    whole = sum(each.nbytes for each in model.parameters())
    (optimizer,) = sgd(instep.torch, model, stage=3)
    watch = Watch(model)
    assert len(watch.alive) == 2 * DEPTH, len(watch.alive)
    instep.torch.shard(model, optimizer)
    assert not watch.alive, f"{len(watch.alive)} matrices are left"
    held = optimizer.footprint().weights / whole
    padding = 0.1
    assert 1 / size() <= held < 1 / size() + 1 / DEPTH + padding, held
    watch.peak = 0
    for _ in range(2):
        with watch:
            with torch.autocast(device, torch.bfloat16, enabled=way == "autocast"):
                loss = model(model.batch().to(device), skip_last if way == "skipping" else None)
            assert not watch.alive, f"the graph has {len(watch.alive)} matrices"
            loss.sum().backward()
        assert not watch.alive, f"{len(watch.alive)} matrices are left"
        optimizer.step()
        optimizer.zero_grad()
    # One block's two matrices, their gradients or the last block's, and some that are passing.
    assert 4 <= watch.peak <= 7, watch.peak


def skip_last(blocks, x):
    return in_turn(blocks[:-1], x)


@scenario
def a_checkpoint_around_a_unit_still_frees_its_activations(device):
    model = Stack().to(device)
    instep.torch.shard(model, *sgd(instep.torch, model, stage=3))
    alive = weakref.WeakSet()
    model.blocks[1].down.register_forward_pre_hook(lambda _, x: alive.add(x[0].untyped_storage()))
    for middle, expected in (in_turn, 1), (partial(checkpoint, in_turn, use_reentrant=False), 0):
        output = model(model.batch().to(device), middle)
        assert len(alive) == expected, len(alive)
        del output


@scenario
def a_model_that_is_dropped_is_freed(device):
    model = Stack().to(device)
    (optimizer,) = sgd(instep.torch, model, stage=3)
    instep.torch.shard(model, optimizer)
    model(model.batch().to(device)).sum().backward()
    optimizer.step()
    engine = weakref.ref(optimizer._binding.engine)
    del model, optimizer
    gc.collect()
    assert engine() is None, gc.get_referrers(engine())


@scenario
def each_unit_but_the_first_is_prefetched_from_the_second_step_on(device):
    pair = Pair(device, Stack)
    pair.train(steps=1)
    store = pair.optimizer._binding.passes.store
    with (
        mock.patch.object(store, "open", wraps=store.open) as opened,
        mock.patch.object(store, "prefetch", wraps=store.prefetch) as prefetched,
    ):
        pair.backward()
    order = [call.args[0].number for call in opened.call_args_list]
    assert order == [0, 1, 2, 3, 0, 3, 2, 1], order
    assert prefetched.call_args_list == opened.call_args_list[1:], prefetched.call_args_list
