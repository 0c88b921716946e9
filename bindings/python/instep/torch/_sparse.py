"""SparseAdam, whose time and traffic follow the rows that a step touches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from instep import _abi
from instep._library import library
from instep._options import number
from instep._world import World
from instep.errors import ArgumentError, UnsupportedError
from instep.torch._attributes import Common
from instep.torch._binding import Binding, Entry
from instep.torch._feed import Feed
from instep.torch._memory import DTYPES, memory_of
from instep.torch._optimizer import Optimizer, defaults_from
from instep.torch._rule import Rule
from instep.torch._slot import Slot

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from instep._options import Keywords


class Room(NamedTuple):
    """The sparse gradients that a table is set up for."""

    rows: int = 1024
    depth: int = 1
    """How many of its dimensions together number a row."""

    def grown_to(self, rows: int, depth: int) -> Room:
        """It grows by much, as each time the state has to move."""
        return Room(self.rows if rows <= self.rows else 2 * rows, max(self.depth, depth))


class SparseAdam(Optimizer):
    """torch.optim.SparseAdam. With several ranks it takes the mean of their gradients."""

    _rule = Rule("sparse_adam", any_order=False, takes_complex=False)
    _rooms = Common[dict[Tensor, Room] | None]()

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        **keywords: Unpack[Keywords],
    ) -> None:
        if number("lr", lr) == 0:
            raise ArgumentError("lr is 0; it must be positive")
        if keywords.get("reproducible"):
            raise UnsupportedError("SparseAdam does not support reproducible=True; use Adam")
        super().__init__(params, defaults_from(locals()), keywords)

    def _check_parameter(self, parameter: Tensor, name: str) -> None:
        super()._check_parameter(parameter, name)
        if parameter.is_sparse:
            raise ArgumentError(f'"{name}" is sparse; SparseAdam requires dense parameter tensors')

    def _choose(self, device: torch.device, entries: Sequence[Entry]) -> tuple[World, Feed]:
        world, _ = super()._choose(device, entries)
        return world, _RowFeed(self._rule, self._rooms or {})

    @contextmanager
    def _own_weights(self) -> Iterator[None]:
        """A checkpoint has each table in its own shape, and so at a depth of 1."""
        with super()._own_weights():
            if any(room.depth > 1 for room in (self._rooms or {}).values()):
                self._rooms = None
                self._unbind()
            yield

    def _has_other_ranks(self) -> bool:
        return self._binding is not None and self._binding.engine.world.ranks > 1

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """A GradScaler then shows itself to the step."""
        return self._has_other_ranks() or super()._step_supports_amp_scaling

    def _begin_step(self) -> Binding:
        feed = self._bind_to_train().feed
        assert isinstance(feed, _RowFeed)
        if hasattr(self, "found_inf") and self._has_other_ranks():
            raise UnsupportedError(
                "with several ranks SparseAdam does not support GradScaler, which would see only "
                "each rank's own overflows; use bf16, or Adam"
            )
        before = feed.rooms
        # A greater depth makes more rows of some gradients, so one round may not do.
        while (rooms := feed.rooms_needed()) != feed.rooms:
            feed.rooms = rooms
        if rooms != before:
            self._rooms = rooms
            del feed  # It keeps the old engine's memory.
            self._unbind()
        return super()._begin_step()


class _RowFeed(Feed):
    """The step reads each `p.grad`, on any number of ranks."""

    def __init__(self, rule: Rule, rooms: dict[Tensor, Room]) -> None:
        super().__init__(rule)
        self.rooms = rooms

    def adjust(self, options: _abi.OptimizerOptions) -> None:
        """A table's weights stay whole, and PyTorch's, so stage 3 is stage 2 to it."""
        options.stage = min(options.stage, 2)

    def members(self, slot: Slot) -> dict[str, Any]:
        if slot.frozen:
            return {}
        room = self.rooms.setdefault(slot.parameter, Room())
        rows = math.prod(slot.shape[: room.depth])
        return {"shape": (rows, *slot.shape[room.depth :]), "gradient_rows": room.rows}

    def rooms_needed(self) -> dict[Tensor, Room]:
        """For the present gradients of all ranks. Collective."""
        own = [each for slot in self.slots for each in self._need(slot)]
        needs = self.engine.world.reduce(_abi.MAX, own)
        rooms = dict(self.rooms)
        for index, slot in enumerate(self.slots):
            rows, depth, is_dense = map(int, needs[3 * index : 3 * index + 3])
            if is_dense:
                raise UnsupportedError(
                    f'SparseAdam does not support dense gradients, and "{slot.name}" has one; '
                    "use Adam for it"
                )
            rooms[slot.parameter] = rooms[slot.parameter].grown_to(rows, depth)
        return rooms

    def _need(self, slot: Slot) -> tuple[int, int, bool]:
        gradient = slot.parameter.grad
        if gradient is None or not gradient.is_sparse:
            return 0, 0, gradient is not None
        return gradient._nnz() * self._spread(slot, gradient), gradient.sparse_dim(), False

    def _spread(self, slot: Slot, gradient: Tensor) -> int:
        """How many of the table's rows each of the gradient's is."""
        return math.prod(slot.shape[gradient.sparse_dim() : self.rooms[slot.parameter].depth])

    def report(self) -> list[Tensor]:
        present = [slot for slot in self.slots if slot.parameter.grad is not None]
        for slot in present:
            indexes, values = self._rows(slot)
            self.engine.call(
                library.optimizer_sparse_gradient_ready,
                slot.number,
                _describe(indexes, _abi.INT64),
                _describe(values, DTYPES[values.dtype]),
            )
        return [slot.parameter for slot in (self.slots if self.engine.world.ranks > 1 else present)]

    def _rows(self, slot: Slot) -> tuple[Tensor, Tensor]:
        """They need not be coalesced, which would wait for the device."""
        assert slot.parameter.grad is not None
        gradient = slot.parameter.grad.detach()
        coordinates = gradient._indices()
        indexes = coordinates[0] if len(coordinates) else coordinates.sum(0)
        for size, coordinate in zip(slot.shape[1:], coordinates[1:], strict=False):
            indexes = indexes * size + coordinate
        if (spread := self._spread(slot, gradient)) != 1:
            indexes = indexes[:, None] * spread + torch.arange(spread, device=indexes.device)
        shape = indexes.numel(), *slot.shape[self.rooms[slot.parameter].depth :]
        values = gradient._values().to(slot.gradient_dtype).reshape(shape)
        return indexes.flatten().contiguous(), values.contiguous()


def _describe(tensor: Tensor, dtype: int) -> _abi.Tensor:
    return _abi.Tensor(memory_of(tensor), dtype, tensor.dim(), tuple(tensor.shape))
