"""The numbers of a fitted grade, and their form in a file."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ..potential import Potential

KEY = "extrapolation_grade"  # in the `info` of a stored config, which earlier releases take as free text
UNKNOWN = -1


def weights_digest(model: "Potential") -> str:
    """Of all but the offsets, on which no feature depends."""
    digest = hashlib.sha256()
    for _, value in sorted(model.state_dict(keep_vars=True).items()):
        if value is not model.offsets:
            digest.update(value.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Grade:
    """grade = |(x - mean) whitening|, where x holds an atom's projected features, side by side.

    Its square is the atom's leverage against the training atoms of its element, over that of the 99th percentile.
    """

    projections: tuple[NDArray[np.float32], ...]  # [width, its share of K] for each of the model's features
    entry_of_type: NDArray[np.int64]  # [T]: its place in the next two, or UNKNOWN if the data lacked it
    mean: NDArray[np.float32]  # [entries, K]
    whitening: NDArray[np.float32]  # [entries, K, K]
    n_atoms: int  # that it was fitted to
    weights_digest: str  # of the model that it holds for

    def holds_for(self, model: "Potential") -> bool:
        return len(self.entry_of_type) == len(model.type_map) and self.weights_digest == weights_digest(model)

    def carried_to(self, model: "Potential", kept: Sequence[int] | None) -> Self:
        """For another model that gives the same features, perhaps for the types `kept` alone."""
        grade = self if kept is None else self._select_types(kept)
        return replace(grade, weights_digest=weights_digest(model))

    def _select_types(self, kept: Sequence[int]) -> Self:
        """For these types alone, in this order."""
        entries = self.entry_of_type[list(kept)]
        used = np.unique(entries.clip(min=0))  # one stays even if all are unknown, so that no array is empty
        renumbered = np.where(entries == UNKNOWN, UNKNOWN, np.searchsorted(used, entries))
        return replace(self, entry_of_type=renumbered, mean=self.mean[used], whitening=self.whitening[used])

    def to_plain(self) -> dict[str, Any]:
        arrays = {f"projection.{k}": each for k, each in enumerate(self.projections)}
        arrays |= {"mean": self.mean, "whitening": self.whitening}
        packed = safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in arrays.items()})
        return {
            "weights_digest": self.weights_digest,
            "n_atoms": self.n_atoms,
            "entry_of_type": self.entry_of_type.tolist(),
            "arrays": base64.b64encode(packed).decode(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        arrays = safetensors.numpy.load(base64.b64decode(plain["arrays"]))
        mean, whitening = arrays.pop("mean"), arrays.pop("whitening")
        projections = tuple(arrays[f"projection.{k}"] for k in range(len(arrays)))
        entry_of_type = np.array(plain["entry_of_type"], dtype=np.int64)
        grade = cls(projections, entry_of_type, mean, whitening, int(plain["n_atoms"]), str(plain["weights_digest"]))
        if not grade._is_sound():
            raise ValueError("its extrapolation grade is damaged; copy the file again")
        return grade

    def _is_sound(self) -> bool:
        if self.entry_of_type.ndim != 1 or any(each.ndim != 2 for each in (self.mean, *self.projections)):
            return False
        n_entries, width = len(self.mean), sum(each.shape[1] for each in self.projections)
        return (
            self.mean.size > 0
            and self.mean.shape == (n_entries, width)
            and self.whitening.shape == (n_entries, width, width)
            and all(UNKNOWN <= entry < n_entries for entry in self.entry_of_type)
            and all(np.isfinite(each).all() for each in (self.mean, self.whitening, *self.projections))
        )
