"""An optimizer's parameter groups, registered with an engine."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from instep import _abi
from instep._engine import Engine
from instep._library import library
from instep._options import WRAPPERS, Options
from instep._world import World
from instep.errors import ArgumentError, OutOfMemoryError, UnsupportedError
from instep.torch._feed import Feed
from instep.torch._memory import use_current_stream
from instep.torch._slot import Slot, objection_to
from instep.torch._survey import Survey

Group = dict[str, Any]

# A parameter is staged once it has moved so often, each time within so many steps of the last. SAM
# and pruning assign `.data` in every step, and a new binding takes all state through the host.
_RESTLESS_MOVES, _RESTLESS_STEPS = 3, 100


class Entry(NamedTuple):
    """A parameter's place in `param_groups`."""

    parameter: Tensor
    name: str
    group: int


def list_entries(groups: Sequence[Group]) -> list[Entry]:
    """A parameter without a name is called by its index in the state dict."""
    entries: dict[str, Entry] = {}
    for number, group in enumerate(groups):
        names = group.get("param_names", ())
        has_names = len(names) == len(group["params"])
        for index, parameter in enumerate(group["params"]):
            name = (has_names and names[index]) or f"parameter {len(entries)}"
            while name in entries:  # Two models may each have a "weight".
                name = f"{name} ({len(entries)})"
            entries[name] = Entry(parameter, name, number)
    return list(entries.values())


def is_trained(parameter: Tensor) -> bool:
    return parameter.requires_grad or parameter.grad is not None


def hyperparameters(names: Iterable[str], group: Group) -> Group:
    """Leaves out what schedulers and scripts keep in the group."""
    given = {name: group[name] for name in chain(names, WRAPPERS) if name in group}
    if given.get("nesterov") and given.get("momentum") == 0:
        given["nesterov"] = False  # It comes to the same, and the library's SGD insists.
    return given


