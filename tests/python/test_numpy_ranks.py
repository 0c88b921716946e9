"""instep.numpy on three ranks, against one process that has all their gradients."""

import sys

import numpy as np
from instep.errors import ArgumentError
from instep.numpy import Optimizer
from scenarios import Scenarios, in_a_rank, rank, size

if not in_a_rank:  # The ranks are spared pytest's import.
    import pytest

    pytest.importorskip("mpi4py")

scenario = Scenarios(__name__)


def draw(*seed):
    random = np.random.default_rng(seed)
    return {"w": random.normal(size=(150, 70)), "b": random.normal(size=5)}


def mean(gradients):
    return {name: np.mean([each[name] for each in gradients], axis=0) for name in ("w", "b")}


def assert_close(ours, theirs):
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], 0, 1e-12, err_msg=name)


def refusal_of(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return error
    raise AssertionError("it was not refused")


@scenario(stage=[0, 1, 2], micro_batches=[1, 2])
def the_step_takes_the_mean_from_rank_0s_weights(stage, micro_batches):
    weights, expected = draw(rank()), draw(0)
    optimizer = Optimizer(
        "sgd", weights, lr=0.1, momentum=0.5, stage=stage, micro_batches=micro_batches
    )
    assert (optimizer.rank, optimizer.ranks) == (rank(), size()), "the place in the job"
    momentum = {"w": 0, "b": 0}
    for step in range(3):
        gradients = [draw(1, step, index) for index in range(size() * micro_batches)]
        *earlier, last = gradients[rank() :: size()]
        for each in earlier:
            optimizer.accumulate(each)
        optimizer.step(last)
        for name, gradient in mean(gradients).items():
            momentum[name] = 0.5 * momentum[name] + gradient
            expected[name] -= 0.1 * momentum[name]
    assert_close(weights, expected)
    assert_close({name: optimizer.state(name)["momentum_buffer"] for name in weights}, momentum)
    is_sharded = optimizer.footprint().state < weights["w"].nbytes
    assert is_sharded == (stage > 0), optimizer.footprint()
    assert "torch" not in sys.modules, "PyTorch was imported"


@scenario
def an_absent_gradient_is_zeros_and_a_wrong_one_can_be_corrected():
    w = np.zeros(2)
    optimizer = Optimizer("sgd", w, lr=1)
    if rank() == 1:
        assert isinstance(refusal_of(optimizer.step, np.ones(3)), ArgumentError), "the wrong error"
    optimizer.step([[3, 6] if rank() == 1 else None])
    np.testing.assert_allclose(w, [-1, -2])


@scenario
def lbfgs_minimises_the_mean_loss_and_survives_one_ranks_failure():
    w = np.zeros(1)
    optimizer = Optimizer("lbfgs", w)
    failure = refusal_of(optimizer.step_with_closure, lambda: (1 / (rank() - 2), w))
    assert isinstance(failure, ZeroDivisionError) == (rank() == 2), repr(failure)
    loss = optimizer.step_with_closure(lambda: ((w - rank()) ** 2, 2 * (w - rank())))
    np.testing.assert_allclose([loss, w[0]], [5 / 3, 1])


@scenario
def one_rank_goes_on_with_the_bits_of_three(tmp_path):
    from mpi4py import MPI

    def start(**keywords):
        weights = draw(0)
        return weights, Optimizer("adamw", weights, max_grad_norm=1, reproducible=True, **keywords)

    ours, together = start(stage=2)
    theirs, alone = start(communicator=MPI.COMM_SELF, micro_batches=size())
    together.step(draw(1, rank()))
    together.save(tmp_path)
    alone.load(tmp_path)

    together.step(draw(2, rank()))
    for index in range(size() - 1):
        alone.accumulate(draw(2, index))
    alone.step(draw(2, size() - 1))
    np.testing.assert_equal(ours, theirs)


@scenario
def a_communicator_keeps_its_ranks_apart():
    from mpi4py import MPI

    w = np.zeros(1)
    optimizer = Optimizer("sgd", w, lr=1, communicator=MPI.COMM_WORLD.Split(rank() // 2))
    optimizer.step([[rank()]])
    np.testing.assert_equal([optimizer.ranks, w[0]], [2, -0.5] if rank() < 2 else [1, -2])


test_three_ranks = scenario.test(ranks=3)
