"""torch.optim's optimizers and more, fused and sharded.

optimizer = instep.torch.AdamW(model.parameters(), lr=3e-4, max_grad_norm=1.0)
"""

from instep.torch._optimizer import Optimizer
from instep.torch._rules import SGD, AdamW

__all__ = ["SGD", "AdamW", "Optimizer"]
