"""The optimizer of a distributed training job. Import `instep.torch` or `instep.numpy`."""

from instep._engine import Footprint, Statistics
from instep._job import EXIT_PREEMPTED
from instep._library import library as _library
from instep._ranks import all_reduce, barrier, rank, ranks, should_stop, stop_on_signal
from instep.errors import Error

__all__ = [
    "EXIT_PREEMPTED",
    "Error",
    "Footprint",
    "Statistics",
    "__version__",
    "all_reduce",
    "barrier",
    "rank",
    "ranks",
    "should_stop",
    "stop_on_signal",
]

__version__: str = _library.version().decode()
