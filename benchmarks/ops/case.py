"""What each family of operations hands to the benchmark."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ops.c_api import DTYPES


@dataclass
class Case:
    name: str
    ours: Callable[[], object]
    theirs: Callable[[], object] | None  # The same work in PyTorch, unless that takes seconds.
    bytes: int = 0  # If memory bounds it: each input read once, and each output written once.
    operations: int = 0  # If arithmetic does.


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def bytes_of(*tensors: torch.Tensor) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def type_name(dtype: torch.dtype) -> str:
    return DTYPES[dtype]
