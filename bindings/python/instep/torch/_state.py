"""`optimizer.state`: a dict that shows the library's state, and takes a script's edits to it.

The table holds only what the script has been shown or has given. A parameter's entry is one of:

    in the table, with marks      shown: what differs from the marks is an edit
    in the table, without marks   waiting to be written, as after a load
    only marks                    deleted
    neither                       in the library alone

Before a step the table is written to the library. After it, the entries that the script still
holds are brought up to date and the rest are dropped, so that later steps have nothing to do.

A state dict is lent the same entries, as with torch.optim, which costs no copy. But scripts keep
state dicts for long, and to bring one up to date would slow every step. So the next step cuts it
loose, with copies on the host.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from instep import _abi
from instep._engine import Counters
from instep._options import Options
from instep.torch._binding import Binding, Group, list_entries
from instep.torch._rule import Rule
from instep.torch._slot import Slot, objection_to
from instep.torch._state_access import MASTER, Access
from instep.torch._state_format import Format, Place, Values
from instep.torch._state_lbfgs import LbfgsFormat
from instep.torch._state_marks import Mark, is_held
from instep.torch._state_shampoo import ShampooFormat

Table = MutableMapping[Any, Any]
Groups = Sequence[Group]

_HOST = torch.device("cpu")
_FORMATS: dict[str, type[Format]] = {
    "lbfgs": LbfgsFormat,
    "shampoo": ShampooFormat,
    "soap": ShampooFormat,
}


@contextmanager
def _plain_tensors() -> Iterator[None]:
    """Whatever mode the script is in, state has versions and no history."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class _ShardedEntry(dict[str, Any]):
    def __missing__(self, key: str) -> None:
        raise KeyError(
            f"{key!r}; the arrays of sharded state are not in optimizer.state, but in state_dict() "
            "after optimizer.consolidate_state_dict() on every rank"
        )


