"""`dp pretrained`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...runtime.artefact import published


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("download", "list"), help="fetch a model and print its path, or list the models")
    add("name", nargs="?", help="the model to download, in any letter case")
    add("--cache-dir", metavar="DIR", help="default: ~/.cache/deepmd/pretrained/models")
    parser.epilog = "A name also works in place of a model file. HF_ENDPOINT chooses a mirror."
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    folder = Path(arguments.cache_dir).expanduser() if arguments.cache_dir else published.default_folder()
    if arguments.action == "list":
        if arguments.name:
            raise ValueError("list takes no name; leave it out")
        _list(folder)
        return

    if not arguments.name:
        raise ValueError("download needs the name of a model; `dp pretrained list` has them")
    model = published.named(arguments.name)
    if model is None:
        remedy = published.hint_for(arguments.name) or "; `dp pretrained list` has the names"
        raise ValueError(f"there is no model '{arguments.name}'{remedy}")
    published.state_licence(model)
    print(published.download(model, folder))


def _list(folder: Path) -> None:
    rows = [("name", "licence", "file")]
    for model in published.MODELS:
        path = folder / model.local_file
        lacking = "wrong checksum" if path.exists() else "not downloaded"
        rows.append((model.name, model.licence, str(path) if model.is_at(path) else lacking))
    for name, licence, file in rows:
        print(f"{name:<29}{licence:<41}{file}")
