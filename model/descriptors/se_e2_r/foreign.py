"""se_e2_r in DeePMD-kit's files."""

from ...foreign import Family, ForeignState
from ...plain_data import Keys
from .descriptor import SeE2R


def _completed(section: Keys, state: ForeignState) -> Keys:
    state.discard("sec")  # a frozen file keeps the running sums of sel
    return section


FAMILY = Family(names={SeE2R: {"embedding": "filter_layers"}}, completed=_completed, is_in_tensorflow=True)
