"""A frozen spin model stores the config of its inner model alone, which has a partner's type for each type."""

from ..plain_data import Keys


def section_of_spin_model(inner: Keys) -> Keys:
    """Undoes what DeePMD-kit adds for the partners."""
    n = len(inner["type_map"]) // 2
    descriptor = inner["descriptor"] | {"exclude_types": []}  # a copy of the model's pairs
    if isinstance(sel := descriptor.get("sel"), list) and sel == 2 * sel[:n]:
        descriptor["sel"] = sel[:n]
    return inner | {
        "type_map": inner["type_map"][:n],
        "descriptor": descriptor,
        "pair_exclude_types": [pair for pair in inner["pair_exclude_types"] if max(pair) < n],
        "atom_exclude_types": [t for t in inner["atom_exclude_types"] if t < n],
    }
