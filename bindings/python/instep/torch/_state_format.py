"""Between a parameter's state as the library has it, and its entry in torch.optim's `state`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from instep import _abi
from instep._engine import Counters
from instep._options import Options, number
from instep.errors import ArgumentError
from instep.torch._binding import Group
from instep.torch._rule import Rule
from instep.torch._slot import Slot, objection_to
from instep.torch._state_access import MASTER, Access, Fetch

Values = dict[str, Any]
"""An entry. Its scalars are plain numbers until it is presented."""

_MOMENTS = ("exp_avg", "exp_avg_sq")

# The arrays that every entry has.
_NEEDED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("adam", "adamw", "nadam", "radam", "sparse_adam"), _MOMENTS),
    **dict.fromkeys(("adabound", "lamb", "ranger", "shampoo", "soap"), _MOMENTS),
    "adadelta": ("square_avg", "acc_delta"),
    "adagrad": ("sum",),
    "adamax": ("exp_avg", "exp_inf"),
    "adamw_schedulefree": ("z", "exp_avg_sq"),
    "ademamix": ("exp_avg_fast", "exp_avg_slow", "exp_avg_sq"),
    "asgd": ("ax",),
    "lion": ("exp_avg",),
    "muon": ("momentum_buffer",),
    "rmsprop": ("square_avg",),
    "rprop": ("prev", "step_size"),
}
# And those that some have, in the parameter's shape.
_OPTIONAL = (MASTER, "slow_weights", "average", "max_exp_avg_sq", "momentum_buffer", "grad_avg")

# The counters that torch.optim has beside the step, by their keys.
_SCALARS = {
    "asgd": {"eta": "carried.next_eta", "mu": "carried.next_mu"},
    "nadam": {"mu_product": "carried.mu_product"},
}
_WITHOUT_STEP = ("lbfgs", "muon", "sgd")

# The wrappers' counters, and the arrays that they go with.
_COMPANIONS = {"fast_steps": "slow_weights", "averaged_steps": "average", "is_averaging": "average"}
_HAS_BUFFER, _LARGEST_RATIO = "carried.has_buffer", "carried.largest_ratio"


class Place(NamedTuple):
    """A parameter that may have an entry."""

    parameter: Tensor
    name: str
    group: Group
    slot: Slot | None

    @property
    def shape(self) -> torch.Size:
        return self.parameter.shape if self.slot is None else self.slot.shape


class Changes(NamedTuple):
    """What to write. The counters go first."""

    counters: Counters
    arrays: list[tuple[Slot, str, Tensor]]


def state_dtype(parameter: Tensor) -> torch.dtype:
    """Unlike torch.optim's, the state of 16-bit parameters has 32 bits."""
    return torch.promote_types(parameter.dtype, torch.float32)


def owned(tensor: Tensor, device: torch.device | str, dtype: torch.dtype | None = None) -> Tensor:
    """A dense copy that nothing else refers to."""
    return tensor.detach().to_dense().to(device, dtype, copy=True)


