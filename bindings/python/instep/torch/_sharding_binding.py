"""An optimizer's binding at stage 3, where the library holds the weights."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from torch import Tensor

from instep import _abi
from instep._engine import Engine
from instep._library import library
from instep._options import Options
from instep.errors import UnsupportedError
from instep.torch._binding import Binding, Entry, Group, is_trained
from instep.torch._gradient import Gradient
from instep.torch._gradient_mean import COLLECTIVE
from instep.torch._hook_feeds import FreeingFeed
from instep.torch._rule import Rule
from instep.torch._sharding_units import Unit
from instep.torch._sharding_weights import Weight, blank_like, weight_of
from instep.torch._slot import Slot, gradient_dtype_of

if TYPE_CHECKING:
    from instep.torch._sharding_passes import Passes


class ShardedSlot(Slot):
    """Its `weights` have only a shape and a type."""

    has_weights = False

    def __init__(self, weight: Weight, entry: Entry, *, frozen: bool, any_order: bool) -> None:
        like = weight.allocate()
        super().__init__(like, entry.name, entry.group, frozen=frozen, any_order=any_order)
        self.parameter = weight.parameter
        self.gradient_dtype = gradient_dtype_of(self.parameter)
        self.unit = weight.unit.number  # The unit itself would keep the model alive.
        self.weights = blank_like(self.weights, like.device)
        self.is_staged = False

    def members(self) -> dict[str, Any]:
        return super().members() | {"weights": _abi.Memory(), "unit": self.unit}


class ShardedFeed(FreeingFeed):
    """It reports nothing by itself during a pass, as gathers come in between. Passes says when."""

    needs_every_turn = True

    def __init__(self, rule: Rule, passes: Passes) -> None:
        super().__init__(rule, passes.store.device)
        self.passes = passes
        self.slots = []
        self.has_news = False
        """Whether this pass has brought this rank a gradient."""
        self._has_round = False
        self._unsent: dict[int, list[Gradient]] = {}

    def adjust(self, options: _abi.OptimizerOptions) -> None:
        super().adjust(options)
        options.pool_units = 1

    def attach(self, engine: Engine, slots: Sequence[Slot]) -> None:
        super().attach(engine, slots)
        self.elements = sys.maxsize  # So no other optimizer reports between the gathers.

    def prepare(self) -> None:
        """Before a pass's first gather, as dropping what the script has cleared is collective."""
        self._follow_script()

    def _admit_pass(self, *, syncs: bool) -> bool:
        if not self._planned and not self._has_round:
            for gradient in self.gradients.values():
                gradient.is_sent = False
        return False

    def _complete(self, call: str, operands: float = 0) -> None:
        if not self._rounds:  # Its reductions would wait for ranks that wait for it at a gather.
            self.engine.world.meet(f"{call} without a backward pass", advice=COLLECTIVE)
        super()._complete(call, operands)

    def arrived(self, gradient: Gradient) -> None:
        super().arrived(gradient)
        self.passes.note_gradient(_unit_of(gradient))
        self.has_news = True

    def send_units(self, units: Sequence[Unit]) -> None:
        """Reports all their parameters, as ready or as absent."""
        if not self._has_round:
            if not self._planned:
                self._begin_round()
            self._has_round, self._unsent = True, {}
            for gradient in self.gradients.values():
                self._unsent.setdefault(_unit_of(gradient), []).append(gradient)
        for unit in reversed(units):
            for gradient in reversed(self._unsent.pop(unit.number, ())):
                self._collect(gradient)
                if not gradient.is_sent:
                    self.send(gradient)

    def send_all(self) -> None:
        self.send_units(self.passes.units)

    def forget_pass(self) -> None:
        self.has_news = self._has_round = False


def _unit_of(gradient: Gradient) -> int:
    assert isinstance(gradient.slot, ShardedSlot)
    return gradient.slot.unit


class ShardedBinding(Binding):
    """It cannot be replaced, as the weights would go with it."""

    def __init__(self, feed: ShardedFeed, options: Options) -> None:
        self.passes = feed.passes
        self.holds_weights = False
        store = self.passes.store
        super().__init__(store.world, store.device, feed, options)

    def _make_slot(self, entry: Entry, frozen: bool) -> Slot:
        weight = weight_of(entry.parameter)
        if weight is None:  # Only those that the library objects to have none.
            return super()._make_slot(entry, frozen)
        return ShardedSlot(weight, entry, frozen=frozen, any_order=self.feed.rule.any_order)

    def can_grow_to(self, groups: Sequence[Group]) -> bool:
        if changed := self._changed_fixed(groups):
            raise UnsupportedError(
                f"at stage 3 {changed[0]} cannot change; give it before instep.torch.shard()"
            )
        for slot in self.slots.values():
            if slot.frozen and is_trained(slot.parameter):
                raise UnsupportedError(
                    f'"{slot.name}" was frozen when the model was sharded, and stage 3 cannot thaw '
                    "it. Let it require a gradient at instep.torch.shard(), and freeze it later"
                )
        self.check_can_change()
        return True

    def check_can_change(self) -> None:
        if self.holds_weights:
            raise UnsupportedError(
                "at stage 3 the parameters that an optimizer trains cannot change, by "
                "add_param_group, a load or otherwise; give it all of them, unfrozen, before "
                "instep.torch.shard()"
            )

    def grow_to(
        self,
        groups: Sequence[Group],
        entries: Iterable[Entry],
        names: Iterable[str],
        trained: set[Tensor],
    ) -> None:
        """The root's parameters come first, so that they are reduced last."""
        listed = chain.from_iterable(unit.parameters for unit in self.passes.units)
        places = {parameter: place for place, parameter in enumerate(listed)}
        super().grow_to(groups, sorted(entries, key=lambda it: places[it[0]]), names, trained)

    def lend_weights(self) -> None:
        self.passes.check_idle()
        super().lend_weights()
        self.engine.call(library.optimizer_release, _abi.ALL)  # What is prefetched would be stale.

    def forget_weights(self, slots: Iterable[Slot]) -> None:
        """gathered() has seen to every edit."""


def hold_frozen(passes: Passes, weights: Sequence[Weight], options: Options) -> ShardedBinding:
    """For weights that no optimizer has. In one, they would be part of its checkpoints."""
    plain = Options(
        stage=3, overlap=options.overlap, shard_ranks=options.shard_ranks, speed=options.speed
    )
    binding = ShardedBinding(ShardedFeed(Rule("sgd"), passes), plain)
    entries = [Entry(weight.parameter, weight.name, 0) for weight in weights]
    binding.grow_to([{"params": [entry.parameter for entry in entries]}], entries, (), set())
    return binding
