"""Brings the inputs of DeePMD-kit 0.x to 3.1 into today's layout, one release after the other."""

from typing import Any

from ...plain_data import Keys, as_number, section_at, selected_types, take
from ..step.schedules import Exponential
from .tensorflow_keys import drop_tensorflow_keys

# 0.x had every key at the top. Of several names for one setting, the first wins.
V0_DESCRIPTOR = {
    "sel": ["sel_a"],
    "rcut": ["rcut"],
    "rcut_smth": ["rcut_smth"],
    "neuron": ["filter_neuron"],
    "axis_neuron": ["axis_neuron", "n_axis_neuron"],
    "resnet_dt": ["filter_resnet_dt"],
}
V0_FITTING = {
    "neuron": ["fitting_neuron", "n_neuron"],
    "resnet_dt": ["fitting_resnet_dt", "resnet_dt"],
    "numb_fparam": ["numb_fparam"],
}
V0_REQUIRED = [
    V0_DESCRIPTOR["sel"],
    V0_DESCRIPTOR["rcut"],
    V0_DESCRIPTOR["neuron"],
    V0_DESCRIPTOR["axis_neuron"],
    V0_FITTING["neuron"],
    ["systems"],
    ["stop_batch"],
]
V0_MODEL_KEYS = ("type_map", "use_srtab", "smin_alpha", "sw_rmin", "sw_rmax")
V0_TRAINING_KEYS = ("stop_batch", "seed", "time_training")
V0_UNUSED_KEYS = ("use_smooth", "sel_r", "axis_rule", "numb_test")
V0_SWITCH_WIDTH = 0.2  # Angstrom, as in the examples of 0.x

V1_DATA_KEYS = ("systems", "batch_size", "auto_prob_style", "auto_prob", "sys_weights", "sys_probs")
V1_DESCRIPTORS = {"se_a": "se_e2_a", "se_r": "se_e2_r", "se_at": "se_e3"}
TENSOR_PREFACTORS = ("pref", "pref_atomic", "pref_weight", "pref_atomic_weight")

WARMUP_KEYS = ("warmup_steps", "warmup_ratio", "warmup_start_factor")
OPTIMIZER_KEYS = (
    "weight_decay",
    "adam_beta1",
    "adam_beta2",
    "momentum",
    "muon_momentum",
    "lr_adjust",
    "lr_adjust_coeff",
)


def translate(document: Keys) -> list[str]:
    """Rewrites the document in place. Returns what its author should be told."""
    notes = drop_tensorflow_keys(document)
    if _is_v0(document):
        notes.append("the layout is that of DeePMD-kit 0.x, and was translated")
        notes += _from_v0(document)
        _from_v1(document)
    elif "systems" in section_at(document, "training"):
        notes.append("the layout is that of DeePMD-kit 1.x, and was translated" + _changed_defaults(document))
        _from_v1(document)
    _move_warmup(document)
    _move_optimizer(document)
    return notes


def _is_v0(document: Keys) -> bool:
    # A missing `model` is not enough: --use-pretrain-script needs none.
    return "model" not in document and ("use_smooth" in document or "sel_a" in document)


def _from_v0(document: Keys) -> list[str]:
    """Sorts the keys into the sections of 1.x."""
    if not document.get("use_smooth", "filter_neuron" in document):
        raise ValueError(
            "without use_smooth the descriptor is loc_frame, which is not implemented in dpaot; "
            "set use_smooth to true, and give filter_neuron and axis_neuron"
        )
    for names in V0_REQUIRED:
        if not any(name in document for name in names):
            raise ValueError(f"'{names[0]}' is required in an input of DeePMD-kit 0.x")

    flat = take(document, list(document))
    descriptor = {"type": "se_e2_a", **_take_renamed(flat, V0_DESCRIPTOR)}
    fitting = _take_renamed(flat, V0_FITTING)
    if "seed" in flat:
        descriptor["seed"] = fitting["seed"] = flat["seed"]
    document["model"] = {**take(flat, V0_MODEL_KEYS), "descriptor": descriptor, "fitting_net": fitting}
    document["learning_rate"] = {"type": "exp", **take(flat, ("start_lr", "decay_steps", "decay_rate"))}
    document["loss"] = _take_starting_with(flat, "start_pref_", "limit_pref_")
    document["training"] = take(flat, V1_DATA_KEYS + V0_TRAINING_KEYS)
    document["training"] |= _take_starting_with(flat, "disp_", "save_", "profiling")

    notes = _soften_cutoff(descriptor)
    take(flat, V0_UNUSED_KEYS)
    _take_starting_with(flat, "_")
    if flat:
        notes.append(f"these keys have no effect, here as in DeePMD-kit: {', '.join(map(str, flat))}")
    return notes


def _take_renamed(flat: Keys, old_names: dict[str, list[str]]) -> Keys:
    section = {}
    for key, names in old_names.items():
        if values := list(take(flat, names).values()):
            section[key] = values[0]
    return section


