"""Handing a model's weights over to the library, a unit at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from instep._world import World
from instep.torch._optimizer import Optimizer
from instep.torch._sharding_binding import ShardedBinding, ShardedFeed, hold_frozen
from instep.torch._sharding_passes import Passes
from instep.torch._sharding_store import Store
from instep.torch._sharding_units import Unit
from instep.torch._sharding_weights import Weight, blank_like, weight_of

Initialiser = Callable[[nn.Module], object]


class Start:
    """The parameters that are not `sharded` only get their device and their first values."""

    def __init__(self, units: list[Unit], device: torch.device, init: Initialiser | None) -> None:
        self.units = units
        self.device = device
        self.init = init
        self._store: Store | None = None
        self._sources: dict[Weight, Tensor] = {}

    def shard(self, world: World, optimizers: Sequence[Optimizer], sharded: set[Tensor]) -> None:
        """Collective. If an optimizer's set-up is refused, the model stays as it was."""
        self._store = Store(world, self.device)
        passes = Passes(self.units, self._store)
        for unit in self.units:
            for parameter in filter(sharded.__contains__, unit.parameters):
                weight = Weight(parameter, unit, self.device, passes)
                self._sources[weight] = parameter.data
                _replace_data(parameter, blank_like(parameter, self.device))
                weight.hide()
        try:
            self._bind(passes, optimizers)
        except BaseException:
            for optimizer in optimizers:
                optimizer._unbind()
            for weight, source in self._sources.items():
                weight.give_up()
                _replace_data(weight.parameter, source)
            raise
        for unit in self.units:
            _Call.install(passes, unit)

    def _bind(self, passes: Passes, optimizers: Sequence[Optimizer]) -> None:
        bindings = []
        for optimizer in optimizers:
            passes.feeds.append(ShardedFeed(optimizer._rule, passes))
            bindings.append(ShardedBinding(passes.feeds[-1], optimizer._options))
            optimizer._binding = bindings[-1]
            optimizer._bind()
        taken = {parameter for binding in bindings for parameter in binding.slots}
        if rest := [weight for weight in self._sources if weight.parameter not in taken]:
            bindings.append(hold_frozen(passes, rest, optimizers[0]._options))
        for binding in bindings:
            binding.holds_weights = True
            for parameter, slot in binding.slots.items():
                if weight := weight_of(parameter):
                    passes.store.add(weight, binding.engine, slot)

    @torch.no_grad()
    def fill(self, unit: Unit) -> None:
        """Also the units within it, while it is there: their `init` may use its tied weights."""
        for parameter in unit.parameters:
            if weight := weight_of(parameter):
                weight.show(self._place(self._sources.pop(weight)))
            elif parameter.device != self.device:
                _replace_data(parameter, self._place(parameter.data))
        for inner in self.units:
            if inner.parent is unit:
                self.fill(inner)
        self._prepare(unit.members)
        if self._store:
            for weight in self._store.weights(unit):
                weight.check_form()
            self._store.write(unit)
            self._store.close(unit)

    def _prepare(self, modules: Iterable[nn.Module]) -> None:
        for module in modules:
            for buffer in module.buffers(recurse=False):
                if buffer.device != self.device:
                    _replace_data(buffer, self._place(buffer.data))
            if self.init:
                self.init(module)

    def _place(self, source: Tensor) -> Tensor:
        if source.is_meta:
            return torch.zeros_like(source, device=self.device)
        return torch.empty_like(source, device=self.device).copy_(source)


def _replace_data(tensor: Tensor, data: Tensor) -> None:
    """It stays the same object, as optimizers and tied modules refer to it."""
    if tensor.is_meta == data.is_meta:
        tensor.data = data
    else:
        other = Tensor._make_subclass(type(tensor), data, tensor.requires_grad)
        vars(other).update(vars(tensor))
        torch.utils.swap_tensors(tensor, other)  # type: ignore[no-untyped-call]


class _Call:
    """Takes the place of a unit's call, so that it is around the module's hooks too."""

    def __init__(self, passes: Passes, unit: Unit, inner: Callable[..., Any]) -> None:
        self.passes = passes
        self.unit = unit
        self.inner = inner

    @classmethod
    def install(cls, passes: Passes, unit: Unit) -> None:
        for name in "_call_impl", "_compiled_call_impl":
            if inner := getattr(unit.module, name):
                setattr(unit.module, name, cls(passes, unit, inner))

    @torch.compiler.disable(recursive=False)  # type: ignore[no-untyped-call, untyped-decorator]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A `with`, spelled out so that torch.compile sees the module and none of the rest."""
        leave = self._enter()
        try:
            result = self.inner(*args, **kwargs)
        except BaseException as error:
            leave(type(error), error, error.__traceback__)
            raise
        leave(None, None, None)
        return result

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _enter(self) -> Callable[..., object]:
        call = self.passes.calling(self.unit)
        call.__enter__()
        return torch.compiler.disable(call.__exit__)  # type: ignore[no-any-return, no-untyped-call]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a gathered model is an ordinary one."""
        module = self.unit.module
        return partial, (type(module)._call_impl, module)