class Format:
    """That of one rule."""

    needs_weights = False
    """Whether its entries depend on them."""
    is_dealt = False
    """Whether some arrays are on one rank alone, at stage 0 too."""
    other_keys: frozenset[str] = frozenset()
    """Those that a subclass sees to."""
    factors = frozenset({"row_var", "col_var"})
    """The arrays that have shapes of their own."""
    may_lack: frozenset[str] = frozenset()
    """The arrays that a whole entry need not have."""

    def __init__(self, rule: Rule, options: Options) -> None:
        self.rule = rule.name
        self._remembers_weights = rule.remembers_weights
        struct = options.to_struct()
        self.is_narrow: bool = struct.state_format != _abi.STATE_FULL
        self._rounds_at_random: bool = self.is_narrow or struct.master != _abi.MASTER_EXACT
        self._scalars = _SCALARS.get(rule.name, {})
        self.has_step = rule.name not in _WITHOUT_STEP

    def is_kept(self, access: Access, place: Place) -> bool:
        """Whether the library keeps the parameter's entry."""
        return place.slot is not None

    def keys(self, access: Access, place: Place) -> set[str]:
        """Those that the library can take. A script may keep others in the entry."""
        if place.slot is None:
            return set()
        counters = self._keyed(access.counters[place.slot.number])
        return {*self._array_names(access, place.slot), *self._shapes(place), *counters}

    def is_replaced_by(self, edited: Collection[str]) -> bool:
        """Whether an edit of these keys calls for writing the whole entry."""
        return False

    def _array_names(self, access: Access, slot: Slot) -> list[str]:
        return list(access.arrays(slot))

    def _keyed(self, counters: Mapping[str, float]) -> dict[str, str]:
        """The counters' names, by their keys."""
        named = {"step": "steps", **self._scalars}
        others = [name for name in counters if name not in named.values()]
        return named | {name.removeprefix("carried."): name for name in others}

    def _shapes(self, place: Place) -> dict[str, tuple[int, ...]]:
        """Of the rule's arrays."""
        shape = tuple(place.shape)
        if self.rule != "adafactor":
            return dict.fromkeys(_NEEDED.get(self.rule, ()), shape)
        if len(shape) < 2:
            return {"variance": shape}
        return {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, shape[-1])}

    # ---- From the library

    def at_start(self, place: Place, device: torch.device) -> Values:
        """The entry before the first step."""
        if self.rule != "adagrad" or objection_to(place.parameter):
            return {}
        start = _like(place, device)
        return {"step": 0, "sum": start.fill_(_head_start(place))}

    def read(self, access: Access, place: Place, fetch: Fetch, with_master: bool) -> Values | None:
        """None before the parameter's first step."""
        slot = place.slot
        assert slot is not None
        counters = access.counters[slot.number]
        if counters["steps"] == 0 and place.parameter not in access.started:
            return None
        names = self._array_names(access, slot)
        keyed = self._keyed(counters).items()
        values: Values = {
            key: counters[name] for key, name in keyed if self._shows(name, counters[name], names)
        }
        left_out = set() if with_master and access.has_remainders(slot) else {MASTER}
        if counters.get(_HAS_BUFFER) == 0:
            left_out.add("momentum_buffer")
        shapes = self._shapes(place)
        for name in names:
            if name not in left_out and (flat := fetch(slot, name)) is not None:
                is_factor = name in self.factors
                values[name] = flat.view(shapes[name]) if is_factor else slot.restore(flat).detach()
        if "variance" in values and "row_var" in shapes:  # The library keeps a 1 by 1 matrix so.
            variance = values.pop("variance")
            values |= {"row_var": variance.clone(), "col_var": variance.clone()}
        if "sum" in values and counters["steps"] == 0:
            values["sum"] = values["sum"] + _head_start(place)
        return values

    def _shows(self, counter: str, value: float, arrays: Collection[str]) -> bool:
        """Beyond torch.optim's keys, an entry has only what a resumed run could not do without."""
        if counter == "steps":
            return self.has_step or self._rounds_at_random
        if counter in _COMPANIONS:
            return _COMPANIONS[counter] in arrays
        if counter == "has_stepped":
            return self._remembers_weights and not value
        if counter == _LARGEST_RATIO:
            return self.is_narrow
        return "." in counter and counter != _HAS_BUFFER

    def present(self, values: Values, place: Place, on_host: bool) -> Values:
        """With the scalars as torch.optim has them."""
        is_fused = bool(place.group.get("fused"))
        is_wide = torch.get_default_dtype() == torch.float64 and not is_fused
        follows = is_fused or place.group.get("capturable") or self.rule == "asgd"
        device = place.parameter.device if follows and not on_host else "cpu"
        dtype = torch.float64 if is_wide else torch.float32
        result = dict(values)
        for key in filter(values.__contains__, ("step", *self._scalars)):
            value = number(key, values[key])
            is_int = self.rule == "sparse_adam"
            result[key] = (
                int(value) if is_int else torch.full((), value, dtype=dtype, device=device)
            )
        return result

    # ---- From a script

    def check(self, values: object, place: Place, is_whole: bool, places: Sequence[Place]) -> None:
        """Refuses an entry that cannot be this parameter's."""
        if not isinstance(values, Mapping):
            raise refusal(place, f"is a {type(values).__name__}, and not a dict")
        shapes = self._shapes(place)
        if is_whole and set(values) - {MASTER}:
            needed = ["step"] * self.has_step + [*self._scalars]
            needed += [key for key in shapes if key not in self.may_lack]
            if missing := [key for key in needed if values.get(key) is None]:
                raise refusal(place, f"lacks {', '.join(missing)}, which {self.rule} needs")
        for key, shape in (dict.fromkeys(_OPTIONAL, tuple(place.shape)) | shapes).items():
            if values.get(key) is not None:
                check_array(values[key], shape, place.parameter.is_complex(), place, key)
        for key in filter(values.__contains__, self._scalars):
            check_number(values[key], place, key)
        for key in filter(values.__contains__, ("step", *_COMPANIONS, "has_stepped")):
            check_number(values[key], place, key, is_count=True)

    def take(self, values: Mapping[str, Any], place: Place, device: torch.device) -> Values:
        """A copy of a checked entry, with its arrays as the library would give them."""
        taken = dict(values)
        arrays = {*_OPTIONAL, *self._shapes(place)}
        is_usable = not objection_to(place.parameter)
        for key, array in values.items():
            if not torch.is_tensor(array):
                continue
            if key not in arrays:  # A script's own goes where it would with torch.optim.
                is_ours = key == "step" or key in self._scalars or key in self.other_keys
                taken[key] = (
                    array.to(place.parameter.device) if is_usable and not is_ours else array
                )
            elif is_usable and array.shape == place.parameter.shape:
                taken[key] = _like(place, device).copy_(array.detach().to_dense())
            else:
                taken[key] = owned(array, device, state_dtype(place.parameter))
        for key in filter(values.__contains__, ("step", *self._scalars)):
            taken[key] = number(key, values[key])
        return taken

    def write(
        self, access: Access, place: Place, values: Values, keys: Collection[str] | None
    ) -> Changes:
        """For those keys of a checked entry. With None it is all, and the state has been reset."""
        slot = place.slot
        assert slot is not None
        chosen: Values = {key: values.get(key) for key in (values if keys is None else keys)}
        chosen = {key: value for key, value in chosen.items() if value is not None}
        if "sum" in values and self.rule == "adagrad" and chosen.keys() & {"step", "sum"}:
            chosen["sum"] = values["sum"] if values["step"] else values["sum"] - _head_start(place)
            if keys is None and not values["step"] and not chosen["sum"].any():
                del chosen["step"], chosen["sum"]  # As at the start.
        if "row_var" in chosen and "variance" in access.arrays(slot):
            chosen["variance"] = chosen["row_var"]
        counters = dict(self._counters(access.counters[slot.number], chosen, keys is None))
        if "carried.mu_product" in counters:
            steps = int(number("step", values["step"]))
            counters["carried.mu_product"] = _unrounded(
                counters["carried.mu_product"], steps, place
            )
        if chosen.keys() - {MASTER}:
            access.started.add(place.parameter)
        arrays = [
            (slot, name, slot.arrange(chosen[name].detach().to_dense()))
            for name in self._array_names(access, slot)
            if name in chosen
        ]
        return Changes({slot.number: counters}, arrays)

    def _counters(
        self, known: Mapping[str, float], values: Values, is_whole: bool
    ) -> Iterator[tuple[str, float]]:
        """Later ones override earlier ones."""
        if is_whole and values:
            if not self.has_step:
                yield "steps", 1
            if values.get("step"):
                yield "has_stepped", 1
            if _LARGEST_RATIO in known:
                yield _LARGEST_RATIO, math.inf  # It bounds nothing then.
        if _HAS_BUFFER in known and "momentum_buffer" in values:
            yield _HAS_BUFFER, 1
        for key, name in self._keyed(known).items():
            if key in values:
                yield name, number(key, values[key])


