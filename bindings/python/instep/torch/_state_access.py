"""A binding's arrays and counters. Arrays are flat tensors, in the library's order."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from instep import _abi
from instep._engine import Counters
from instep._library import c_text, library
from instep.errors import OrderError
from instep.torch._binding import Binding
from instep.torch._memory import TORCH_DTYPES, view
from instep.torch._slot import Slot

MASTER = "master"

Fetch = Callable[[Slot, str], Tensor | None]
"""Gives one of a slot's arrays, or None to leave it out."""


class Access:
    def __init__(self, binding: Binding, is_offloaded: bool, is_dealt: bool) -> None:
        self.binding = binding
        self.engine = binding.engine
        self.is_sharded = (self.engine.world.ranks if is_dealt else self.engine.shard_ranks()) > 1
        self.parameters: list[Tensor] = []
        """All of the optimizer's, as the binding last saw them."""
        self.slots: dict[Tensor, Slot] = {}
        """Of those that it keeps state for."""
        self.started: set[Tensor] = set()
        """Those that were given state, which they have even if they count no step."""
        self.counters: Counters = {}
        self.gathered: dict[tuple[int, str], Tensor] = {}
        self._is_offloaded = is_offloaded
        self._arrays: dict[int, dict[str, _abi.StateArray]] = {}
        self._listed_at = self.engine.commits
        self._views: dict[tuple[int, str], tuple[int, Tensor]] = {}  # With their addresses.

    def read_counters(self) -> None:
        """Comes before any other read. It waits for the device."""
        self.binding.use_current_stream()
        self.counters = self.engine.read_counters()

    def notice_edits(self) -> None:
        """Of the weights, so that what is read fits them."""
        if not self.is_sharded and not any(map(Slot.has_moved, self.binding.staged)):
            self.binding.lend_weights()

    def arrays(self, slot: Slot) -> dict[str, _abi.StateArray]:
        """L-BFGS's pairs may be missing, as they come without a commit."""
        if self._listed_at != self.engine.commits:
            self._arrays, self._listed_at = {}, self.engine.commits
        if slot.number not in self._arrays:
            self._arrays[slot.number] = self.engine.state_arrays(slot.number)
        return self._arrays[slot.number]

    def _describe(self, slot: Slot, name: str) -> _abi.StateArray:
        arrays = self.arrays(slot)
        return arrays[name] if name in arrays else arrays["last_point"]

    def has_remainders(self, slot: Slot) -> bool:
        return slot.parameter.dtype.to_real().itemsize == 2 and self.binding.keeps_remainders

    def _known_view(self, slot: Slot, name: str) -> Tensor | None:
        """`share_memory_()` takes a view elsewhere, as when a state dict is sent to a process."""
        address, flat = self._views.get((slot.number, name), (0, None))
        return flat if flat is not None and flat.data_ptr() == address else None

    def _view(self, slot: Slot, name: str) -> Tensor | None:
        flat = self._known_view(slot, name)
        if flat is None and self._describe(slot, name).has_view:
            found = _abi.Tensor()
            self.engine.call(library.optimizer_view_state, slot.number, c_text(name), found)
            flat = view(found.memory, found.dtype, self.binding.device, self.engine)
            self._views[slot.number, name] = flat.data_ptr(), flat
        return flat

    def is_view(self, slot: Slot, name: str, tensor: object) -> bool:
        flat = self._known_view(slot, name)
        return flat is not None and torch.is_tensor(tensor) and _is_within(tensor, flat)

    # ---- Reading

    def own_part(self, slot: Slot, name: str) -> Tensor:
        """On the host. What other ranks hold is zeros."""
        array = self._describe(slot, name)
        make = torch.empty if array.own_count == array.count else torch.zeros
        values = make(array.count, dtype=TORCH_DTYPES[array.dtype], device="cpu")
        start = values.data_ptr() + array.own_begin * values.itemsize
        place = slot.number, c_text(name), array.dtype, array.own_count, start
        self.engine.call(library.optimizer_read_own_state, *place)
        return values

    def live(self, slot: Slot, name: str) -> Tensor | None:
        """A Fetch that gives a view if there is one, and nothing that is sharded."""
        if self.is_sharded:
            return None
        if (flat := self._view(slot, name)) is not None:
            return flat
        values = self.own_part(slot, name)
        return values if self._is_offloaded else values.to(self.binding.device)

    def copy(self, slot: Slot, name: str) -> Tensor | None:
        """A Fetch that gives a copy on the host, and never communicates."""
        if name == MASTER and self.binding.shows_average:
            return None
        if name == MASTER and slot.is_lost():
            dtype = TORCH_DTYPES[self._describe(slot, name).dtype]
            return slot.weights.flatten().to("cpu", dtype, copy=True)
        if not self.is_sharded:
            return self.own_part(slot, name)
        if (slot.number, name) not in self.gathered:
            raise OrderError(
                "the optimizer's state is sharded, so this rank has only a part. Call "
                "optimizer.consolidate_state_dict() on every rank first, or save a checkpoint with "
                "optimizer.save(folder) on every rank"
            )
        return self.gathered[slot.number, name]

    def gather(self, keeps: bool, with_weights: bool) -> None:
        """Makes `copy` work on the ranks that keep what they get. Collective."""
        self.gathered = {}
        self.binding.use_current_stream()
        for slot in self.slots.values() if self.is_sharded else ():
            needs_master = (with_weights or self.has_remainders(slot)) and not slot.is_lost()
            for name, array in self.engine.state_arrays(slot.number).items():
                if name != MASTER or (needs_master and not self.binding.shows_average):
                    values = torch.empty(array.count, dtype=TORCH_DTYPES[array.dtype], device="cpu")
                    place = slot.number, array.name, array.dtype, array.count, values.data_ptr()
                    self.engine.call(library.optimizer_read_state, *place)
                    if keeps:
                        self.gathered[slot.number, name] = values

    # ---- Writing

    def reset(self, slot: Slot) -> None:
        self.engine.call(library.optimizer_reset_state, slot.number)
        self.started.discard(slot.parameter)

    def write(self, slot: Slot, name: str, values: Tensor) -> None:
        """Takes real values in the library's order, of any shape, type and device."""
        if (flat := self._view(slot, name)) is not None:
            target = flat.view(values.shape)
            is_itself = values.data_ptr() == flat.data_ptr() and values.is_contiguous()
            target.copy_(values.clone() if _is_within(values, flat) and not is_itself else values)
            return
        dtype = self._describe(slot, name).dtype
        on_host = values.to("cpu", TORCH_DTYPES[dtype]).resolve_neg().contiguous()
        given = dtype, on_host.numel(), on_host.data_ptr()
        if name == MASTER:
            self.engine.call(library.optimizer_offer_master, slot.number, *given)
        else:
            self.engine.call(library.optimizer_write_state, slot.number, c_text(name), *given)


def _is_within(tensor: Tensor, flat: Tensor) -> bool:
    return (
        tensor.layout == torch.strided
        and tensor.device == flat.device
        and 0 <= tensor.data_ptr() - flat.data_ptr() < flat.nbytes
    )
