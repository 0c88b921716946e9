"""What the ranks of test_stage3.py run."""

from stage3 import access, memory, refusals, training
from stage3.pair import quick, scenario

__all__ = ["access", "memory", "quick", "refusals", "scenario", "training"]
