"""`dp change-bias`."""

from argparse import Namespace
from pathlib import Path

from ..model import load
from ..model.formats import find_model, save
from ..model.training.bias import refit_bias, set_bias
from ..runtime.files import check_writable
from .test import data_paths


def run(arguments: Namespace) -> None:
    source = find_model(arguments.model)
    target = Path(arguments.output or source.with_name(f"{source.stem}_updated.pt"))
    check_writable(target)
    if target.exists() and target.samefile(source):
        raise ValueError(f"the output would replace {source}; give another name with -o")
    model = load(source, arguments.model_branch)
    before = model.head.out_bias.clone()
    if arguments.bias_value:
        set_bias(model, arguments.bias_value)
    else:
        refit_bias(model, data_paths(arguments), arguments.numb_batch, residual=arguments.mode == "change")
    save(target, model)
    for name, *rows in zip(model.type_map, before.tolist(), model.head.out_bias.tolist(), strict=True):
        print(f"{name:<4}", " -> ".join(" ".join(f"{value:.8f}" for value in row) for row in rows))
    print(f"wrote {target}, a checkpoint; dp-export makes an artefact of it")
