"""Three ranks train as one process does."""

from dataclasses import dataclass
from functools import partial

import instep.torch
import torch
from scenarios import rank, size
from torch import nn
from torch.utils.checkpoint import checkpoint

from stage3.models import Block, Convolutions, Stack, Tied, gpt2, in_turn
from stage3.pair import Pair, adamw, quick, raises, scenario, sgd, squares


def through(middle):
    return lambda model, x, _: model(x, middle).square().mean()


@scenario(optimize=[sgd, adamw])
def blocks(device, optimize):
    Pair(device, Stack, optimize).train()


@scenario(option=["overlap", "bucket_bytes", "shard_ranks", "reproducible"])
def options(device, option):
    value = {"overlap": False, "bucket_bytes": 64, "shard_ranks": 1, "reproducible": True}[option]
    Pair(device, Stack, **{option: value}).train()


@scenario(speed=["given", "measure"])
def unequal_shards(device, speed):
    Pair(device, Stack, speed=1 + 5 * rank() if speed == "given" else speed).train()


@quick
@scenario
def nested_units_and_a_tied_head(device):
    Pair(device, Tied, units=[Block, nn.Linear, nn.Embedding]).train()


@scenario
def frozen_parameters_and_those_of_no_optimizer(device):
    def optimize(package, model, **keywords):
        model.first.requires_grad_(False)
        model.blocks[1].requires_grad_(False)
        model.blocks[2].up.weight.requires_grad_(False)
        given = nn.ModuleList([model.blocks[0].up, model.blocks[2], model.first])
        return sgd(package, given, **keywords)

    pair = Pair(device, Stack, optimize)
    pair.train()
    for model in pair.model, pair.reference:
        model.blocks[2].down.requires_grad_(False)
    pair.train()


@dataclass
class Result:
    parts: dict


class Wordy(Block):
    def forward(self, x):
        self.penalty = self.up(x).square().mean()
        return Result({"values": [super().forward(x)], "view": self.down.weight[0]})


@scenario
def outputs_of_any_form_and_a_loss_on_the_side(device):
    def middle(blocks, x):
        for block in blocks:
            parts = block(x).parts
            x = parts["values"][0] * parts["view"][:7]
        return x

    def loss(model, x, _):
        return model(x, middle).square().mean() + sum(block.penalty for block in model.blocks)

    Pair(device, partial(Stack, Wordy)).train(loss)


@scenario
def inputs_that_need_no_gradient(device):
    Pair(device, Stack).train(through(lambda blocks, x: in_turn(blocks, x.detach())))


@scenario(order=["0120", "210", "02"])
def units_twice_backwards_or_never(device, order):
    pair = Pair(device, Stack)
    pair.train(steps=1)
    pair.train(through(lambda blocks, x: in_turn([blocks[int(each)] for each in order], x)))


@scenario
def weights_used_outside_their_unit(device):
    Pair(device, Stack).train(
        through(lambda blocks, x: blocks[0](x) @ blocks[2].down.weight[:, :7])
    )


@scenario
def a_penalty_on_weights_that_have_gone_by_the_backward_pass(device):
    def loss(model, x, _):
        with instep.torch.gathered(model):
            penalty = sum(each.square().sum() for each in model.parameters())
        return squares(model, x, None) + penalty

    Pair(device, Stack).train(loss)


class Routed(Block):
    def forward(self, x, uses_norm):
        return self.down(self.up(self.norm(x) if uses_norm else x))


@quick
@scenario
def a_parameter_that_only_some_ranks_use(device):
    def loss(model, x, its_rank):
        def middle(blocks, x):
            return blocks[2](blocks[1](blocks[0](x, its_rank == 1), False), its_rank != 0)

        return model(x, middle).square().mean()

    Pair(device, partial(Stack, Routed)).train(loss)


@scenario
def a_gradient_that_comes_late_on_one_rank(device):
    def loss(model, x, its_rank):
        def middle(blocks, x):
            return blocks[2](blocks[1](blocks[0](blocks[2](x, its_rank == 1), True), True), False)

        def outer(blocks, x):
            return checkpoint(middle, blocks, x, use_reentrant=True)

        return model(x, outer).square().mean()

    Pair(device, partial(Stack, Routed)).train(loss)


@scenario
def two_forward_passes(device):
    pair = Pair(device, Stack)
    pair.train(lambda model, x, _: (model(x) * model(x + 1)).mean())

    def one_by_one(model, x, _):
        first, second = model(x).square().mean(), model(x + 1).mean()
        (first / (1 if model is pair.model else size())).backward()
        return second

    pair.train(one_by_one)


