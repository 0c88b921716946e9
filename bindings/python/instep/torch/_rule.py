"""What the binding has to know of an update rule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    name: str
    """As in docs/rules.md."""
    any_order: bool = True
    """Whether the order of a tensor's elements makes no difference to it."""
    takes_complex: bool = True
    """Whether a complex number is to it as two real ones are."""
    takes_sparse: bool = False
    """Whether a sparse gradient gives what the same as a dense one does."""
    remembers_weights: bool = False
    """Whether its state must start anew from weights that were edited."""
    fixed_at_commit: tuple[str, ...] = ()
    """The hyperparameters that decide which arrays a parameter gets."""
