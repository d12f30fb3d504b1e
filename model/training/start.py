"""What a run starts from: nothing, or the model in a file."""

from collections.abc import Collection
from dataclasses import dataclass

from ...runtime.host.files import PathLike
from ...runtime.host.warn import warn
from ..formats import ModelFile
from ..formats.head_names import DEFAULT, exact_head, find_head, listed
from ..potentials.starter import Earlier, Mode
from .inputs.config import SINGLE
from .task import Say, State

RANDOM = "RANDOM"  # in the place of a head, it asks for a new fitting net


@dataclass(frozen=True)
class Start:
    mode: Mode = "new"
    path: PathLike | None = None
    branch: str | None = None  # a head of a multi-task file, or RANDOM
    use_pretrain_script: bool = False


class Source:
    """The file that a run starts from, and what each of the run's heads takes from it."""

    def __init__(self, start: Start, names: Collection[str]) -> None:
        """`names` are those of the input's heads."""
        assert start.path is not None
        if start.branch and SINGLE not in names:
            raise ValueError("--model-branch is for single-task inputs; give each head in model_dict a finetune_head")
        if start.branch == RANDOM and start.mode != "finetune":
            raise ValueError("--model-branch RANDOM draws a new fitting net, which needs --finetune")
        self._start, self._path, self._names = start, start.path, names
        self._file = ModelFile(start.path)

    def run(self) -> State | None:
        """The state of the run that is restarted."""
        if self._start.mode != "restart":
            return None
        state = self._file.training
        if state is None:
            raise ValueError(f"{self._path} holds a model but no run to continue; start from it with --init-model")
        if "tasks" in state and set(state["tasks"]) != set(self._names):
            asked = "is single-task" if SINGLE in self._names else f"has {', '.join(sorted(self._names))}"
            raise ValueError(
                f"the run in {self._path} has the heads {listed(self._file.heads)}, but the input {asked}; "
                "for a new run from that file, use --finetune"
            )
        return state

    def earlier(self, name: str, finetune_head: str | None, say: Say) -> Earlier:
        """For the input's head of this name."""
        if self._start.mode != "finetune":
            finetune_head = None
        if name == SINGLE:
            return self._for_single_task(self._start.branch or finetune_head)
        if finetune_head:
            return self._for_fine_tuning(finetune_head, say)
        if name in (self._file.heads or [DEFAULT]):
            if self._start.mode == "finetune":
                say(f"goes on from the head of this name in {self._path}, and keeps its offsets")
            return self._taking(name, keeps_offsets=True)
        if self._start.mode != "finetune":
            raise ValueError(f"{self._lacks(name)}. To start other heads from it, use --finetune")
        if similar := find_head(self._file.heads, name):
            warn(f"it gets a new fitting net; for that of {similar} in {self._path}, set finetune_head to {similar}")
        return self._for_fine_tuning(RANDOM, say)

    def _for_single_task(self, wanted: str | None) -> Earlier:
        heads = self._file.heads
        if wanted == RANDOM:
            return self._with_new_net()
        if not heads:
            return self._taking(wanted)
        if wanted:
            return self._taking(self._exactly(wanted))
        remedy = f"choose a head with --model-branch: {listed(heads)}"
        if self._start.mode != "finetune":
            raise ValueError(f"{self._path} is a multi-task model; {remedy}")
        warn(f"{self._path} is a multi-task model, and only its descriptor is used; to keep a fitting net, {remedy}")
        return self._with_new_net()

    def _for_fine_tuning(self, wanted: str, say: Say) -> Earlier:
        if wanted == RANDOM:
            say(f"starts from the first descriptor in {self._path}, with a new fitting net")
            return self._with_new_net()
        head = self._exactly(wanted)
        say(f"starts from the head {head} of {self._path}")
        return self._taking(head)

    def _exactly(self, wanted: str) -> str:
        head = exact_head(self._file.heads or {DEFAULT: {}}, wanted)
        if head is None:
            raise ValueError(self._lacks(wanted))
        return head

    def _lacks(self, wanted: str) -> str:
        if not self._file.heads:
            return f"{self._path} has no head '{wanted}'; it holds a single model, which is called {DEFAULT}"
        if similar := find_head(self._file.heads, wanted):
            return f"{self._path} has no head '{wanted}' in this spelling; it has {similar}"
        return f"{self._path} has no head '{wanted}'; it has {listed(self._file.heads)}"

    def _with_new_net(self) -> Earlier:
        return self._taking(next(iter(self._file.heads), None), new_head=True)

    def _taking(self, head: str | None, new_head: bool = False, keeps_offsets: bool = False) -> Earlier:
        start, model = self._start, self._file.model(head)
        return Earlier(model, self._path, start.mode, new_head, start.use_pretrain_script, keeps_offsets)
