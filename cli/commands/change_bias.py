"""`dp change-bias`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...model.formats import ModelFile, save
from ...model.training.bias import offsets_of, refit_bias, set_bias
from ...runtime.artefact.published import folder_for_outputs
from ...runtime.host.files import check_writable
from ..files.inputs import data_paths, model_named
from ..files.outputs import sparing_deepmd_model
from ..files.overwrites import Files, attempt, data_listed
from ..options import DATA_HELP, DATAFILE_HELP, HEAD_HELP, MODEL_HELP, at_least


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    source = parser.add_mutually_exclusive_group().add_argument
    source("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    source("-f", "--datafile", help=DATAFILE_HELP)
    source("-b", "--bias-value", type=float, nargs="+", metavar="VALUE", help="the offsets, in type_map's order")
    add("-m", "--mode", choices=("change", "set"), default="change", help="fit the error (default), or the labels")
    add("-n", "--numb-batch", type=at_least(0), default=0, metavar="N", help="frames of each system (default: all)")
    add("-o", "--output", help="the new checkpoint (default: MODEL_updated.pt, or .pb for a graph)")
    add("--model-branch", "--head", metavar="HEAD", help=HEAD_HELP)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    source = attempt(model_named, arguments.model, arguments.backend)
    data = [] if arguments.bias_value else data_listed(data_paths, arguments, arguments.datafile)
    return Files([source, arguments.datafile], data, [source and _target(source, arguments)])


def _target(source: Path, arguments: Namespace) -> Path:
    suffix = ".pb" if source.suffix == ".pb" else ".pt"  # the name that a script expects next
    return Path(arguments.output or folder_for_outputs(source) / f"{source.stem}_updated{suffix}")


def run(arguments: Namespace) -> None:
    source = model_named(arguments.model, arguments.backend)
    target = _target(source, arguments)
    check_writable(target)
    file = ModelFile(source)
    head = file.choose(arguments.model_branch) if file.heads else arguments.model_branch
    model = file.model(head)
    before = offsets_of(model).clone()
    if arguments.bias_value:
        set_bias(model, arguments.bias_value)
    else:
        refit_bias(model, data_paths(arguments), arguments.numb_batch, residual=arguments.mode == "change")
    with sparing_deepmd_model(target):
        if file.has_own_heads:
            save(target, {name: model if name == head else file.model(name) for name in file.heads})
        else:
            save(target, model)
    for name, *rows in zip(model.type_map, before.tolist(), offsets_of(model).tolist(), strict=True):
        print(f"{name:<4}", " -> ".join(" ".join(f"{value:.8f}" for value in row) for row in rows))
    print(f"wrote {target}, a checkpoint of dpaot")
