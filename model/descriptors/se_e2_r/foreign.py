"""se_e2_r in DeePMD-kit's files."""

from ...foreign import Family
from .descriptor import SeE2R

FAMILY = Family(names={SeE2R: {"embedding": "filter_layers"}}, is_in_tensorflow=True)
