"""The entries of Shampoo and SOAP, which have two square matrices for each preconditioned side."""

from __future__ import annotations

import math
from collections.abc import Collection

from instep._options import Options
from instep.torch._rule import Rule
from instep.torch._state_access import Access
from instep.torch._state_format import Changes, Format, Place, Values, refusal


class ShampooFormat(Format):
    is_dealt = True

    def __init__(self, rule: Rule, options: Options) -> None:
        super().__init__(rule, options)
        (self._longest_side,) = rule.fixed_at_commit
        kinds = "factor", "basis" if rule.name == "soap" else "inverse_root"
        self._left, self._right = (
            [f"{side}_{kind}" for kind in kinds] for side in ("left", "right")
        )
        self.factors = self.may_lack = frozenset(self._left + self._right)

    def _shapes(self, place: Place) -> dict[str, tuple[int, ...]]:
        rows = next((size for size in place.shape if size != 1), 1)
        columns = math.prod(place.shape) // max(rows, 1)
        return (
            super()._shapes(place)
            | dict.fromkeys(self._left, (rows, rows))
            | dict.fromkeys(self._right, (columns, columns))
        )

    def write(
        self, access: Access, place: Place, values: Values, keys: Collection[str] | None
    ) -> Changes:
        assert place.slot is not None
        held = self.factors.intersection(access.arrays(place.slot))
        given = {key for key in self.factors if values.get(key) is not None}
        if keys is None and "exp_avg" in values and given != held:
            raise refusal(
                place,
                f"has {sorted(given)}, and this optimizer keeps {sorted(held)}; set its group's "
                f"{self._longest_side} to what the state was made with",
            )
        return super().write(access, place, values, keys)
