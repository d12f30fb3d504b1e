"""How pairs of elements are named and ordered."""

from itertools import combinations_with_replacement


def pair_names(type_map: list[str]) -> list[str]:
    """As in "Cu-Ag", in the order of a matrix's upper triangle."""
    return [f"{a}-{b}" for a, b in combinations_with_replacement(type_map, 2)]
