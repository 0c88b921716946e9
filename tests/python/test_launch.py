"""Launchers, and the ways in which a job ends."""

import signal
import sys
import textwrap
import types

import instep.torch
import jobs
import pytest
import torch

# A rank that sleeps this long was not ended by the one that failed.
FOR_EVER = 3000


def script(folder, *texts):
    path = folder / "train.py"
    path.write_text("\n".join(map(textwrap.dedent, texts)))
    return path


def train_once(**keywords):
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = instep.torch.SGD([weight], lr=1, **keywords)
    for index in optimizer.micro_batches(3):
        (weight.sum() * index).backward()
    optimizer.step()
    return weight


# ---- One process


def test_no_launcher_starts_no_mpi(tmp_path):
    path = script(
        tmp_path,
        """
        import instep, mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        instep.barrier()
        print(instep.rank(), instep.ranks(), instep.all_reduce(3), MPI.Is_initialized())
        """,
    )
    pytest.importorskip("mpi4py")
    job = jobs.run(sys.executable, path)
    assert job.output == "0 1 3.0 False\n"


@pytest.mark.parametrize("reproducible", [False, True])
def test_one_rank_takes_the_mean_of_its_micro_batches(reproducible):
    assert train_once(reproducible=reproducible).tolist() == [0, 0]


@pytest.mark.parametrize(
    "variables",
    [
        {"WORLD_SIZE": "4"},
        {"WORLD_SIZE": "4", "SLURM_STEP_NUM_TASKS": "2"},
        {"WORLD_SIZE": "4", "SLURM_STEP_NUM_TASKS": "4", "TORCHELASTIC_RUN_ID": "none"},
    ],
    ids=["torchrun", "spawned within srun", "torchrun within srun"],
)
def test_processes_that_nothing_joins_are_refused(monkeypatch, variables):
    for name, value in (variables | {"RANK": "3"}).items():
        monkeypatch.setenv(name, value)
    assert (instep.rank(), instep.ranks()) == (3, 4)
    for attempt in train_once, instep.barrier:
        with pytest.raises(instep.Error, match=r"one of 4 processes.*mpirun.*INSTEP_SINGLE_GPU=1"):
            attempt()
    monkeypatch.setenv("INSTEP_SINGLE_GPU", " Yes ")
    assert train_once().tolist() == [0, 0]
    monkeypatch.setenv("INSTEP_SINGLE_GPU", "perhaps")
    with pytest.raises(instep.Error, match="it accepts 1, true"):
        train_once()


def test_a_communicator_does_not_hide_them(tmp_path):
    path = script(
        tmp_path,
        """
        import instep
        from mpi4py import MPI
        instep.barrier(communicator=MPI.COMM_WORLD)
        """,
    )
    pytest.importorskip("mpi4py")
    job = jobs.run(sys.executable, path, env={"WORLD_SIZE": 4, "RANK": 3})
    assert "one of 4 processes" in job.stderr


def test_what_is_no_communicator_is_refused():
    with pytest.raises(instep.Error, match="mpi4py"):
        train_once(communicator=types.SimpleNamespace())


# ---- The end of a job

START = """
    import os, signal, sys, time
    import instep
    instep.barrier()
"""


@pytest.mark.parametrize(
    "first",
    [pytest.param("", marks=pytest.mark.slow), "from mpi4py import MPI"],
    ids=["alone", "after mpi4py"],
)
@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('no data')", 1, "no data"),
        ("os.kill(os.getpid(), signal.SIGINT)", 128 + signal.SIGINT, "KeyboardInterrupt"),
    ],
    ids=["exception", "status", "message", "interrupt"],
)
def test_a_failure_on_one_rank_ends_the_job(mpirun, tmp_path, first, failure, status, words):
    pytest.importorskip("mpi4py")
    ending = f"if instep.rank() == 1: print('last words'); {failure}\ntime.sleep({FOR_EVER})"
    job = mpirun(2, script(tmp_path, first, START, ending), timeout=FOR_EVER / 10)
    assert job.status == status, job.output
    assert words in job.stderr
    assert "last words" in job.stdout


def test_a_rank_that_leaves_early_is_named(mpirun, tmp_path):
    ending = "if instep.rank() == 1: raise SystemExit(2)\ninstep.barrier()"
    job = mpirun(2, script(tmp_path, START, ending))
    assert job.status != 0
    assert "rank 1 is in its exit" in job.stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "try: sys.exit(1)\nexcept SystemExit as caught: assert caught.code == 1"),
        ("", "if os.fork() == 0: sys.exit(1)\nos.wait(); instep.barrier(); sys.exit(0)"),
        ("from mpi4py import MPI", ""),
        ("from mpi4py import MPI", "MPI.Finalize()"),
        ("", "from mpi4py import MPI; MPI.COMM_WORLD.Barrier()"),
    ],
    ids=["caught exit", "forked child", "mpi4py first", "mpi4py finalizes", "mpi4py later"],
)
def test_a_clean_exit_is_clean(mpirun, tmp_path, before, after):
    pytest.importorskip("mpi4py")
    job = mpirun(2, script(tmp_path, before, START, after))
    assert (job.status, job.output) == (0, "")


