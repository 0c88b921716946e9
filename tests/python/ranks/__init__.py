"""The scenarios of test_ranks.py. Each compares the ranks with one process of torch.optim."""

from . import checkpoints, clipping, sparse, training, unusual, wrapping  # noqa: F401
from .twins import scenario

__all__ = ["scenario"]
