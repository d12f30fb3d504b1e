"""The keys of a `model` section that mean something else in DeePMD-kit's TensorFlow backend."""

from ...plain_data import Keys, as_number, section_at, selected_types, take

ATTENTION_NAMES = ("se_atten", "se_atten_v2", "dpa1")
LINEAR_NAMES = ("none", "linear")


def spread_scale(model: Keys) -> None:
    """TensorFlow's polar `scale` has an entry for each of `sel_type`; ours has one for each type."""
    fitting, type_map = section_at(model, "fitting_net"), model.get("type_map")
    selected, scale = selected_types(fitting), fitting.get("scale")
    if isinstance(type_map, list) and isinstance(scale, list) and 0 < len(scale) == len(selected) < len(type_map):
        by_type = dict(zip(selected, scale, strict=True))
        fitting["scale"] = [by_type.get(t, 1.0) for t in range(len(type_map))]


def preset_atom_energies(model: Keys) -> None:
    """TensorFlow gives a lone atom the energy in `atom_ener`. Here that takes `preset_out_bias` as well."""
    energies, type_map = section_at(model, "fitting_net").get("atom_ener"), model.get("type_map")
    if model.get("preset_out_bias") is not None or not isinstance(energies, list) or not isinstance(type_map, list):
        return
    presets = [as_number(energy) for energy in energies]
    if any(preset is not None for preset in presets):
        model["preset_out_bias"] = {"energy": presets + [None] * (len(type_map) - len(presets))}


def refuse_imported_form(model: Keys) -> None:
    """For a new model. `tensorflow` marks the equations of a graph, which come with its weights alone."""
    marked = {
        "descriptor": section_at(model, "descriptor").get("tensorflow") is not None,
        "fitting_net": bool(section_at(model, "fitting_net").get("tensorflow")),
    }
    if keys := [f"model.{name}.tensorflow" for name in marked if marked[name]]:
        raise ValueError(
            f"dpaot sets {' and '.join(keys)} for imported graphs; "
            "remove each for a new model, or start from the graph with --finetune"
        )


def fold_type_embedding(model: Keys) -> None:
    """For DPA-1 in its PyTorch form, whose type embedding is one linear layer of the width `tebd_dim`."""
    descriptor, embedding = section_at(model, "descriptor"), model.get("type_embedding")
    if descriptor.get("type") not in ATTENTION_NAMES or not isinstance(embedding, dict):
        return
    rest = {key: value for key, value in embedding.items() if not str(key).startswith("_")}
    widths = rest.pop("neuron", [8])
    activation = rest.pop("activation_function", "tanh")
    if not isinstance(widths, list) or len(widths) != 1 or str(activation).lower() not in LINEAR_NAMES:
        raise ValueError(
            f"model.type_embedding has the layers {widths} and the activation {activation}, but with "
            f"{descriptor['type']} dpaot trains one linear layer; remove the section, and set descriptor.tebd_dim"
        )
    trainable = descriptor.get("trainable", True)
    if rest.pop("trainable", trainable) != trainable:
        raise ValueError("model.type_embedding.trainable must be the same as descriptor.trainable; remove the first")

    take(rest, ("resnet_dt", "precision", "seed"))  # the layer is linear with or without a time step
    descriptor.update(take(rest, ("use_econf_tebd", "use_tebd_bias")))
    if rest:
        raise ValueError(f"model.type_embedding: unknown key '{next(iter(rest))}'; remove it")
    descriptor["tebd_dim"] = widths[0]
    del model["type_embedding"]
