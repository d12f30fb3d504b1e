"""What a run starts from: nothing, or the model in a file."""

from dataclasses import dataclass
from typing import Any

from ...runtime.host.files import PathLike
from ..formats import list_heads, load_with_training
from ..potentials.starter import Earlier, Mode


@dataclass(frozen=True)
class Start:
    mode: Mode = "new"
    path: PathLike | None = None
    branch: str | None = None  # a head of a multi-task file, or RANDOM for a new fitting net
    use_pretrain_script: bool = False

    def load(self) -> tuple[Earlier, dict[str, Any] | None]:
        """The file's model, and the state of its run if it has one."""
        assert self.path is not None
        new_head = self.branch == "RANDOM"
        if new_head and self.mode != "finetune":
            raise ValueError("--model-branch RANDOM draws a new fitting net, which needs --finetune")
        heads = list_heads(self.path)
        if heads and self.branch is None:
            raise ValueError(
                f"{self.path} is a multi-task model; choose a head with --model-branch: {', '.join(heads)}"
            )
        model, state = load_with_training(self.path, next(iter(heads), None) if new_head else self.branch)
        return Earlier(model, self.path, self.mode, new_head, self.use_pretrain_script), state
