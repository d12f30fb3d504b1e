"""The descriptors that have a form which trains faster, by interpolation."""

from .base import Descriptor
from .dpa4c.descriptor import DPA4C
from .dpa4c.tabulation import TabulatedDPA4C
from .se_e2_a.descriptor import SeE2A
from .se_e2_a.tabulation import TabulatedSeE2A, can_be_tabulated


def tabulated(exact: Descriptor, shortest_distance: float) -> TabulatedSeE2A | TabulatedDPA4C | None:
    """None where interpolation does not apply."""
    reach = 0.9 * shortest_distance
    if isinstance(exact, SeE2A) and can_be_tabulated(exact):
        return TabulatedSeE2A(exact, reach)
    return TabulatedDPA4C(exact, reach) if isinstance(exact, DPA4C) else None