@scenario
def accumulation_with_evaluation_in_between(device):
    pair = Pair(device, Stack)
    for mode in torch.no_grad, torch.inference_mode, torch.enable_grad:
        pair.backward()
        x = pair.batches()[rank()]
        with mode():
            torch.testing.assert_close(pair.model(x), pair.reference(x))
        pair.train(steps=1)


@scenario
def a_penalty_on_the_gradient(device):
    def loss(model, x, _):
        x = x.clone().requires_grad_()
        wanted = [x, model.blocks[1].up.weight]
        slopes = torch.autograd.grad(model(x).mean(), wanted, create_graph=True)
        return sum(slope.square().sum() for slope in slopes)

    Pair(device, Stack).train(loss)


@scenario(reentrant=[False, True], around=["a_block", "all_blocks", "a_part", "a_block_twice"])
def activation_checkpoints(device, reentrant, around):
    run = partial(checkpoint, use_reentrant=reentrant)

    class Saving(Block):
        def forward(self, x):
            return x + run(self.branch, x)

    middles = {
        "a_block": lambda blocks, x: in_turn([partial(run, each) for each in blocks], x),
        "all_blocks": partial(run, in_turn),
        "a_part": in_turn,
        "a_block_twice": lambda blocks, x: in_turn([partial(run, each) for each in blocks] * 2, x),
    }
    pair = Pair(device, partial(Stack, Saving if around == "a_part" else Block))
    pair.train(through(middles[around]))


@scenario
def autocast(device):
    pair = Pair(device, Stack)

    def loss(model, x, _):
        with torch.autocast(device, torch.bfloat16):
            if model is pair.model:
                with torch.no_grad():
                    model(x)  # Its casts, which have no graph, must not be used again.
            return model(x).float().square().mean()

    for _ in range(2):
        batches = pair.batches()
        loss(pair.model, batches[rank()], None).backward()
        for batch in batches:
            loss(pair.reference, batch, None).backward()
        for parameter in pair.reference.parameters():
            parameter.grad /= size()  # Only now, so that the passes round alike.
        pair.step()
    pair.check(atol=1e-4)


@scenario(way=["keyword", "outside"])
def clipping(device, way):
    pair = Pair(device, Stack, max_grad_norm=0.1 if way == "keyword" else None)
    for _ in range(3):
        pair.backward()
        expected = nn.utils.clip_grad_norm_(pair.reference.parameters(), 0.1)
        assert expected > 0.1, "nothing is clipped"
        if way == "outside":
            norm = nn.utils.clip_grad_norm_(pair.model.parameters(), 0.1)
            torch.testing.assert_close(norm, expected)
        pair.step()
    pair.check()


@scenario
def a_scaler_and_one_ranks_overflow(device):
    pair = Pair(device, Stack)
    scaler = torch.amp.GradScaler(device, init_scale=1024)
    for overflows in False, True, False:
        batches = pair.batches()
        loss = squares(pair.model, batches[rank()], None)
        scaler.scale(loss * (torch.inf if overflows and rank() == 1 else 1)).backward()
        scaler.step(pair.optimizer)
        scaler.update()
        pair.optimizer.zero_grad()
        if not overflows:
            squares(pair.reference, torch.cat(batches), None).backward()
            pair.theirs[0].step()
            pair.theirs[0].zero_grad()
    assert scaler.get_scale() == 512, scaler.get_scale()
    pair.check()


@scenario
def channels_last(device):
    pair = Pair(device, lambda: Convolutions().to(memory_format=torch.channels_last))
    pair.train()
    weight = pair.model[0].weight
    assert weight.stride() == pair.reference[0].weight.stride(), weight.stride()
    with instep.torch.gathered(pair.model):
        assert weight.is_contiguous(memory_format=torch.channels_last), weight.stride()


def bf16(model, **keywords):
    return [instep.torch.SGD(model.bfloat16().parameters(), lr=0.01, **keywords)]


def muon_beside_adamw(model, **keywords):
    matrices = [each for each in model.parameters() if each.dim() == 2]
    vectors = [each for each in model.parameters() if each.dim() == 1]
    return [instep.torch.Muon(matrices, **keywords), instep.torch.AdamW(vectors, **keywords)]


def sam(model, **keywords):
    return [instep.torch.SGD(model.parameters(), lr=0.1, sam_rho=0.05, **keywords)]


