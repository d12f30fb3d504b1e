"""The keys of DeePMD-kit's TensorFlow backend. Such an input trains the PyTorch form of its model."""

from ...plain_data import Keys, as_number, is_type_list, section_at, take

# Inputs of 0.x and 1.x have these in one section or another. 1.2 ignored them, or they steered TensorFlow alone.
OBSOLETE = ("with_distrib", "load_ckpt")
# Key -> the only value that leaves the model as it is.
SWITCHED_OFF = {"coord_norm": True, "type_fitting_net": False, "tot_ener_zero": False}

ATTENTION_NAMES = ("se_atten", "se_atten_v2", "dpa1")
LINEAR_NAMES = ("none", "linear")


def drop_tensorflow_keys(document: Keys) -> list[str]:
    """Removes what has no bearing on the model, and refuses what has. Returns what the author should be told."""
    _refuse_other_models(document)
    model, training = section_at(document, "model"), section_at(document, "training")
    fitting = section_at(model, "fitting_net")
    for section in (document, model, section_at(model, "descriptor"), fitting, training):
        take(section, OBSOLETE)
        for key, value in take(section, SWITCHED_OFF).items():
            if value != SWITCHED_OFF[key]:
                raise ValueError(f"'{key}' changes the result and is not implemented in dpaot; remove the key")
    model.pop("compress", None)
    fitting.pop("diag_shift", None)  # shift_diag fits it

    notes = []
    if training.pop("mixed_precision", None):
        notes.append("training.mixed_precision has no effect; on a GPU, use_amp trains float32 nets in bfloat16")
    data_sections = [section_at(training, name) for name in ("training_data", "validation_data")]
    prefixes = [section.pop("set_prefix", "set") for section in [document, training, *data_sections]]
    if others := [prefix for prefix in prefixes if prefix != "set"]:
        notes.append(f"set_prefix '{others[0]}' has no effect; the sets of a system are its folders set.*")
    return notes


def _refuse_other_models(document: Keys) -> None:
    if section_at(document, "nvnmd").get("enable"):
        raise ValueError("nvnmd (quantised training) is not implemented in dpaot; set nvnmd.enable to false")
    if isinstance(document.get("nvnmd"), dict):
        del document["nvnmd"]

    model = section_at(document, "model")
    per_task = {
        "model.fitting_net_dict": model.get("fitting_net_dict"),
        "loss_dict": document.get("loss_dict"),
        "training.data_dict": section_at(document, "training").get("data_dict"),
    }
    for key, value in per_task.items():
        if value and "model_dict" not in model:
            raise ValueError(
                f"{key} belongs to the multi-task form of DeePMD-kit 2.2, which is not implemented in dpaot; "
                "train each task from an input with one fitting_net, loss and training_data"
            )


def selected_types(fitting: Keys) -> list[int]:
    """`sel_type` under any of its names. Empty if it is absent or faulty."""
    for name in ("sel_type", "pol_type", "dipole_type"):
        if name in fitting:
            selected = [fitting[name]] if isinstance(fitting[name], int) else fitting[name]
            return selected if is_type_list(selected) else []
    return []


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
