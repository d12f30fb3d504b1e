"""DPA-1 in DeePMD-kit's files."""

from ...foreign import Family, ForeignState
from ...plain_data import Keys
from .descriptor import DPA1, Attention


def _completed(section: Keys, state: ForeignState) -> Keys:
    block = state.within("se_atten")
    defaults = {"neuron": [25, 50, 100], "axis_neuron": 16, "smooth_type_embedding": True}  # of old frozen files
    found = block.settings("neuron", "axis_neuron", "type_one_side", "attn_layer", "tebd_dim")
    if (smooth := block.get("smooth")) is not None:
        found["smooth_type_embedding"] = smooth
    # A model that was fine-tuned keeps the statistics of its source, whatever its config says.
    found["set_davg_zero"] = not block.take("mean").any()
    respelt = {key.replace("embdding", "embedding"): value for key, value in section.items()}
    return defaults | respelt | found


FAMILY = Family(
    names={
        DPA1: {"two_body": "se_atten", "layers": "se_atten.dpa1_attention.attention_layers"},
        Attention: {
            "project": "attention_layer.in_proj",
            "output": "attention_layer.out_proj",
            "norm": "attn_layer_norm",
        },
    },
    neutral_names=[
        (r"^descriptor\.attention_layers\.", "descriptor.dpa1_attention."),
        (r"^descriptor\.(?!type_embedding\.|se_atten\.)", "descriptor.se_atten."),
    ],
    completed=_completed,
    without_slots=lambda section: section | {"empty_slots": False},
    is_in_tensorflow=True,
)