def refusal(place: Place, reason: str) -> ArgumentError:
    return ArgumentError(f'the state of "{place.name}" {reason}')


def check_array(
    array: object, shape: tuple[int, ...], is_complex: bool, place: Place, key: str
) -> None:
    if not isinstance(array, Tensor):
        raise refusal(place, f"has a {type(array).__name__} as {key}, and not a tensor")
    if array.shape != shape:
        raise refusal(place, f"has {key} in the shape {tuple(array.shape)}, and not {shape}")
    if array.is_complex() != is_complex or array.is_meta:
        raise refusal(place, f"has {key} as {array.dtype} on {array.device}")


def check_number(value: object, place: Place, key: str, is_count: bool = False) -> None:
    plain = number(f'{key} in the state of "{place.name}"', value)
    if is_count and not (0 <= plain <= 2**53 and plain.is_integer()):
        raise refusal(place, f"has {plain} as {key}, which must be a whole number from 0")


def _like(place: Place, device: torch.device) -> Tensor:
    dtype = state_dtype(place.parameter)
    if place.parameter.shape != place.shape:
        return torch.empty(place.shape, dtype=dtype, device=device)
    return torch.empty_like(place.parameter, dtype=dtype, device=device)


def _head_start(place: Place) -> complex:
    """Adagrad's, which the library adds in the first step."""
    value = number("initial_accumulator_value", place.group.get("initial_accumulator_value", 0))
    return complex(value, value) if place.parameter.is_complex() else value


def _unrounded(mu_product: float, steps: int, place: Place) -> float:
    """NAdam's product has 32 bits in an entry, and 64 in the library.

    Unless beta1 has changed, the rest can be worked out, and the run goes on to the bit.
    """
    beta1 = number("betas", place.group["betas"][0])
    decay = number("momentum_decay", place.group["momentum_decay"])
    factors = (beta1 * (1 - 0.96 ** (step * decay) / 2) for step in range(1, min(steps, 64) + 1))
    exact = math.prod(factors)
    return exact if math.isclose(exact, mu_product, rel_tol=2**-23) else mu_product
