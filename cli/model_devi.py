"""`dp model-devi`."""

from argparse import Namespace
from pathlib import Path

from ..model import load
from ..model.data import Request, open_systems
from ..model.formats import find_model
from ..model.scoring import FRAMES_PER_CALL
from ..runtime import Committee
from ..runtime.artefact import is_artefact
from ..runtime.committee import deviation_table, deviation_text
from ..runtime.files import append_text, check_writable


def run(arguments: Namespace) -> None:
    check_writable(arguments.output)
    paths = [
        find_model(f"{name}.pth" if Path(f"{name}.pth").is_file() and not Path(name).is_file() else name)
        for name in arguments.models
    ]
    committee = Committee([path if is_artefact(path) else load(path) for path in paths])
    wanted = ("energy", "force", "virial") if arguments.real_error else ()
    text = ""
    for system in open_systems([arguments.system], Request.of(load(paths[0]).config, wanted)):
        if arguments.atomic and len(set(system.sizes.tolist())) > 1:
            raise ValueError(f"{system.name}: --atomic needs frames of one size, so that the rows are equally long")
        deviations = []
        for first in range(0, system.n_frames, FRAMES_PER_CALL):
            samples = [system.sample(k) for k in range(first, min(first + FRAMES_PER_CALL, system.n_frames))]
            if wanted and (bare := [each.where for each in samples if not each.labels.keys() >= {"energy", "force"}]):
                raise ValueError(f"{bare[0]}: --real_error needs energy and force labels")
            frames, labels = [each.frame for each in samples], [each.labels for each in samples]
            results = committee._compute(frames, False, arguments.relative, arguments.relative_v, labels)
            deviations += [result.deviation for result in results]
        table = deviation_table(deviations, arguments.frequency, arguments.atomic)
        text += deviation_text(table, system.name, arguments.atomic)
        print(f"{system.name}: {len(table)} frames, largest force deviation {table[:, 4].max():.3g}")
    append_text(arguments.output, text)