class State:
    def __init__(self, rule: Rule, options: Options) -> None:
        self._format = _FORMATS.get(rule.name, Format)(rule, options)
        self._is_offloaded = bool(options.offload)
        self._access: Access | None = None
        self._table: Table = defaultdict(dict)
        self._marks: dict[Tensor, dict[str, Mark]] = {}
        self._is_complete = False  # The table shows every entry.
        self._is_replaced = False  # What the table lacks is to be reset.
        self._is_touched = False  # The table may hold something to write.
        self._is_lent = False  # Only state dicts hold its entries.
        self._commits = 0
        self._on_host: set[Tensor] = set()  # Waiting, and not yet seen by the script.
        self._masters: dict[Tensor, Tensor] = {}  # Waiting.
        self._foreign: dict[Tensor, Values] = {}  # Of dropped entries: the script's own keys.
        self.totals: dict[str, float] = {}
        """The whole optimizer's counters, while there is no engine to hold them."""

    def _places(self, groups: Groups) -> dict[Tensor, Place]:
        slots = self._access.slots if self._access else {}
        places = {
            parameter: Place(parameter, name, groups[number], slots.get(parameter))
            for parameter, name, number in list_entries(groups)
        }
        for slot in slots.values():  # It may have been removed, and its group with it.
            if slot.parameter not in places:
                group = groups[slot.group] if slot.group < len(groups) else {}
                places[slot.parameter] = Place(slot.parameter, slot.name, group, slot)
        return places

    def _is_kept(self, place: Place) -> bool:
        return self._access is not None and self._format.is_kept(self._access, place)

    # ---- The script's side

    def show(self, groups: Groups) -> Table:
        self._is_touched, self._is_lent = True, False
        if not self._is_complete or self._on_host:
            with _plain_tensors():
                self._fill(self._places(groups))
        return self._table

    def can_lend(self) -> bool:
        """Whether `state` is all that a state dict needs, and takes no memory to show."""
        is_copied = self._is_offloaded or self._format.is_narrow or self._format.needs_weights
        binding = self._access and self._access.binding
        is_derived = binding and (binding.derives_from_weights or binding.shows_average)
        return not (is_copied or is_derived or self._masters)

    def lend(self, groups: Groups) -> dict[Any, Any]:
        """The entries of `state`, for a state dict."""
        is_free = self._is_lent or not (
            is_held(vars(self), "_table") or any(map(self._is_entry_held, list(self._table)))
        )
        entries = dict(self.show(groups))
        self._is_lent = is_free
        return entries

    def _cut_loose(self) -> None:
        """Once the library has their edits."""
        for parameter, marks in list(self._marks.items()):
            self._drop(parameter)
            self._free_views(parameter, marks)
        self._is_complete = self._is_lent = False

    def _fill(self, places: Mapping[Tensor, Place]) -> None:
        for place in map(places.get, self._on_host):
            entry = place and self._table.get(place.parameter)
            if place and entry and not objection_to(place.parameter):
                device = _HOST if self._is_offloaded else place.parameter.device
                entry |= self._format.present(self._format.take(entry, place, device), place, False)
        self._on_host.clear()
        if self._is_complete:
            return
        if self._access:
            self._access.read_counters()
        for parameter, place in places.items():
            if parameter not in self._table and parameter not in self._marks:
                values = self._read_live(place)
                if self._is_kept(place):
                    self._marks[parameter] = {key: Mark(value) for key, value in values.items()}
                if values := values | self._foreign.pop(parameter, {}):
                    is_sharded = self._access and self._access.is_sharded
                    self._table[parameter] = _ShardedEntry(values) if is_sharded else values
        self._is_complete = True

    def _read_live(self, place: Place) -> Values:
        values = None
        if self._access and self._is_kept(place):
            values = self._format.read(self._access, place, self._access.live, with_master=False)
        if values is None:
            values = self._format.at_start(place, place.parameter.device)
        return self._format.present(values, place, on_host=False)

    def replace(self, table: Table) -> None:
        """For `optimizer.state = table`."""
        if table is self._table:
            return
        self._table, self._foreign, self._on_host = table, {}, set()
        self._is_complete = self._is_replaced = self._is_touched = True
        while self._marks:
            self._free_views(*self._marks.popitem())
        self._is_lent = False

    def _free_views(self, parameter: Tensor, marks: Mapping[str, Mark]) -> None:
        """A tensor that has left its entry keeps its values, as it would with torch.optim."""
        access = self._access
        if access is None or (slot := access.slots.get(parameter)) is None:
            return
        for key, mark in marks.items():
            if access.is_view(slot, key, mark.value) and is_held(vars(mark), "value"):
                device = _HOST if self._is_lent else mark.value.device
                with _plain_tensors():
                    mark.value.data = mark.value.to(device, copy=True)

    def load(self, entries: Mapping[Any, Any], groups: Groups, checks: bool = True) -> None:
        """Takes a copy, which waits on the host. A refusal changes nothing."""
        places = self._places(groups)
        listed = list(places.values())
        table: Table = defaultdict(dict)
        with _plain_tensors():
            for key, values in entries.items():
                place = places.get(key) if isinstance(key, Tensor) else None
                if place and checks:
                    self._format.check(values, place, True, listed)
                table[key] = self._format.take(values, place, _HOST) if place else values
        self.replace(table)
        self._masters = {}
        self._park(key for key in list(table) if isinstance(key, Tensor) and key in places)

    def _park(self, parameters: Iterable[Tensor]) -> None:
        for parameter in parameters:
            entry = self._table[parameter]
            if (master := entry.pop(MASTER, None)) is not None:
                self._masters[parameter] = master
                if not entry:
                    del self._table[parameter]
                    continue
            self._on_host.add(parameter)

    def snapshot(self, groups: Groups, presents: bool = True) -> dict[Any, Any]:
        """Every entry with its master, copied to the host. It never communicates."""
        places = self._places(groups)
        result: dict[Any, Any] = {}
        with _plain_tensors():
            if self._access and not self._is_replaced:
                self._access.notice_edits()
                self._access.read_counters()
            for parameter, place in places.items():
                values = self._copy_entry(place)
                if parameter in self._masters and (values or not self._format.has_step):
                    values[MASTER] = self._masters[parameter].clone()
                if values or self._table.get(parameter) is not None:
                    result[parameter] = (
                        self._format.present(values, place, True) if presents else values
                    )
        others = {key: value for key, value in self._table.items() if key not in places}
        return result | others

    def _copy_entry(self, place: Place) -> Values:
        parameter = place.parameter
        entry = self._table.get(parameter, {})
        edited = self._edited_keys(place)
        if edited is None:
            return self._format.take(entry, place, _HOST)
        stored = None
        if self._access and self._is_kept(place):
            stored = self._format.read(self._access, place, self._access.copy, with_master=True)
        if stored is None:
            stored = self._format.at_start(place, _HOST)
        marks = self._marks.get(parameter, {})
        own = {key: value for key, value in entry.items() if key in edited or key not in marks}
        return stored | self._format.take(self._foreign.get(parameter, {}) | own, place, _HOST)

    def _edited_keys(self, place: Place) -> set[str] | None:
        """None if the entry is to replace the library's as a whole."""
        marks = self._marks.get(place.parameter)
        entry = self._table.get(place.parameter, {})
        if marks is None and place.parameter not in self._table and not self._is_replaced:
            return set()
        if marks is None or not self._access or not isinstance(entry, Mapping):
            return None
        if any(entry.get(key) is None for key in marks):
            return None
        edited = {key for key in entry if key not in marks or not marks[key].fits(entry[key])}
        if edited:
            edited &= self._format.keys(self._access, place)
        return None if edited and (not marks or self._format.is_replaced_by(edited)) else edited

    def consolidate(self, keeps: bool) -> None:
        """Collective."""
        if self._access:
            with _plain_tensors():
                self._access.gather(keeps, self._format.needs_weights)

    # ---- The library's side

    def waiting(self) -> set[Tensor]:
        """The parameters that have state, for which there is no room yet."""
        slots = self._access.slots if self._access else {}
        given = [key for key, entry in self._table.items() if isinstance(key, Tensor) and entry]
        return {
            each
            for each in (*given, *self._masters)
            if each not in slots and not objection_to(each)
        }

    def attach(self, binding: Binding, groups: Groups) -> None:
        """After the binding has grown."""
        if self._access is None:
            is_offloaded = self._is_offloaded and binding.device.type != "cpu"
            self._access = Access(binding, is_offloaded, self._format.is_dealt)
            binding.engine.write_counters({_abi.ALL: self.totals})
        self._access.parameters = [each for group in groups for each in group["params"]]
        self._access.slots = {key: slot for key, slot in binding.slots.items() if not slot.frozen}
        self._is_touched = True

    def read_totals(self) -> dict[str, float]:
        if self._access is None:
            return self.totals
        self._access.read_counters()
        return {
            name: value
            for name, value in self._access.counters[_abi.ALL].items()
            if "." not in name
        }

    def detach(self, groups: Groups) -> None:
        """Moves all state to the host, so that the device never holds it twice. Collective."""
        if self._access is None:
            return
        self.consolidate(keeps=True)
        entries = self.snapshot(groups, presents=False)
        self.totals = self.read_totals()
        kept = [key for key, place in self._places(groups).items() if self._is_kept(place)]
        for parameter in filter(entries.__contains__, kept):
            if self._is_lent:
                self._table.pop(parameter, None)
            entry = self._table.setdefault(parameter, {})
            entry.clear()
            entry.update(entries[parameter])
        while self._marks:
            self._free_views(*self._marks.popitem())
        self._park(filter(entries.__contains__, kept))
        self._access, self._foreign = None, {}

    def before_use(self, groups: Groups) -> None:
        """Writes the script's edits, and whatever waits. The weights must have been lent."""
        access = self._access
        assert access is not None
        if self._foreign and self._commits != access.engine.commits:
            self.show(groups)  # There may be room for one of those keys now.
        self._commits = access.engine.commits
        if self._is_touched:
            with _plain_tensors():
                self._write(access, self._places(groups))
        if self._is_lent:
            self._cut_loose()

    def _write(self, access: Access, places: Mapping[Tensor, Place]) -> None:
        given = places if self._is_replaced else [*self._table, *self._marks, *self._masters]
        kept = [places[key] for key in dict.fromkeys(given) if key in places]
        kept = list(filter(self._is_kept, kept))
        if any(place.slot and place.slot.number not in access.counters for place in kept):
            access.read_counters()  # For their names.
        work = [(place, self._keys_to_write(place)) for place in kept]
        work = [(place, keys) for place, keys in work if keys != set()]
        listed = list(places.values())
        for place, keys in work:
            self._format.check(self._values(place), place, keys is None, listed)
        for place, keys in work:
            self._free_views(place.parameter, self._displaced(place.parameter, keys is None))
        for place, keys in work:
            if keys is None and place.slot:
                access.reset(place.slot)
        self._send(access, work)
        for place, _ in work:
            self._masters.pop(place.parameter, None)
            self._mark(access, place)
        self._is_replaced = False

    def _keys_to_write(self, place: Place) -> set[str] | None:
        keys = self._edited_keys(place)
        return keys | {MASTER} if keys is not None and place.parameter in self._masters else keys

    def _displaced(self, parameter: Tensor, is_reset: bool) -> dict[str, Mark]:
        marks, entry = self._marks.get(parameter, {}), self._table.get(parameter, {})
        return {key: at for key, at in marks.items() if is_reset or entry[key] is not at.value}

    def _values(self, place: Place) -> Values:
        entry: Values = self._table.get(place.parameter, {})
        master = self._masters.get(place.parameter)
        return entry if master is None or master.shape != place.shape else {MASTER: master, **entry}

    def _send(self, access: Access, work: Sequence[tuple[Place, set[str] | None]]) -> None:
        changes = [
            self._format.write(access, place, self._values(place), keys) for place, keys in work
        ]
        counters: Counters = {}
        for change in changes:
            counters |= change.counters
        access.engine.write_counters(counters)
        for change in changes:
            for array in change.arrays:
                access.write(*array)

    def _mark(self, access: Access, place: Place) -> None:
        known = self._format.keys(access, place)
        entry = self._table.get(place.parameter, {})
        marks = {key: Mark(entry[key]) for key in entry if key in known and entry[key] is not None}
        self._marks[place.parameter] = marks
        self._on_host.discard(place.parameter)

    def reset(self, slots: Iterable[Slot], groups: Groups) -> None:
        """Once the library has loaded a checkpoint, for those that had no state in it."""
        assert self._access is not None
        self._access.started.clear()
        for slot in slots:
            self._access.reset(slot)
        self.after_use(groups)

    def after_use(self, groups: Groups) -> None:
        """Once the library has changed the state, or has been told to."""
        access = self._access
        assert access is not None
        access.gathered = {}
        self._is_complete = False
        if not self._is_touched:
            return
        shows_all = is_held(vars(self), "_table")
        held = []
        for parameter in list(self._marks):
            if parameter in self._table and (shows_all or self._is_entry_held(parameter)):
                held.append(parameter)
            else:
                self._drop(parameter)
        self._is_touched = bool(held)
        if held:
            with _plain_tensors():
                access.read_counters()
                places = self._places(groups)
                for parameter in held:
                    self._refresh(access, places[parameter])
        if shows_all:
            self.show(groups)

    def _is_entry_held(self, parameter: Tensor) -> bool:
        if is_held(self._table, parameter):
            return True
        entry, marks = self._table[parameter], self._marks.get(parameter, {})
        return any(_is_value_held(entry, key) for key in marks if key in entry)

    def _drop(self, parameter: Tensor) -> None:
        marks = self._marks.pop(parameter)
        entry = self._table.pop(parameter, {})
        if foreign := {key: value for key, value in entry.items() if key not in marks}:
            self._foreign[parameter] = foreign

    def _refresh(self, access: Access, place: Place) -> None:
        """Tensors that the script holds change in place, as torch.optim's do."""
        entry, marks = self._table[place.parameter], self._marks[place.parameter]
        values = self._read_live(place)
        for key in marks.keys() - values.keys():
            entry.pop(key, None)
        for key, value in values.items():
            if (
                key not in marks
                or not _is_value_held(entry, key)
                or not _follow(access, place, key, entry[key], value)
            ):
                entry[key] = value
        self._marks[place.parameter] = {key: Mark(entry[key]) for key in values}


def _is_value_held(entry: Values, key: str) -> bool:
    """By more than the entry and its mark."""
    return isinstance(entry[key], Tensor | list) and is_held(entry, key, known=1)


def _follow(access: Access, place: Place, key: str, old: Any, new: Any) -> bool:
    """Gives `old` the new value, if it can take it."""
    if place.slot and access.is_view(place.slot, key, old):
        return access.is_view(place.slot, key, new)
    if isinstance(old, list) and isinstance(new, list):
        old[:] = new
    elif torch.is_tensor(new) and not old.is_inference() and old.layout == new.layout:
        old.copy_(new)
    else:
        return False
    return True
