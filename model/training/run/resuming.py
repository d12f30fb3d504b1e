"""`--resume`: whether the folder holds the run, and which of its checkpoints to go on from."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....runtime.host.files import is_same_file
from ....runtime.host.warn import warn
from ...formats import ModelFile
from ..start import RANDOM, Start
from ..task import Say, State
from .earlier_run import state_in
from .saving import Series

RECIPE = ("loss", "loss_dict", "learning_rate", "optimizer")  # sections of an input that tell one run from another


def origin_of(start: Start) -> dict[str, Any]:
    """What checkpoints remember of the file that their run started from."""
    return {
        "mode": start.mode,
        "branch": start.branch,
        "name": os.path.normpath(str(start.path)).removesuffix(".pt"),
        "digest": _digest_of_weights(start),
        "use_pretrain_script": start.use_pretrain_script,
    }


def _digest_of_weights(start: Start) -> str | None:
    """Not of the file, which a requeued job may have frozen again."""
    assert start.path is not None
    try:
        with warnings.catch_warnings(action="ignore"):
            file = ModelFile(start.path)
            first = next(iter(file.heads), None)
            model = file.model(first if start.branch in (None, RANDOM) else start.branch)
    except (ValueError, OSError):  # a resumed run no longer needs the file
        return None
    digest = hashlib.sha256()
    for value in model.state_dict().values():
        digest.update(value.double().numpy().tobytes())
    return digest.hexdigest()


def another_run(difference: str) -> ValueError:
    return ValueError(
        f"--resume found a run with {difference}, so it may be another stage of your work. Give each stage its own "
        "folder or save_ckpt. To start anew, leave --resume out; to go on with this input, use --restart in its place"
    )


def check_same_recipe(resolved: dict[str, Any], state: State) -> None:
    """Otherwise the first line of a requeued script would train on the model of its second."""
    before = json.loads(state.get("input", "{}"))
    for section in RECIPE:
        for difference in _differences(before.get(section, {}), resolved.get(section, {}), section):
            raise another_run(difference)


def _differences(before: dict[str, Any], now: dict[str, Any], prefix: str) -> Iterator[str]:
    for key, value in before.items():
        other = now.get(key, value)
        if isinstance(value, dict) and isinstance(other, dict):
            yield from _differences(value, other, f"{prefix}.{key}")
        elif other != value:
            yield f"{prefix}.{key} {value}, not {other}"


def resumed_start(series: Series, first_start: Start, say: Say) -> Start | None:
    """The restart that goes on with the folder's run. None if the run is yet to start."""
    if (newest := _newest(series)) is None:
        say(f"there is no run in {series.link} yet, so it starts")
        return None
    path, state = newest
    if first_start.path is not None and not _began_with(first_start, state, series):
        model = f"the head {first_start.branch}" if first_start.branch else "the model"
        say(f"the run in {series.link} did not begin with {model} that {first_start.path} holds now")
        return None
    say(f"resuming from {path}, at step {state['step']}")
    described_by_file = any(origin["use_pretrain_script"] for origin in state.get("origins", []))
    return Start("restart", path, use_pretrain_script=first_start.use_pretrain_script or described_by_file)


def _newest(series: Series) -> tuple[Path, State] | None:
    numbered = series.numbered()
    last = series.linked_step()
    candidates = [path for step, path in numbered.items() if last is None or step < last]
    if os.path.lexists(series.link):
        candidates.insert(0, series.link)
    for path in candidates:
        try:
            state = state_in(path)
        except (ValueError, FileNotFoundError) as error:
            warn(f"passing over a checkpoint: {error}")
        else:
            return _or_unlinked(path, state, numbered) if state else None
    if candidates:
        raise ValueError(f"no checkpoint of {series.link} can be read; leave --resume out to start anew")
    return None


def _or_unlinked(path: Path, state: State, numbered: dict[int, Path]) -> tuple[Path, State]:
    """A kill may fall after a checkpoint is written and before the link points to it."""
    step = max(numbered, default=0)
    if step <= state["step"] or "run" not in state:
        return path, state
    try:
        later = state_in(numbered[step]) or {}
    except (ValueError, FileNotFoundError):
        return path, state
    return (numbered[step], later) if later.get("run") == state["run"] else (path, state)


def _began_with(start: Start, state: State, series: Series) -> bool:
    names = [str(start.path), f"{start.path}.pt"]
    is_own = any(is_same_file(name, own) for name in names for own in series.existing())
    if "origins" not in state:  # such a run may have begun with any file but its own
        return not is_own
    wanted = origin_of(start)
    name_suffices = is_own or wanted["digest"] is None  # the run has replaced the file, or it is gone
    for origin in state["origins"]:
        is_used_alike = (origin["mode"], origin["branch"]) == (wanted["mode"], wanted["branch"])
        is_same_model = origin["digest"] == wanted["digest"] or (name_suffices and origin["name"] == wanted["name"])
        if is_used_alike and is_same_model:
            return True
    return False
