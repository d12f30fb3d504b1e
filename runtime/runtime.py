"""`Runtime`: one front for every way of running a model."""

import copy
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from .arguments import to_frames
from .artefact import KINDS, Artefact, PinnedArtefact
from .artefact.conversion import artefact_for
from .artefact.selection import check_device, check_device_is_there
from .backends.engine_backend import EngineBackend, FusedBackend
from .backends.grading import Grading, grading_of_artefact, grading_of_model
from .backends.opening import open_fastest
from .backends.own_model import OwnModel
from .frames import Frame
from .host.files import PathLike
from .host.forks import USE_SPAWN, abandon, fork_safe
from .host.machine import default_threads
from .result import Result, as_given, extended, like

if TYPE_CHECKING:
    from .backends.torch_backend import EagerModel


class Runtime:
    """Evaluates any model file, given by its path, or a model from `dpaot.model.load`.

    A file that is no artefact is converted once, and cached. So is an artefact that lacks the backend asked for.

    `backend` is "auto" (the fastest program that can run here), "fused", "native", "aoti", "torchscript" or "onnx".
    `device` is "auto", "cpu", "cuda" or "cuda:N".
    `threads` defaults to DP_INTRA_OP_PARALLELISM_THREADS, OMP_NUM_THREADS, or else all cores.
    Calls from several threads take turns. A copy or a pickle opens the same model again.
    """

    def __init__(
        self, model: "PathLike | EagerModel", device: str = "auto", backend: str = "auto", threads: int | None = None
    ) -> None:
        if backend not in ("auto", *KINDS, "eager"):
            raise ValueError(f"the backend {backend!r} is unknown; choose auto, {', '.join(KINDS)} or eager")
        if threads is not None and (not isinstance(threads, int | np.integer) or not 0 < threads <= 4096):
            raise ValueError(f"threads must be an integer from 1 to 4096, or None, not {threads!r}")
        device = str(device)
        check_device(device)
        check_device_is_there(device)
        self._origin: PinnedArtefact | OwnModel
        if isinstance(model, str | os.PathLike):
            if backend == "eager":
                raise ValueError(f"to run {model} eagerly, use Runtime(dpaot.model.load({os.fspath(model)!r}))")
            artefact = Artefact(artefact_for(model, backend, device), model)
            self._info, self._origin = artefact.info, PinnedArtefact(artefact)
        elif not hasattr(model, "prepare"):
            raise ValueError(f"expected the path of a model file or a model from load(), not {type(model).__name__}")
        elif backend not in ("auto", "eager"):
            raise ValueError(f"a loaded model runs eagerly; for the {backend} backend, export it with dp-export")
        else:
            self._info, self._origin = model.info, OwnModel(model)
        self._options = device, backend, threads
        self._locks: dict[int, threading.Lock] = {}  # by process
        self._eager: dict[type, Any] = {}
        self._opened: EngineBackend | None = self._open()

    def _open(self) -> EngineBackend:
        device, backend, _ = self._options
        threads = self._threads
        opened: EngineBackend
        if isinstance(self._origin, PinnedArtefact):
            artefact = self._origin.open()
            chosen, opened = open_fastest(artefact, device, backend, threads)
            grading = grading_of_artefact(artefact, threads)
            self._kind = chosen.program.kind
        else:
            from .backends.torch_programs import take_over

            opened = fork_safe(take_over)(self._origin.model(), device, threads)
            grading = fork_safe(grading_of_model)(self._origin.model(), str(opened.device), threads)
            self._kind = "eager"
        self._grading: Grading | None = grading
        self._has_grade = grading.has_grade
        self._device, self._opened_in = str(opened.device), os.getpid()
        return opened

    @property
    def _threads(self) -> int:
        return int(self._options[2] or default_threads())

    @property
    def _backend(self) -> EngineBackend:
        if self._opened is None:
            self._opened = self._open()
        return self._opened

    def _artefact(self) -> Artefact:
        assert isinstance(self._origin, PinnedArtefact)
        return self._origin.open()

    def _on_weights(self, kind: type) -> Any:
        """An object of this class, which computes what programs do not, with the eager model. Made on first use."""
        if kind not in self._eager:
            self._eager[kind] = fork_safe(kind)(fork_safe(self._eager_model)(), self.device, self._threads)
        return self._eager[kind]

    def _eager_model(self) -> "EagerModel":
        if isinstance(self._origin, OwnModel):
            return copy.deepcopy(self._origin.model())
        return metadata.entry_points(group="dpaot.loaders")["checkpoint"].load()(self._artefact().path)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_locks": {}, "_opened": None, "_grading": None, "_eager": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"_eager": {}} | state)
        # The first call tries again, and raises. A pool whose worker fails to unpickle a task waits forever.
        with suppress(ValueError, RuntimeError, OSError):
            self._opened = self._open()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One call at a time. In a forked child, no thread would release the parent's lock or finish its call."""
        process = os.getpid()
        if self._opened is not None and self._opened_in != process and self._device.startswith("cuda"):
            raise RuntimeError(f"a forked process cannot use its parent's GPU; {USE_SPAWN}")
        with self._locks.setdefault(process, threading.Lock()):
            for parent in self._locks.keys() - {process}:
                if self._locks.pop(parent).locked():
                    abandon(self._opened)
                    abandon(self._grading)
                    self._opened = self._grading = None
            yield

    @property
    def backend(self) -> str:
        return self._kind

    @property
    def device(self) -> str:
        """Such as "cpu" or "cuda:0"."""
        return self._device

    @property
    def type_map(self) -> list[str]:
        """Element names; an atom's integer type is a position in this list."""
        return list(self._info.type_map)

    @property
    def cutoff(self) -> float:
        """In Angstrom."""
        return self._info.cutoff

    def evaluate(
        self,
        coords: Any,
        types: Any,
        box: Any = None,
        *,
        pbc: Any = None,
        atomic: bool = False,
        fparam: Any = None,
        aparam: Any = None,
        extrapolation: bool = False,
        hessian: bool = False,
        **inputs: Any,
    ) -> Result:
        """Energy, forces, virial and stress, or the outputs of a model of another kind.

        coords: [N, 3] in Angstrom, or [F, N, 3] or [F, 3N] for F frames.
        types:  [N] or [F, N]; element names, or integers, of which -1 marks padding.
        box:    [3, 3] with the cell vectors as rows, or one per frame; None for an open system.
        pbc:    one boolean or three; by default periodic whenever there is a box.
        atomic: also return per-atom energies and virials.
        fparam, aparam: [P] and [N, P], or one per frame, for models that take them.
        extrapolation: also grade each atom. Above 1, its surroundings are unlike the training data.
        hessian: also return the second derivatives of the energy, which take 3 N backward passes in PyTorch.
        inputs: any other input that the model declares, such as charge_spin=(charge, multiplicity) or spin, [N, 3].
        """
        inputs |= {"fparam": fparam, "aparam": aparam}
        frames, has_axis = to_frames(self._info, coords, types, box, pbc, inputs, self.device != "cpu")
        return as_given(coords, self._compute(frames, atomic, extrapolation, hessian), has_axis)

    def evaluate_batch(
        self,
        frames: Iterable[Sequence[Any]],
        *,
        pbc: Any = None,
        atomic: bool = False,
        fparam: Sequence[Any] | None = None,
        aparam: Sequence[Any] | None = None,
        extrapolation: bool = False,
        hessian: bool = False,
        **inputs: Sequence[Any] | None,
    ) -> list[Result]:
        """One result for each (coords, types, box), of any sizes.

        `pbc` applies to the frames that have a box. `fparam`, `aparam` and other inputs have one entry for each frame.
        """
        entries = list(frames)
        inputs |= {"fparam": fparam, "aparam": aparam}
        for name, values in inputs.items():
            if values is not None and len(values) != len(entries):
                raise ValueError(f"{name} has {len(values)} entries for {len(entries)} frames")
        checked = []
        for k, entry in enumerate(entries):
            try:
                if len(entry) != 3:
                    raise ValueError("expected (coords, types, box), with box None for an open system")
                coords, types, box = entry
                own_inputs = {name: None if values is None else values[k] for name, values in inputs.items()}
                periodic = None if box is None else pbc
                found, has_axis = to_frames(self._info, coords, types, box, periodic, own_inputs, self.device != "cpu")
                if has_axis:
                    raise ValueError("coords must be [N, 3]; give each frame an entry of its own")
            except ValueError as error:
                raise ValueError(f"frame {k}: {error}") from None
            checked += found
        results = self._compute(checked, atomic, extrapolation, hessian)
        return [like(entry[0], result) for entry, result in zip(entries, results, strict=True)]

    def _compute(
        self, frames: list[Frame], atomic: bool, extrapolation: bool = False, hessian: bool = False
    ) -> list[Result]:
        if hessian:
            from .hessian import check_hessians  # torch takes seconds to import

            check_hessians(self._info, frames)
        results = compute_together([self], frames, atomic)[0]
        results = self._with_hessians(results, frames) if hessian else results
        return self._with_grades(results, frames) if extrapolation else results

    def _with_grades(self, results: list[Result], frames: list[Frame]) -> list[Result]:
        with self._turn():
            if self._grading is None:
                self._opened = self._open()
            assert self._grading is not None
            grades = self._grading.of_frames(frames)
        return [extended(result, extrapolation=own) for result, own in zip(results, grades, strict=True)]

    def _with_hessians(self, results: list[Result], frames: list[Frame]) -> list[Result]:
        from .hessian import Hessians

        with self._turn():
            hessians = fork_safe(self._on_weights(Hessians).of_frames)(frames)
        return [extended(result, hessian=own) for result, own in zip(results, hessians, strict=True)]

    def __repr__(self) -> str:
        return f"Runtime(backend={self.backend!r}, type_map={self.type_map}, cutoff={self.cutoff})"


