"""Where a descriptor that came from a TensorFlow graph departs from its PyTorch form."""

from collections.abc import Sequence

from pydantic import Field, PositiveInt

from ...schema import Section

MAX_TABLE_ENTRIES = 2**28


class TensorFlowRules(Section):
    """Its mere presence switches on the rules that hold for every graph."""

    table_rows: list[PositiveInt] = Field([], description="Of each table of a compressed graph")

    def check_tables(self, n_nets: int, width: int) -> None:
        if len(self.table_rows) not in (0, n_nets):
            raise ValueError(f"descriptor.tensorflow.table_rows needs {n_nets} numbers, one for each embedding net")
        if 6 * width * sum(self.table_rows) > MAX_TABLE_ENTRIES:
            raise ValueError(f"its tables have more than {MAX_TABLE_ENTRIES:,} entries; use the uncompressed graph")


class SlotRules(TensorFlowRules):
    """With slots by type: an excluded pair has none at all, and the cap goes by each type alone."""

    divisor: PositiveInt | None = Field(None, description="The sum of sel in training, if sel was changed later")

    def for_nets(self, nets: Sequence[int]) -> "SlotRules":
        rows = [self.table_rows[k] for k in nets] if self.table_rows else []
        return self.model_copy(update={"table_rows": rows})


class RadialRules(SlotRules):
    """se_e2_r: the nets go by both types, unless type_one_side is set."""

    masked: bool = Field(False, description="An excluded pair keeps its slots, and each adds g(0)")


class AttentionRules(TensorFlowRules):
    """DPA-1: an empty slot has a type embedding of zeros, and unit vectors have a floor of 1e-6."""

    smoothing_radius: float | None = Field(None, description="r0 of the switch 1 - (1 - r0 w / r)^3 of smooth models")
    masks_self: bool = Field(False, description="attn_mask: an edge does not attend to itself")
    excluded_attend: bool = Field(False, description="Excluded edges stay in the attention, with X = 0")
