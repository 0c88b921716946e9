"""Tensors as the library's memory, and the library's memory as tensors. Nothing is copied."""

from __future__ import annotations

import ctypes

import torch

from instep import _abi
from instep._world import World

DTYPES = {
    torch.float64: _abi.FP64,
    torch.float32: _abi.FP32,
    torch.bfloat16: _abi.BF16,
    torch.float16: _abi.FP16,
}
TORCH_DTYPES = {code: dtype for dtype, code in DTYPES.items()}


def memory_of(tensor: torch.Tensor) -> _abi.Memory:
    """For a tensor without gaps."""
    return _abi.Memory(tensor.data_ptr(), 0, tensor.nbytes)


def use_current_stream(world: World, device: torch.device) -> None:
    if device.type == "cuda":
        world.set_stream(torch.cuda.current_stream(device).cuda_stream)


class _CudaBytes:
    def __init__(self, address: int, count: int, owner: object) -> None:
        self.owner = owner
        self.__cuda_array_interface__ = {
            "shape": (count,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def view(memory: _abi.Memory, dtype: int, device: torch.device, owner: object) -> torch.Tensor:
    """A flat tensor, whose storage keeps `owner` alive."""
    if memory.bytes == 0:
        return torch.empty(0, dtype=TORCH_DTYPES[dtype], device=device)
    address = memory.handle + memory.offset
    if device.type == "cuda":
        raw = torch.as_tensor(_CudaBytes(address, memory.bytes, owner), device=device)
        return raw.view(TORCH_DTYPES[dtype])
    buffer = (ctypes.c_byte * memory.bytes).from_address(address)
    buffer.owner = owner
    return torch.frombuffer(buffer, dtype=TORCH_DTYPES[dtype])
