"""How this process was launched, and how it ends."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple, NoReturn

from instep.errors import ArgumentError, Error, MismatchError

EXIT_PREEMPTED = 75
"""The exit status of a job that has saved, and wants to go on later."""

HOW_TO_LAUNCH = "launch with `mpirun -n N python ...` or `srun --mpi=pmix python ...`"

# As the library has them. The innermost comes first: mpirun may run inside a Slurm step.
_MPI_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


class Launch(NamedTuple):
    rank: int = 0
    ranks: int = 1
    has_mpi: bool = False
    """Whether the ranks can find each other through MPI. Those of torchrun cannot."""


def trains_alone() -> bool:
    """Whether INSTEP_SINGLE_GPU says so."""
    text = os.environ.get("INSTEP_SINGLE_GPU", "")
    yes, no = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    if text.strip().lower() not in ("", *yes, *no):
        raise ArgumentError(f'INSTEP_SINGLE_GPU is "{text}"; it accepts {", ".join(yes + no)}')
    return text.strip().lower() in yes


def number_in(variable: str) -> int:
    """A launcher's variable is not ours, so one that cannot be read counts as unset."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def find_launch() -> Launch:
    if trains_alone():
        return Launch()
    by_torch = Launch(number_in("RANK"), max(number_in("WORLD_SIZE"), 1))
    for ranks, rank in _MPI_LAUNCHERS:
        if number_in(ranks) > 0:
            by_mpi = Launch(number_in(rank), number_in(ranks), has_mpi=number_in(ranks) > 1)
            # A script may set WORLD_SIZE for its own tasks; or each task may start several.
            is_nested = "TORCHELASTIC_RUN_ID" in os.environ or by_torch.ranks > by_mpi.ranks
            return by_torch if is_nested and by_torch.ranks > 1 else by_mpi
    return by_torch


def check_joined(communicator: Any, processes: int = 1, remedy: str = "") -> None:
    """That MPI joins all that were launched, and at least `processes`."""
    launch = find_launch()
    processes = max(processes, launch.ranks)
    if communicator is None:
        joined = launch.ranks if launch.has_mpi else 1
    else:  # It may be of one rank on purpose, but only the whole job shows that.
        joined = sys.modules["mpi4py.MPI"].COMM_WORLD.Get_size()
    if processes > joined and not trains_alone():
        raise MismatchError(
            f"this is one of {processes} processes that MPI does not join, as under torchrun, so "
            "each would train a model of its own. To let instep average the gradients, "
            f"{HOW_TO_LAUNCH}.{remedy} If you average them yourself, or want separate models, set "
            "INSTEP_SINGLE_GPU=1"
        )


# ---- The end


class Ending:
    """Ends the whole job when this rank fails, as the others would wait for it."""

    def __init__(self, abort: Callable[[int], None], take_leave: Callable[[], None]) -> None:
        self._abort = abort
        self._take_leave = take_leave
        self._process = os.getpid()
        self._status = 0
        self._print_exception, sys.excepthook = sys.excepthook, self._on_exception
        sys.exit = self._make_exit()
        atexit.register(self._on_exit)

    def _make_exit(self) -> Callable[..., NoReturn]:
        """An exit handler is not told the status, and a SystemExit may yet be caught."""
        ending = self

        class Exit(SystemExit):
            def __getattribute__(self, name: str) -> Any:
                value = super().__getattribute__(name)
                # Only the interpreter asks from outside any frame, and it then exits.
                if name == "code" and sys._getframe().f_back is None:
                    ending._status = value if isinstance(value, int) else int(value is not None)
                return value

        plain_exit = sys.exit

        def exit_job(status: Any = None, /) -> NoReturn:
            # Threads end quietly only by a SystemExit that is of just that class.
            if status in (None, 0) or threading.current_thread() is not threading.main_thread():
                plain_exit(status)
            raise Exit(status)

        return exit_job

    def _on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            self._print_exception(kind, error, trace)
        finally:
            if os.getpid() == self._process:
                self._fail(128 + signal.SIGINT if kind is KeyboardInterrupt else 1)

    def _on_exit(self) -> None:
        if os.getpid() != self._process:
            return
        if self._status % 256 not in (0, EXIT_PREEMPTED):
            self._fail(self._status % 256)
        try:
            self._take_leave()
        except Error as error:
            self._on_exception(type(error), error, None)

    def _fail(self, status: int) -> None:
        for stream in sys.stdout, sys.stderr:
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        self._abort(status)