def _take_starting_with(flat: Keys, *starts: str) -> Keys:
    return take(flat, [key for key in flat if str(key).startswith(starts)])


def _soften_cutoff(descriptor: Keys) -> list[str]:
    """In 0.x `rcut_smth` defaults to `rcut`. The energy then jumps there, which no model of dpaot's may do."""
    rcut = as_number(descriptor["rcut"])
    if rcut is None or as_number(descriptor.get("rcut_smth", rcut)) != rcut:
        return []
    descriptor["rcut_smth"] = rcut - V0_SWITCH_WIDTH
    return [f"with rcut_smth equal to rcut the energy would jump, so it is {descriptor['rcut_smth']:g} instead"]


def _changed_defaults(document: Keys) -> str:
    """1.2 and 1.3 share a layout, but not these defaults. Today's apply, as in DeePMD-kit."""
    changed = ""
    descriptor = section_at(document, "model", "descriptor")
    if descriptor and "rcut_smth" not in descriptor:
        changed += "; rcut_smth is 0.5, where 1.2 took 5.5"
    if not section_at(document, "learning_rate").keys() & {"stop_lr", "stop_lr_ratio", "decay_rate"}:
        changed += "; stop_lr is 1e-8, where 1.2 took 5e-8"
    return changed


def _from_v1(document: Keys) -> None:
    training = document["training"]
    if "training_data" in training:
        raise ValueError("training has both systems (the layout of 1.x) and training_data; keep one")
    training["training_data"] = take(training, V1_DATA_KEYS)
    training.pop("numb_test", None)
    if "stop_batch" in training and "numb_steps" not in training:
        training["numb_steps"] = training.pop("stop_batch")

    # 1.2 ignored a seed anywhere but in the nets and in `training`.
    document.pop("seed", None)
    for name in ("model", "learning_rate", "loss"):
        section_at(document, name).pop("seed", None)

    descriptor = section_at(document, "model", "descriptor")
    if (name := str(descriptor.get("type"))) in V1_DESCRIPTORS:
        descriptor["type"] = V1_DESCRIPTORS[name]
    _replace_decay_rate(section_at(document, "learning_rate"), training.get("numb_steps"))
    _translate_v1_loss(document)
    _order_scale(section_at(document, "model", "fitting_net"))


def _replace_decay_rate(schedule: Keys, numb_steps: Any) -> None:
    """The rate that the decay reaches at the last step becomes `stop_lr`."""
    defaults = Exponential(type="exp")
    start = as_number(schedule.get("start_lr", defaults.start_lr))
    period = as_number(schedule.get("decay_steps", defaults.decay_steps))
    factor = as_number(schedule.get("decay_rate"))
    steps = as_number(numb_steps)
    if start is None or period is None or factor is None or steps is None:
        return
    if start > 0 and period > 0 and 0 < factor <= 1 and steps >= 0:
        take(schedule, ("decay_rate", "stop_lr_ratio"))
        schedule["stop_lr"] = start * factor ** (steps / period)


def _translate_v1_loss(document: Keys) -> None:
    """In 1.x the type of the fitting net chose the loss, and a tensor's had no settings."""
    fitting = section_at(document, "model", "fitting_net")
    loss = section_at(document, "loss")
    head = fitting.get("type")
    if head not in ("dipole", "polar", "global_polar"):
        if loss.get("type") == "std":
            loss["type"] = "ener"
        return

    is_global = head == "global_polar"
    if is_global:
        fitting["type"] = "polar"
    if any(key in loss for key in TENSOR_PREFACTORS):
        loss.setdefault("type", "tensor")
    elif isinstance(document.get("loss"), dict | None):
        document["loss"] = {"type": "tensor", "pref": float(is_global), "pref_atomic": float(not is_global)}


def _order_scale(fitting: Keys) -> None:
    """1.x read a polar `scale` by position in `sel_type`, even one with an entry for every type.

    With both sorted and of one length, the position is the type if all are selected, and unmistakable if not.
    """
    selected, scale = selected_types(fitting), fitting.get("scale")
    if selected and isinstance(scale, list) and len(scale) >= len(selected):
        by_type = dict(zip(selected, scale, strict=False))
        take(fitting, ("pol_type", "dipole_type"))
        fitting["sel_type"] = sorted(by_type)
        fitting["scale"] = [by_type[t] for t in sorted(by_type)]


def _move_warmup(document: Keys) -> None:
    for key, value in take(section_at(document, "training"), WARMUP_KEYS).items():
        document.setdefault("learning_rate", {})
        if section_at(document, "learning_rate").setdefault(key, value) != value:
            raise ValueError(f"training.{key} contradicts learning_rate.{key}; keep the second")


def _move_optimizer(document: Keys) -> None:
    """As in DeePMD-kit, the keys in `training` win."""
    training = section_at(document, "training")
    moved = take(training, OPTIMIZER_KEYS)
    if "opt_type" in training:
        moved["type"] = training.pop("opt_type")
    if moved:
        document.setdefault("optimizer", {})
        section_at(document, "optimizer").update(moved)
