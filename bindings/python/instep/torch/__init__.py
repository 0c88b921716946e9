"""torch.optim's optimizers and more, fused and sharded.

optimizer = instep.torch.AdamW(model.parameters(), lr=3e-4, max_grad_norm=1.0)
"""

from instep.torch._checkpoints import Loaded
from instep.torch._launch import device
from instep.torch._lbfgs import LBFGS
from instep.torch._optimizer import Optimizer
from instep.torch._rules import (
    ASGD,
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Muon,
    NAdam,
    RAdam,
    RMSprop,
    Rprop,
)
from instep.torch._rules_extra import LAMB, LARS, AdaBound, AdEMAMix, Lion, Ranger
from instep.torch._schedule_free import AdamWScheduleFree
from instep.torch._shampoo import SOAP, Shampoo
from instep.torch._sharding import full_state_dict, gathered, shard
from instep.torch._sparse import SparseAdam

__all__ = [
    "ASGD",
    "LAMB",
    "LARS",
    "LBFGS",
    "SGD",
    "SOAP",
    "AdEMAMix",
    "AdaBound",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "AdamWScheduleFree",
    "Adamax",
    "Lion",
    "Loaded",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Ranger",
    "Rprop",
    "Shampoo",
    "SparseAdam",
    "device",
    "full_state_dict",
    "gathered",
    "shard",
]
