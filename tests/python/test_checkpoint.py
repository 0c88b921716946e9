"""`save` and `load`; and state on several ranks."""

import instep.torch
import pytest
import torch
from instep.errors import ArgumentError, FileError, MismatchError, OrderError
from scenarios import Scenarios, rank, size
from state_cases import Run, assert_close, assert_same, assert_same_runs, through_file


def scheduled(device, **keywords):
    run = Run("AdamW", device, dtype=torch.bfloat16, **keywords)
    return run, torch.optim.lr_scheduler.OneCycleLR(run.optimizer, 0.01, total_steps=9)


def train(run, scheduler, steps):
    for _ in range(steps):
        run.train()
        scheduler.step()
    return run


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_resumed_run_has_the_same_bits(device, tmp_path, asynchronous):
    first, schedule = scheduled(device, ema_decay=0.9)
    train(first, schedule, 3).optimizer.param_groups[0]["label"] = "all"
    extra = {"scheduler": schedule.state_dict(), "position": 17}
    first.optimizer.save(tmp_path, extra, asynchronous=asynchronous)
    train(first, schedule, 3).optimizer.finish_save()

    second, schedule = scheduled(device)
    version = second.weights[0]._version
    loaded = second.optimizer.load(str(tmp_path))
    assert (loaded.step, loaded.extra["position"], loaded.path.parent) == (3, 17, tmp_path)
    assert second.weights[0]._version > version
    assert second.optimizer.param_groups[0]["label"] == "all"
    schedule.load_state_dict(loaded.extra["scheduler"])
    assert_same_runs(train(second, schedule, 3), first)


@pytest.mark.parametrize("rule", ["Adafactor", "LBFGS", "SGD", "SparseAdam"])
def test_state_that_was_only_loaded_is_saved(device, tmp_path, rule):
    theirs = Run(rule, device, torch.optim).train(3)
    Run(rule, device).resume(theirs).optimizer.save(tmp_path)
    run = Run(rule, device)
    run.optimizer.load(tmp_path)
    assert_close(run.train(2), theirs.train(2))


def test_a_run_can_go_back(device, tmp_path):
    run = Run("AdamW", device)
    assert run.optimizer.load(tmp_path / "new", resume=True) is None
    run.train(2).optimizer.save(tmp_path / "new")
    entry = run.train(2).optimizer.state[run.weights[0]]
    entry["exp_avg"] = torch.ones_like(run.weights[0])
    assert run.optimizer.load(tmp_path / "new", resume=True).extra is None
    assert entry["step"] == 2
    assert_same_runs(run.train(), Run("AdamW", device).train(3))


def test_what_is_frozen_may_differ(device, tmp_path):
    first, second = Run("AdamW", device), Run("AdamW", device)
    first.weights[0].requires_grad_(False)
    second.weights[1].requires_grad_(False)
    first.train(2).optimizer.save(tmp_path)
    second.train().optimizer.load(tmp_path)
    for run in first, second:
        run.weights[0].requires_grad_()
        run.weights[1].requires_grad_()
    assert_same_runs(second.train(2), first.train(2))


def test_a_run_is_saved_and_loaded_under_its_average(device, tmp_path):
    first, second, unbroken = (Run("AdamWScheduleFree", device) for _ in range(3))
    first.train(3).optimizer.eval()
    average = [each.detach().clone() for each in first.weights]
    first.optimizer.save(tmp_path)
    assert_same(first.weights, average)
    first.optimizer.train()
    second.optimizer.load(tmp_path)
    assert_same_runs(first.train(), unbroken.train(4))
    assert_same_runs(second.train(), unbroken)


def test_only_the_newest_are_kept(tmp_path):
    run = Run("SGD", "cpu")
    for _ in range(3):
        run.train().optimizer.save(tmp_path, keep=2)
    assert sum(each.is_dir() for each in tmp_path.iterdir()) == 2


def test_refusals_name_their_cause_and_change_nothing(tmp_path):
    run = Run("AdamW", "cpu").train()
    with pytest.raises(FileError, match="no checkpoint"):
        run.optimizer.load(tmp_path)
    with pytest.raises(ArgumentError, match="weights_only"):
        run.optimizer.save(tmp_path, {"path": run})
    with pytest.raises(ArgumentError, match="keep"):
        run.optimizer.save(tmp_path, keep=0)
    assert not list(tmp_path.iterdir())
    other = Run("AdamW", "cpu", rows=6).train(3)
    other.optimizer.save(tmp_path)
    with pytest.raises(MismatchError, match="parameter 0"):
        run.optimizer.load(tmp_path)
    assert_same_runs(run.train(), Run("AdamW", "cpu").train(2))
    run.optimizer.load(tmp_path, allows_changes=True)
    assert_same(run.weights[1:], other.weights[1:])


