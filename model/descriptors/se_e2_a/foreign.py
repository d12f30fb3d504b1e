"""se_e2_a in DeePMD-kit's files."""

from ...foreign import Family, ForeignState
from ...plain_data import Keys
from .descriptor import SeE2A


def _completed(section: Keys, state: ForeignState) -> Keys:
    defaults = {"type_one_side": True, "neuron": [25, 50, 100], "axis_neuron": 16}  # of old frozen files
    return defaults | section | state.within("sea").settings(*defaults)


FAMILY = Family(
    names={SeE2A: {"environment": "sea", "embedding": "sea.filter_layers"}},
    neutral_names=[(r"^descriptor\.", "descriptor.sea.")],
    completed=_completed,
    is_in_tensorflow=True,
)
