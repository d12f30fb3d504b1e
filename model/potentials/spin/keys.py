"""The section `model.spin`."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, StrictBool, model_validator

from ...descriptors.base import check_types
from ...schema import Section

OF_TENSORFLOW = ("spin_norm", "virtual_len")


class SpinKeys(Section):
    IGNORED: ClassVar[Collection[str]] = OF_TENSORFLOW

    use_spin: list[StrictBool] | list[NonNegativeInt] | list[str] = Field(
        description="The magnetic types: true or false for each type, or their numbers, or their names"
    )
    virtual_scale: float | list[float] | None = Field(
        None, description="Angstrom per Bohr magneton: one number, one for each type, or one for each magnetic type"
    )
    scheme: Literal["deepspin", "native"] = Field("deepspin", description="Virtual atoms, or the model's own way")
    allow_missing_label: bool = Field(False, description="With `native`, data without spins have spins of zero")

    @model_validator(mode="before")
    @classmethod
    def _is_not_tensorflows(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("virtual_scale") is None and any(map(given.get, OF_TENSORFLOW)):
            raise ValueError(
                "spin_norm and virtual_len describe TensorFlow's spin model, which is not implemented in dpaot; "
                "give virtual_scale, and data with spin.npy"
            )
        return given

    @property
    def magnetic_types(self) -> list[int]:
        """Of a section that is `settled`."""
        return [t for t, is_magnetic in enumerate(self.use_spin) if is_magnetic]

    def settled(self, type_map: list[str]) -> Self:
        """With an entry for each type in its lists."""
        is_magnetic = self._flags(type_map)
        scales = None if self.scheme == "native" else self._scales(is_magnetic)
        return self.model_copy(update={"use_spin": is_magnetic, "virtual_scale": scales})

    def select_types(self, kept: list[int]) -> Self:
        by_type = {key: [value[t] for t in kept] for key, value in self if isinstance(value, list)}
        return self.model_copy(update=by_type)

    def _flags(self, type_map: list[str]) -> list[bool]:
        given: list[Any] = list(self.use_spin)
        if given and isinstance(given[0], bool):
            if len(given) != len(type_map):
                raise ValueError(f"spin.use_spin has {len(given)} entries for {len(type_map)} types")
            return given
        if given and isinstance(given[0], str):
            if unknown := [name for name in given if name not in type_map]:
                raise ValueError(f"spin.use_spin names {', '.join(unknown)}, which type_map lacks")
            return [name in given for name in type_map]
        check_types("spin.use_spin", given, len(type_map))
        return [t in given for t in range(len(type_map))]

    def _scales(self, is_magnetic: list[bool]) -> list[float]:
        magnetic = [t for t, flag in enumerate(is_magnetic) if flag]
        if self.virtual_scale is None:
            raise ValueError(
                "spin.virtual_scale is required: the Angstrom by which a Bohr magneton moves a virtual atom"
            )
        given = self.virtual_scale if isinstance(self.virtual_scale, list) else [self.virtual_scale] * len(magnetic)
        if len(given) not in (len(magnetic), len(is_magnetic)):
            raise ValueError(
                f"spin.virtual_scale has {len(given)} entries, "
                f"for {len(is_magnetic)} types of which {len(magnetic)} are magnetic"
            )
        by_type = dict(zip(magnetic, given, strict=True) if len(given) == len(magnetic) else enumerate(given))
        if any(by_type[t] <= 0 for t in magnetic):
            raise ValueError("spin.virtual_scale must be above 0 for each magnetic type")
        return [by_type[t] if flag else 0.0 for t, flag in enumerate(is_magnetic)]
