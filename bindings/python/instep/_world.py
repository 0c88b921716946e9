"""The ranks of a job, each with its device."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref
from typing import Any

from instep import _abi
from instep._library import c_text, library


class World:
    """An instep_world. The library lets one thread at a time use it, so calls go through `call`."""

    def __init__(self, backend: int, device: str | None, *, alone: bool, threads: int = 0) -> None:
        options = _abi.WorldOptions(
            backend=backend,
            device=None if device is None else c_text(device),
            single_gpu=_abi.ON if alone else 0,
            threads=threads,
        )
        self.handle = _abi.handle()
        library.world_create(options, byref(self.handle))
        self.device = _abi.handle(library.world_device(self.handle))
        self.rank: int = library.world_rank(self.handle)
        self.ranks: int = library.world_ranks(self.handle)
        self._lock = threading.RLock()
        self._process = os.getpid()
        weakref.finalize(self, _destroy, self._process, library.world_destroy, self.handle)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        with self._lock:
            return function(*arguments)

    @contextmanager
    def calling_back(self) -> Iterator[None]:
        """Within a callback from `call`: lets other threads in, as autograd's must be."""
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()

    def destroy_with(self, owner: object, destroy: Callable[..., None], handle: object) -> None:
        """Has `destroy(handle)` called when `owner` is collected, or at the exit."""
        weakref.finalize(owner, _destroy, self._process, self.call, destroy, handle)

    def set_stream(self, stream: int) -> None:
        self.call(library.cuda_set_stream, self.device, stream)


def _destroy(process: int, destroy: Callable[..., None], *arguments: object) -> None:
    # A forked child, such as a data loader's worker, has only copies of the handles.
    if os.getpid() == process:
        destroy(*arguments)


_worlds: dict[tuple[int, str | None, bool], World] = {}


def find_world(backend: int, device: str | None, *, alone: bool, threads: int = 0) -> World:
    """The process's world of that kind. It lasts until the exit, as MPI can start only once."""
    key = (backend, device, alone)
    if key not in _worlds:
        _worlds[key] = World(backend, device, alone=alone, threads=threads)
    return _worlds[key]
