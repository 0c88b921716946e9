"""Cutting a model into units: the modules whose weights are gathered together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from torch import Tensor, nn

from instep.errors import ArgumentError

Choice = type[nn.Module] | nn.Module
Units = Choice | Iterable[Choice] | Callable[[nn.Module], bool]


class Unit:
    """A module, less the units within it."""

    def __init__(self, module: nn.Module, path: str, number: int, parent: Unit | None) -> None:
        self.module = module
        self.name = f'"{path}"' if parent else "the model itself"
        self.number = number
        self.parent = parent
        self.lineage: tuple[Unit, ...] = (*parent.lineage, self) if parent else (self,)
        """From the root down to this one."""
        self.members: dict[nn.Module, None] = {}
        """Its modules, each after its children."""
        self.parameters: dict[Tensor, str] = {}


def find_units(model: nn.Module, choice: Units | None) -> list[Unit]:
    """In the model's order, each before those within it. The first is the root."""
    chosen = set(_by_default(model) if choice is None else _as_chosen(model, choice))
    units: dict[nn.Module, Unit] = {}
    owners: dict[Tensor, tuple[Unit, str]] = {}

    def visit(module: nn.Module, path: str, unit: Unit | None) -> None:
        if module in units:
            return
        if unit is None or (module in chosen and _has_parameters(module)):
            unit = units[module] = Unit(module, path, len(units), unit)
        prefix = f"{path}." if path else ""
        for name, parameter in module.named_parameters(recurse=False):
            earlier, first_name = owners.get(parameter, (unit, prefix + name))
            shared = [each for each in earlier.lineage if each in unit.lineage]
            owners[parameter] = shared[-1], first_name
        for name, child in module.named_children():
            visit(child, prefix + name, unit)
        unit.members[module] = None

    visit(model, "", None)
    for parameter, (unit, name) in owners.items():
        unit.parameters[parameter] = name
    return list(units.values())


def _has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _can_be_called(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward


def _by_default(module: nn.Module) -> Iterator[nn.Module]:
    """It does not look within a block, where ranks may differ: in their choice of experts, say."""
    names = getattr(module, "_no_split_modules", None) or ()
    named = list(_outermost(module, lambda each: type(each).__name__ in names)) if names else []
    if named:
        yield from named
        return
    is_list = isinstance(module, nn.ModuleList | nn.Sequential)
    counts = Counter(map(type, module.children()))
    for child in module.children():
        if is_list and counts[type(child)] > 1:
            yield from _outermost(child, _can_be_called)
        else:
            yield from _by_default(child)


def _outermost(module: nn.Module, test: Callable[[nn.Module], bool]) -> Iterator[nn.Module]:
    if test(module):
        yield module
    else:
        for child in module.children():
            yield from _outermost(child, test)


def _as_chosen(model: nn.Module, choice: Units) -> list[nn.Module]:
    modules = list(model.modules())
    if isinstance(choice, type | nn.Module | str):
        choices: list[object] = [choice]
    elif callable(choice):
        choices = [module for module in modules if choice(module)]
    else:
        choices = list(choice) if isinstance(choice, Iterable) else [choice]
    chosen = []
    for each in choices:
        if not isinstance(each, type | nn.Module):
            raise ArgumentError(f"units has {each!r}; it takes classes, modules or a predicate")
        kind = each if isinstance(each, type) else ()
        matches = [module for module in modules if module is each or isinstance(module, kind)]
        if not matches:
            what = f"the class {each.__name__}" if kind else f"a {type(each).__name__}"
            raise ArgumentError(f"units has {what}, which is not in the model")
        # A ModuleList is never called, so it stands for its elements.
        chosen += [inner for module in matches for inner in _outermost(module, _can_be_called)]
    return chosen