@pytest.mark.slow
def test_a_rank_without_a_pass_at_stage_3_is_not_waited_for(mpirun, tmp_path):
    path = script(
        tmp_path,
        """
        import instep.torch, torch
        model = torch.nn.Linear(4, 1)
        optimizer = instep.torch.SGD(model.parameters(), stage=3)
        instep.torch.shard(model, optimizer)
        if instep.rank() == 0:
            model(torch.ones(4)).backward()
        optimizer.step()
        """,
    )
    job = mpirun(2, path)
    assert "MismatchError" in job.stderr
    assert "INSTEP_TIMEOUT" not in job.stderr


def test_all_ranks_hear_of_one_ranks_signal(mpirun, tmp_path):
    loop = """
        instep.stop_on_signal()
        if instep.rank() == 1:
            os.kill(os.getpid(), signal.SIGUSR1)
        calls = next(call for call in range(9) if instep.should_stop())
        assert instep.all_reduce(calls, "min") == instep.all_reduce(calls, "max")
        sys.exit(instep.EXIT_PREEMPTED)
    """
    job = mpirun(2, script(tmp_path, START, loop))
    assert job.status == instep.EXIT_PREEMPTED, job.output
    assert "MPI_ABORT" not in job.output


@pytest.mark.slow
def test_a_script_with_loader_workers_ends_cleanly(mpirun, tmp_path, device):
    path = script(
        tmp_path,
        f"""
        import instep.torch, torch
        device = instep.torch.device() if {device == "cuda"} else "cpu"
        model = torch.nn.Linear(4, 1).to(device)
        optimizer = instep.torch.AdamW(model.parameters(), stage=2)
        for epoch in range(2):
            for batch in torch.utils.data.DataLoader(torch.randn(8, 4), 2, num_workers=1):
                optimizer.zero_grad()
                model(batch.to(device)).sum().backward()
                optimizer.step()
        assert instep.all_reduce(model.bias, "min") == instep.all_reduce(model.bias, "max")
        model(batch.to(device)).sum().backward()  # It ends in the middle of a step.
        """,
    )
    job = mpirun(2, path)
    assert job.status == 0, job.output
    assert "instep" not in job.output


# ---- PyTorch's launchers

BESIDE_DDP = """
    import sys, instep.torch, torch
    from torch.distributed import get_rank

    def train(wraps, **keywords):
        torch.manual_seed(0)
        model = torch.nn.Linear(1, 1, bias=False).to(sys.argv[1])
        start = model.weight.item()
        optimizer = instep.torch.SGD(model.parameters(), lr=1, **keywords)
        model = torch.nn.parallel.DistributedDataParallel(model) if wraps else model
        try:
            model(torch.full((1,), 1.0 + 2 * get_rank(), device=sys.argv[1])).backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 100).item()
            optimizer.step()
        except instep.Error as error:
            return str(error)
        return norm, round(start - next(model.parameters()).item(), 4)

    def check(**group):
        torch.distributed.init_process_group("gloo", **group)
        assert train(True) == (2, 2)
        assert "mpirun" in train(False) and "INSTEP_SINGLE_GPU=1" in train(False)
        assert "stage=1 needs" in train(True, stage=1)
        check_more()
        torch.distributed.destroy_process_group()
        print("checked")
"""
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}


@pytest.mark.slow
def test_torchrun_works_with_ddp_and_says_how_without(tmp_path, device):
    with_mpi4py = """
        def check_more():
            from mpi4py import MPI
            assert "mpirun" in train(False, communicator=MPI.COMM_WORLD)

        check()
    """
    pytest.importorskip("mpi4py")
    path = script(tmp_path, BESIDE_DDP, with_mpi4py)
    torchrun = "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    job = jobs.run(sys.executable, "-m", *torchrun, *meeting, path, device, env=LOOPBACK)
    assert (job.status, job.stdout.count("checked")) == (0, 2), job.output


@pytest.mark.slow
def test_so_does_spawn_and_fsdp_is_refused(tmp_path):
    spawning = f"""
        def check_more():
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
            first, second, third = (torch.nn.Linear(4, 4) for _ in range(3))
            cpu = torch.device("cpu")
            for model in (
                fully_shard(first, mesh=init_device_mesh("cpu", (2,))),
                FullyShardedDataParallel(second, device_id=cpu),
                FullyShardedDataParallel(third, device_id=cpu, use_orig_params=True),
            ):
                try:
                    instep.torch.AdamW(model.parameters())
                except instep.Error as error:
                    print(error)

        def run(rank):
            check(init_method={(tmp_path / "store").as_uri()!r}, rank=rank, world_size=2)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(run, nprocs=2)
    """
    job = jobs.run(sys.executable, script(tmp_path, BESIDE_DDP, spawning), "cpu", env=LOOPBACK)
    assert (job.status, job.stdout.count("checked")) == (0, 2), job.output
    refusals = "is a DTensor, as FSDP makes", "is sharded by FSDP"
    assert [job.stdout.count(each) for each in refusals] == [2, 4], job.output
