"""The keys of DeePMD-kit's TensorFlow backend. Such an input trains the PyTorch form of its model."""

from ...plain_data import Keys, section_at, take

# Inputs of 0.x and 1.x have these in one section or another. 1.2 ignored them, or they steered TensorFlow alone.
OBSOLETE = ("with_distrib", "load_ckpt")
# Key -> the only value that leaves the model as it is.
SWITCHED_OFF = {"coord_norm": True, "type_fitting_net": False, "tot_ener_zero": False}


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
        raise ValueError("nvnmd (quantised training for NVNMD) is not implemented in dpaot; set nvnmd.enable to false")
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
                f"{key} without model.model_dict is the multi-task form of DeePMD-kit 2.2, which is not implemented "
                "in dpaot; give each task a model in model.model_dict"
            )
