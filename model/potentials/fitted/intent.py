"""Inputs that would train another model than their author meant: lone atoms' energies, and jumps at a cutoff."""

from collections.abc import Callable, Container

import torch

from ....runtime.host.warn import warn
from ...descriptors.base import Jump
from ...descriptors.dpa1.descriptor import DPA1Config
from ...descriptors.se_e2_a.descriptor import SeE2AConfig
from ...graph.graph import Graph
from ...heads.energy import EnergyConfig
from .config import FittedConfig
from .potential import Fitted

LONE_ATOM_TOLERANCE = 1e-4  # eV


def _atom_energies(config: FittedConfig) -> dict[int, float]:
    head = config.fitting_net
    given = head.atom_ener if isinstance(head, EnergyConfig) else []
    return {t: energy for t, energy in enumerate(given) if energy is not None}


def with_lone_atoms_pinned(config: FittedConfig, given: Container[str], say: Callable[[str], None]) -> FittedConfig:
    """For a new model. `atom_ener` subtracts the output for zero features, so a lone atom's must be zero.

    `given` holds the keys that the input's descriptor section has.
    """
    descriptor, energies = config.descriptor, _atom_energies(config)
    if not energies or not isinstance(descriptor, SeE2AConfig | DPA1Config):
        return config
    if not descriptor.set_davg_zero and "set_davg_zero" not in given:
        say("descriptor.set_davg_zero is turned on, so that lone atoms have the energies of fitting_net.atom_ener")
        descriptor = descriptor.model_copy(update={"set_davg_zero": True})
    for_each_type = [energies.get(t) for t in range(len(config.type_map))]
    head = config.fitting_net.model_copy(update={"atom_ener": for_each_type, "pins_lone_atoms": True})
    return config.model_copy(update={"descriptor": descriptor, "fitting_net": head})


def warn_of_lone_atoms(model: Fitted) -> None:
    """Where the energy of a lone atom is not the one that the input gives."""
    wanted = _atom_energies(model.config)
    if not wanted:
        return
    # For DeePMD-kit's PyTorch backend, people write 0 in atom_ener and the energy in preset_out_bias.
    for t, preset in enumerate((model.config.preset_out_bias or {}).get("energy", [])):
        if wanted.get(t) == 0 and preset is not None:
            wanted[t] = float(torch.tensor(preset))

    found = _lone_atom_energies(model)
    wrong = [t for t, energy in wanted.items() if abs(found[t] - energy) > LONE_ATOM_TOLERANCE]
    if not wrong:
        return
    t = wrong[0]
    warn(
        f"fitting_net.atom_ener does not fix the energy of a lone atom in this model: {model.type_map[t]} has "
        f"{found[t]:.4f} eV, not {wanted[t]:g}. It does in a new se_e2_a or se_atten model with set_davg_zero true, "
        "and no other number in preset_out_bias; otherwise add lone atoms to the training data"
    )


def _lone_atom_energies(model: Fitted) -> list[float]:
    """For each type, at the mean of fparam and aparam."""
    types = torch.arange(len(model.type_map), device=model.offsets.device)
    mean, _ = model.usual_inputs()
    parameters = mean.to(types.device).expand(len(types), -1)
    no_atoms, no_vectors = types[:0], parameters.new_zeros(0, 3)
    inputs, _ = model.prepare(types, no_atoms, no_atoms, no_vectors, parameters)
    with torch.no_grad():
        return model(Graph(inputs))["atom_energy"][:, 0].tolist()


def warn_of_jumps(config: FittedConfig) -> None:
    """For a new model, whose input can still be changed."""
    jumps = config.descriptor.jumps()
    if config.sw_rmax and config.sw_rmax > config.cutoff:
        jumps = [*jumps, Jump("an atom's last neighbour crosses the cutoff", "lower sw_rmax to rcut or less")]
    for where, remedy in jumps:
        warn(
            f"this model's output will jump, and energy will not be conserved in MD, when {where}, "
            f"as in DeePMD-kit; for a smooth model, {remedy}"
        )
