"""The elements that a model was trained on."""

from .potential import Potential


def elements_seen_by(model: Potential) -> list[str] | None:
    """As the model records them. Without a record, an element that the data lacked is known by having no offset."""
    if recorded := model.config.observed_elements:
        return [name for name in model.type_map if name in recorded]
    if model.offsets is None:
        return None
    has_offset = (model.offsets.abs() > 1e-6).any(dim=1)
    if not has_offset.any():
        return None
    may_be_seen = (has_offset | ~model.has_output).tolist()  # a type without an output never gets an offset
    return [name for name, seen in zip(model.type_map, may_be_seen, strict=True) if seen]
