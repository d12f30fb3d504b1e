"""A runtime's own copy of a model that was given in memory."""

import copy
import pickle
from typing import TYPE_CHECKING, Any

from ..host.forks import fork_safe

if TYPE_CHECKING:
    from .torch_backend import EagerModel


class OwnModel:
    """Later changes to the caller's model do not reach it.

    It travels as bytes. multiprocessing would send each tensor as shared memory, which takes a file descriptor and
    needs the sender to be alive.
    """

    def __init__(self, model: "EagerModel") -> None:
        self._model: EagerModel | bytes = fork_safe(copy.deepcopy)(model)

    def model(self) -> "EagerModel":
        if isinstance(self._model, bytes):
            self._model = fork_safe(pickle.loads)(self._model)
        assert not isinstance(self._model, bytes)
        return self._model

    def __getstate__(self) -> dict[str, Any]:
        return {"_model": self._model if isinstance(self._model, bytes) else fork_safe(pickle.dumps)(self._model)}
