"""The named sizes of DPA-4C, which `model.preset` selects."""

from typing import Any, NamedTuple

from ase.data import chemical_symbols

from ...plain_data import Keys


class Size(NamedTuple):
    channels: int
    lmax: int
    radial_modes: int
    net_width: int


SIZES = {
    "nano": Size(8, 2, 0, 96),
    "mini": Size(32, 2, 0, 192),
    "neo": Size(64, 2, 0, 256),
    "air": Size(64, 3, 4, 256),
    "plus": Size(128, 3, 4, 384),
}
_BASIS_OF_RELEASE = {"v20260901": "bessel", "v20260911": "gaussian/fix"}


def _preset(size: Size, basis: str) -> Keys:
    return {
        "type_map": chemical_symbols[1:119],
        "descriptor": {
            "type": "dpa4c",
            "channels": size.channels,
            "lmax": size.lmax,
            "radial_modes": size.radial_modes,
            "basis_type": basis,
        },
        "fitting_net": {
            "neuron": [size.net_width] * 3,
            "activation_function": "silu",
            "resnet_dt": False,
            "precision": "float32",
        },
    }


def with_preset_applied(section: Keys) -> Keys:
    """A plain `model` section without its `preset`, if that is one of these. Keys beside a preset win."""
    name = section.get("preset")
    if not isinstance(name, str) or not name.lower().startswith("dpa4c"):
        return section
    presets = {
        f"dpa4c-{label}-{release}": _preset(size, basis)
        for release, basis in _BASIS_OF_RELEASE.items()
        for label, size in SIZES.items()
    }
    if name.lower() not in presets:
        raise ValueError(
            f"the preset '{name}' is not implemented in dpaot; choose dpa4c-SIZE-RELEASE, with a size from "
            f"{', '.join(SIZES)} and a release from {', '.join(_BASIS_OF_RELEASE)}"
        )
    merged: dict[str, Any] = presets[name.lower()]
    for key, value in section.items():
        joins = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if joins else value
    del merged["preset"]
    return merged
