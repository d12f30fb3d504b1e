"""The folder of a run. Every file appears whole, and the checkpoint comes after its data, so a kill spoils nothing."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...model.data import Request, Sample, open_systems
from ...model.data.structures.xyz_output import frame_text, origin_notes, writing_xyz
from ...model.data.survey import every_sample
from ...model.plain_data import Keys
from ...model.training.run.locks import locked
from ...runtime.host.files import read_text, write_text

LABELS = ("energy", "force", "virial")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"  # what the data depend on
        self.training = path / "train"
        self.validation = path / "validation"
        self.checked = path / "check.xyz"
        self.input = path / "input.json"
        self.checkpoint = path / "student.pt"
        self.artefact = path / "student.dpaot"
        self.scratch = path / ".scratch"

    @contextmanager
    def claimed(self, record: Keys) -> Iterator[None]:
        """For the run that `record` describes: a new one, or the one that the folder holds."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked([self.path]))
            except RuntimeError as error:
                holder = str(error).partition(" is writing ")[0]
                raise RuntimeError(f"{holder} is writing {self.path}; wait for it, or give another -o") from None
            self._refuse_another(record)
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(parents=True)
            stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            write_text(self.record, json.dumps(record, indent=1) + "\n")
            yield

    def _refuse_another(self, record: Keys) -> None:
        remedy = "give another -o, or remove the folder"
        if not self.record.is_file():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
                raise ValueError(f"{self.path} exists, and holds no run of dp distill; {remedy}")
            return
        if not self.has_data and not self.checkpoint.exists():  # it stopped before there was anything to mix
            return
        try:
            stored = dict(json.loads(read_text(self.record)))
        except (ValueError, TypeError):
            raise ValueError(f"{self.record} is damaged, so the run cannot be told from another; {remedy}") from None
        if changed := [key for key, value in json.loads(json.dumps(record)).items() if stored.get(key) != value]:
            differences = " and ".join(_with_value(key, stored.get(key)) for key in changed)
            raise ValueError(
                f"{self.path} holds a run that differs in its {differences}. "
                f"To go on with it, repeat its command; for a new one, {remedy}"
            )

    @property
    def has_data(self) -> bool:
        return bool(_rounds_in(self.training))

    def next_round(self) -> int:
        """The first that has written nothing."""
        files = _rounds_in(self.training) + _rounds_in(self.validation)
        return max((int(file.stem.removeprefix("round-")) for file in files), default=0) + 1

    def write_round(self, part: Path, number: int, samples: Sequence[Sample], record: Keys) -> None:
        """`part` is `training` or `validation`."""
        if samples:
            part.mkdir(exist_ok=True)
            self.write_labelled(part / f"round-{number:04}.xyz", samples, record)

    def write_labelled(self, path: Path, samples: Sequence[Sample], record: Keys) -> None:
        notes = origin_notes(record["teacher"], record["head"])
        write_samples(path, samples, record["student"]["model"]["type_map"], notes)

    def read_rounds(self, part: Path, elements: Sequence[str], cutoff: float) -> list[list[Sample]]:
        systems = open_systems(_rounds_in(part), Request(list(elements), cutoff, LABELS))
        return [list(every_sample([system])) for system in systems]


def _with_value(key: str, stored: object) -> str:
    """A key of the record, with what the user had typed for it."""
    if isinstance(stored, list):
        return f"{key} ({', '.join(f'{each:g}' for each in stored) or 'none'})"
    if key == "student":
        return "student (see run.json; --size or --input chooses it)"
    return key


def _rounds_in(part: Path) -> list[Path]:
    return sorted(part.glob("round-[0-9][0-9][0-9][0-9].xyz"))


def write_samples(path: Path, samples: Sequence[Sample], elements: Sequence[str], notes: Mapping[str, str]) -> None:
    with writing_xyz(path) as file:
        for sample in samples:
            values = {"forces" if name == "force" else name: value for name, value in sample.labels.items()}
            file.write(frame_text(sample.frame, elements, values, {**notes, "source": sample.where}))