def lbfgs(model, **keywords):
    return [instep.torch.LBFGS(model.double().parameters(), lr=0.1, max_iter=2, **keywords)]


@scenario(optimize=[bf16, muon_beside_adamw, sam, lbfgs])
def as_at_stage_2(device, optimize):
    """For what torch.optim lacks, or rounds in another way."""
    torch.testing.assert_close(*(train_with_closures(device, optimize, stage) for stage in (2, 3)))


def train_with_closures(device, optimize, stage):
    torch.manual_seed(0)
    model = Stack().to(device)
    first, *others = optimize(model, stage=stage, reproducible=optimize is muon_beside_adamw)
    if stage == 3:
        instep.torch.shard(model, first, *others)
    x = model.batch().to(device) + rank()

    def closure():
        model.zero_grad()
        loss = squares(model, x, None)
        loss.backward()
        return loss

    for _ in range(4):
        first.step(closure)
        for other in others:
            other.step()
        with instep.torch.gathered(model):  # This must leave the masters their low bits.
            weights = {name: each.double() for name, each in model.state_dict().items()}
    return weights


@scenario(reproducible=[False, True])
def micro_batches_that_the_ranks_do_not_divide(device, reproducible):
    pair = Pair(device, Stack, reproducible=reproducible)
    for _ in range(2):
        batches = pair.batches() + pair.batches()[:1]
        for index in pair.optimizer.micro_batches(len(batches)):
            squares(pair.model, batches[index], None).backward()
        squares(pair.reference, torch.cat(batches), None).backward()
        pair.step()
    pair.check()


@scenario
def a_sparse_table_stays_whole(device):
    def make():
        model = Tied()
        model.embedding = nn.Embedding(11, 7, sparse=True)
        return model

    def optimize(package, model, **keywords):
        table = package.SparseAdam(list(model.embedding.parameters()), eps=1e-3, **keywords)
        return [table, *sgd(package, nn.ModuleList([model.blocks, model.head]), **keywords)]

    Pair(device, make, optimize).train(whole=["embedding.weight"])


@scenario(who=["all", "one"], where=["forward", "backward"])
def training_goes_on_after_an_exception(device, who, where):
    def fail(*_):
        if who == "all" or rank() == 1:
            raise ZeroDivisionError("planted")

    def middle(blocks, x):
        x = blocks[0](x)
        x.register_hook(fail)
        return blocks[2](blocks[1](x))

    pair = Pair(device, Stack)
    pair.train(steps=1)
    x = pair.batches()[rank()]
    hook = pair.model.blocks[1].up.register_forward_hook(
        fail if where == "forward" else lambda *_: None
    )
    if who == "all" or rank() == 1:
        with raises(ZeroDivisionError, "planted"):
            pair.model(x, middle).sum().backward()
        if (who, where) == ("one", "backward"):  # The others hear of it at its next call.
            with raises(instep.errors.MismatchError, "in a backward pass"):
                pair.model(x)
    else:
        with raises(
            instep.errors.MismatchError, "rank 1 (has raised an exception|calls the model)"
        ):
            pair.model(x, middle).sum().backward()
    hook.remove()
    pair.optimizer.zero_grad()
    pair.train()


@scenario(how=["model", "blocks"])
def compiled(device, how):
    pair = Pair(device, Stack)
    model = torch.compile(pair.model, backend="aot_eager") if how == "model" else pair.model
    for block in pair.model.blocks if how == "blocks" else ():
        block.compile(backend="aot_eager")
    pair.train(lambda each, x, _: squares(model if each is pair.model else each, x, None))


@scenario
def hugging_face_gpt2(device, tmp_path):
    pair = Pair(device, gpt2)

    def loss(model, tokens, _):
        return model(tokens, labels=tokens, use_cache=False).loss

    pair.train(loss, steps=2)
    pair.model.gradient_checkpointing_enable()
    pair.train(loss, steps=1)
    prompt = pair.batches()[rank()]
    expected = pair.reference.eval().generate(prompt, max_new_tokens=2)
    assert pair.model.eval().generate(prompt, max_new_tokens=2).equal(expected), "sharded"
    with instep.torch.gathered(pair.model):
        if rank() == 0:
            assert pair.model.generate(prompt, max_new_tokens=2).equal(expected), "gathered"
            pair.model.save_pretrained(tmp_path)
    loaded = type(pair.reference).from_pretrained(tmp_path).to(device)
    torch.testing.assert_close(loaded.state_dict(), pair.reference.state_dict())
