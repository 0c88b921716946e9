"""Which ranks an optimizer trains with."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from instep import _abi
from instep._options import Options
from instep._world import World, find_world
from instep.torch._binding import Entry
from instep.torch._feed import Feed
from instep.torch._rule import Rule


def lone_world(device: torch.device) -> World:
    if device.type == "cuda":
        return find_world(_abi.BACKEND_CUDA, str(device.index), alone=True)
    return find_world(_abi.BACKEND_CPU, "0", alone=True, threads=torch.get_num_threads())


def starts_at_once(options: Options) -> bool:
    """Whether the optimizer must be bound before the first forward pass."""
    return False


def choose(
    rule: Rule, options: Options, device: torch.device, entries: Sequence[Entry]
) -> tuple[World, Feed]:
    return lone_world(device), Feed(rule)


def forward_order(world: World, entries: list[Entry]) -> list[Entry]:
    return entries