def test_a_later_layout_of_the_blob_is_not_misread(tmp_path):
    run = Run("SGD", "cpu").train()
    run.optimizer._binding.engine.save(tmp_path, "torch 2", b"?", keep=1, asynchronous=False)
    with pytest.raises(instep.errors.UnsupportedError, match="later version"):
        run.optimizer.load(tmp_path)


# ---- Several ranks. Each has the same gradient, so PyTorch alone gives the expected run.

scenario = Scenarios(__name__)
ROWS = 500  # So that the first parameter is cut.


def sharded(rule, device, stage=1, **keywords):
    return Run(rule, device, rows=ROWS, stage=stage, **keywords)


def alone(rule, device):
    return Run(rule, device, torch.optim, rows=ROWS)


@scenario(rule=["NAdam", "Adafactor", "LBFGS"])
def a_run_moves_either_way(device, rule):
    theirs = alone(rule, device).train(2)
    ours = sharded(rule, device)
    ours.optimizer.load_state_dict(ours.optimizer.state_dict())
    ours.resume(theirs).train().optimizer.consolidate_state_dict(to=None)
    assert_close(alone(rule, device).resume(ours).train(2), theirs.train(3))


@scenario
def one_rank_alone_never_waits(device):
    whole, cut = sharded("AdamW", device, 0).train(), sharded("AdamW", device).train()
    if rank() == 0:
        assert whole.optimizer.state_dict()["state"][0]["exp_avg"].all()
        assert cut.optimizer.state[cut.weights[0]]["step"] == 1
        with pytest.raises(KeyError, match="consolidate_state_dict"):
            cut.optimizer.state[cut.weights[0]]["exp_avg"]
        with pytest.raises(OrderError, match=r"consolidate_state_dict.*save\("):
            cut.optimizer.state_dict()
    cut.optimizer.consolidate_state_dict(to=1)
    if rank() == 1:
        saved = [through_file(run.optimizer.state_dict())["state"] for run in (cut, whole)]
        torch.testing.assert_close(*saved)
    else:
        with pytest.raises(OrderError):
            cut.optimizer.state_dict()
    with pytest.raises(OrderError):
        cut.train().optimizer.state_dict()


@scenario
def sharded_state_takes_edits_and_follows_weights_that_move(device):
    runs = sharded("AdamW", device, 2), alone("AdamW", device)
    for run in runs:
        state = run.train(2).optimizer.state
        state[run.weights[0]]["exp_avg"] = torch.ones_like(run.weights[0])
        del state[run.weights[1]], state
        for each in run.train().weights:
            each.data = each.data.clone()
    assert_close(*(run.train(2) for run in runs))


@scenario(stage=[0, 2])
def a_checkpoint_loads_at_another_stage(device, tmp_path, stage):
    first = sharded("AdamW", device, dtype=torch.bfloat16).train(2)
    first.optimizer.save(tmp_path, {"rank": rank()})
    second = sharded("AdamW", device, stage, dtype=torch.bfloat16)
    assert second.optimizer.load(tmp_path).extra == {"rank": 0}
    for run in first, second:
        run.train(2).optimizer.consolidate_state_dict(to=None)
    assert_same_runs(first, second)


@scenario
def under_ddp_one_process_writes(tmp_path):
    torch.distributed.init_process_group(
        "gloo", f"file://{tmp_path}/meeting", world_size=size(), rank=rank()
    )
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    optimizer = instep.torch.AdamW(model.parameters())
    assert optimizer.load(tmp_path / "run", resume=True) is None
    for step in range(2):
        model(torch.full((2,), 1.0 + rank())).sum().backward()
        optimizer.step()
        if step == 0:
            saved = optimizer.state_dict()["state"]
            optimizer.save(tmp_path / "run", asynchronous=True)
    assert optimizer.load(tmp_path / "run", resume=True).step == 1
    assert_same(optimizer.state_dict()["state"], saved)
    assert sum(each.is_dir() for each in (tmp_path / "run").iterdir()) == 1
    torch.distributed.destroy_process_group()


test_three_ranks = scenario.test(ranks=3, slow=True, env={"GLOO_SOCKET_IFNAME": "lo"})