def compute_together(runtimes: list[Runtime], frames: list[Frame], atomic: bool) -> list[list[Result]]:
    """[runtime][frame], for distinct runtimes of the same elements."""
    groups: dict[tuple[type[EngineBackend], float, str], list[Runtime]] = {}
    found: dict[Runtime, list[Result]] = {}
    with ExitStack() as locks:
        for runtime in sorted(runtimes, key=id):  # one order for all callers, or two could wait for each other
            locks.enter_context(runtime._turn())
        for runtime in runtimes:
            groups.setdefault((type(runtime._backend), runtime.cutoff, runtime.device), []).append(runtime)
        for (kind, _, _), group in groups.items():
            compute = kind.compute
            if kind is not FusedBackend:
                compute = fork_safe(compute)
            backends = [runtime._backend for runtime in group]
            try:
                found |= zip(group, compute(backends, frames, atomic), strict=True)
            finally:  # or the warnings of frames before a faulty one would come with the next call
                messages = [message for backend in backends for message in backend.take_warnings()]
                for message in messages:
                    warnings.warn(message, RuntimeWarning, stacklevel=4)
    return [list(map(_with_stress, found[runtime], frames)) for runtime in runtimes]


def _with_stress(result: Result, frame: Frame) -> Result:
    volume = 0 if result.virial is None else frame.volume
    return extended(result, stress=result.virial / -volume) if volume > 0 else result