class Binding:
    """Parameters and groups can be added to it. After any other change it must be replaced."""

    def __init__(self, world: World, device: torch.device, feed: Feed, options: Options) -> None:
        struct = options.to_struct()
        feed.adjust(struct)
        self.engine = Engine(world, struct)
        self.device = device
        self.feed = feed
        self.slots: dict[Tensor, Slot] = {}
        self.shows_average = False
        self.keeps_remainders = struct.master != _abi.MASTER_NONE
        self.moves: dict[Tensor, int] = {}
        """From the `count_moves` of the one that it replaces."""
        self._uses = 0
        self._listed: list[list[Tensor]] = []
        self.fixed: list[Group] = []
        """For each group, what it had of the rule's `fixed_at_commit`."""
        self._left_out: list[Tensor] = []
        self._watched: list[Slot] = []
        self._versions: Sequence[int] = ()
        self._index([])

    # ---- Following the groups

    def is_current(self, groups: Sequence[Group]) -> bool:
        """Every step asks this, so it only looks at what a change would show in."""
        lists = [group["params"] for group in groups]
        return (
            list(map(len, lists)) == list(map(len, self._listed))
            and all(map(is_, chain.from_iterable(lists), chain.from_iterable(self._listed)))
            and self._survey.weights() == self._found
            and not any(map(Slot.has_moved, self.staged))
            and not any(map(is_trained, self._untrained))
            and not self._changed_fixed(groups)
        )

    def _changed_fixed(self, groups: Sequence[Group]) -> list[str]:
        pairs = zip(self.fixed, groups, strict=False)
        return [name for old, new in pairs for name in old if new.get(name) != old[name]]

    def can_grow_to(self, groups: Sequence[Group]) -> bool:
        if self._changed_fixed(groups):
            return False
        places = {entry.parameter: (entry.name, entry.group) for entry in list_entries(groups)}
        return len(groups) >= len(self._listed) and not any(
            places.get(parameter) != (slot.name, slot.group)
            or slot.has_moved()
            or (slot.frozen and is_trained(parameter))
            for parameter, slot in self.slots.items()
        )

    def count_moves(self) -> dict[Tensor, int]:
        """How often each parameter has moved of late."""
        before = self.moves if self._uses < _RESTLESS_STEPS else {}
        return {key: before.get(key, 0) + slot.has_moved() for key, slot in self.slots.items()}

    def check_can_change(self) -> None:
        """Before it is replaced."""

    def grow_to(
        self,
        groups: Sequence[Group],
        entries: Iterable[Entry],
        names: Iterable[str],
        trained: set[Tensor],
    ) -> None:
        """Registers what is new, and commits. If this fails, the binding must be replaced.

        `entries` is in the order of the forward pass, and `names` are the rule's hyperparameters.
        """
        for _ in groups[len(self._listed) :]:
            self.engine.add_group(self.feed.rule.name)
        self._left_out = []
        seen: set[Tensor] = set()
        for entry in entries:
            if entry.parameter in seen:
                raise UnsupportedError(f'"{entry.name}" is in the optimizer twice')
            seen.add(entry.parameter)
            if entry.parameter not in self.slots:
                self._add(entry, frozen=entry.parameter not in trained)
        self._listed = [list(group["params"]) for group in groups]
        fixed = self.feed.rule.fixed_at_commit
        self.fixed = [{name: group[name] for name in fixed if name in group} for group in groups]
        self.set_hyperparameters(groups, names)
        self._index(groups)
        self.feed.attach(self.engine, [slot for slot in self.slots.values() if not slot.frozen])

    def _add(self, entry: Entry, frozen: bool) -> None:
        parameter = entry.parameter
        if frozen and (objection_to(parameter) or parameter.device != self.device):
            self._left_out.append(parameter)  # As a quantised base model is.
            return
        slot = self._make_slot(entry, frozen)
        if parameter.device != self.device:
            raise UnsupportedError(
                f'"{entry.name}" is on {parameter.device}, and other parameters are on '
                f"{self.device}; make one optimizer for each device"
            )
        members = slot.members() | self.feed.members(slot)
        try:
            slot.number = self.engine.add_parameter(slot.key(), **members)
        except ArgumentError:  # As for memory that overlaps another's.
            if not frozen:
                raise
        if slot.number == len(self.slots):
            self.slots[parameter] = slot
        elif frozen:
            self._left_out.append(parameter)
        else:
            twin = list(self.slots.values())[slot.number]
            raise UnsupportedError(
                f'"{slot.name}" and "{twin.name}" are two tensors with the same memory; to tie '
                "them, use one Parameter in both places"
            )

    def _make_slot(self, entry: Entry, frozen: bool) -> Slot:
        slot = Slot(*entry, frozen=frozen, any_order=self.feed.rule.any_order)
        if self.moves.get(entry.parameter, 0) >= _RESTLESS_MOVES and not slot.is_staged:
            slot.stage()
        return slot

    def _index(self, groups: Sequence[Group]) -> None:
        slots = self.slots.values()
        in_place = [slot.parameter for slot in slots if slot.has_weights and not slot.is_staged]
        self._survey = Survey(in_place)
        self._found = self._survey.weights()
        self._untrained = self._left_out + [slot.parameter for slot in slots if slot.frozen]
        self.staged = [slot for slot in slots if slot.is_staged]
        self._watch_weights(groups)

    def _watch_weights(self, groups: Sequence[Group]) -> None:
        """An edit that has not been noticed yet still will be."""
        known = dict(zip(self._watched, self._versions, strict=True))
        slots = self.slots.values()
        self._watched = [it for it in slots if it in known or self._depends_on_weights(it, groups)]
        self._watch = Survey([slot.parameter for slot in self._watched])
        self._versions = array("q", map(known.get, self._watched, self._watch.versions()))

    @property
    def derives_from_weights(self) -> bool:
        """Whether any state does."""
        return bool(self._watched)

    def _depends_on_weights(self, slot: Slot, groups: Sequence[Group]) -> bool:
        has_version = not slot.parameter.is_inference()
        return (has_version and not slot.frozen) and (
            (slot.weights.itemsize == 2 and self.keeps_remainders)
            or self.feed.rule.remembers_weights
            or bool(groups[slot.group].get("lookahead_steps"))
        )

    def set_hyperparameters(self, groups: Sequence[Group], names: Iterable[str]) -> None:
        """Also commits, if that is due."""
        for number, group in enumerate(groups):
            self.engine.set_spelled(number, self.feed.rule.name, hyperparameters(names, group))
        if self.engine.needs_commit():
            self._commit()
            self._watch_weights(groups)

    def _commit(self) -> None:
        self.feed.interrupt()
        staged = [slot for slot in self.slots.values() if slot.is_staged]
        self.use_current_stream()
        for slot in staged:
            slot.stage_in()
        try:
            self.engine.commit()
        except OutOfMemoryError:
            torch.cuda.empty_cache()  # PyTorch may hold all that is free.
            self.engine.commit()
        for slot in staged:
            slot.stage_out()  # They are now rank 0's.

    # ---- Around a call that uses the weights

    def use_current_stream(self) -> None:
        use_current_stream(self.engine.world, self.device)

    def lend_weights(self) -> None:
        """Before the library reads or writes them."""
        self._uses += 1
        self.use_current_stream()
        for slot in self.staged:
            slot.stage_in()
        versions = self._watch.versions()
        if versions != self._versions:
            self.forget_weights(self._edited(versions))
            self._versions = versions

    def _edited(self, versions: Sequence[int]) -> Iterator[Slot]:
        for slot, now, before in zip(self._watched, versions, self._versions, strict=True):
            if now != before:
                yield slot

    def forget_weights(self, slots: Iterable[Slot]) -> None:
        """Drops what the library has derived from weights that have since been edited."""
        for slot in slots:
            if slot.is_staged and not slot.has_moved():
                slot.stage_in()
            self.engine.call(library.optimizer_parameter_changed, slot.number)

    def follow_moves(self) -> None:
        """Gives the library's weights to the parameters that have left them, as by `to()`."""
        for slot in self.slots.values():
            is_behind = slot.has_weights and not slot.frozen and slot.has_moved()
            if is_behind and slot.parameter.shape == slot.shape and not slot.is_lost():
                slot.stage_out()

    def take_weights_back(self, changed: list[Tensor]) -> None:
        """After the library has written them. Autograd hears of that, as of any in-place change."""
        for slot in self.staged:
            slot.stage_out()
        torch.autograd.graph.increment_version(changed)
        self.note_versions()

    def note_versions(self) -> None:
        self._versions = self._watch.versions()
