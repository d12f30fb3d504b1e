"""se_e3 and se_e3_tebd in DeePMD-kit's files."""

from ...foreign import Family
from .descriptor import SeE3
from .typed import SeE3Tebd

FAMILY = Family(
    names={SeE3: {"environment": "seat", "embedding": "seat.filter_layers"}},
    neutral_names=[(r"^descriptor\.", "descriptor.seat.")],
    is_in_tensorflow=True,
)
TYPED_FAMILY = Family(
    names={SeE3Tebd: {"three_body": "se_ttebd"}},
    neutral_names=[(r"^descriptor\.(?!type_embedding\.|se_ttebd\.)", "descriptor.se_ttebd.")],
)
