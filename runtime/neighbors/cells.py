"""A full cell for a system that is open in some directions."""

import numpy as np

from ..frames import Floats, Frame


def completed_cell(box: Floats | None, pbc: tuple[bool, bool, bool]) -> Floats:
    """The periodic vectors, with unit vectors at right angles to them in place of the others."""
    cell, periodic = np.eye(3), np.array(pbc)
    if box is not None and periodic.any():
        cell[periodic] = box[periodic]
        cell[~periodic] = np.linalg.svd(cell[periodic])[2][periodic.sum() :]
    return cell


def full_cell(frame: Frame, cutoff: float) -> Floats:
    """The same, with those made so long that no image comes within the cutoff."""
    periodic = np.array(frame.pbc)
    if frame.box is not None and periodic.all():
        return frame.box
    cell = completed_cell(frame.box, frame.pbc)
    if len(frame.coords):
        cell[~periodic] *= np.ptp(frame.coords @ cell[~periodic].T, axis=0)[:, None] + 2 * cutoff
    return cell
