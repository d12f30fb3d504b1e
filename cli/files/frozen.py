"""Exports a model under the name that a script for DeePMD-kit expects."""

import shutil
from argparse import Namespace
from pathlib import Path

from ...export.pipeline import export_quickly
from ...runtime.artefact import Artefact, is_artefact
from ...runtime.host.files import atomic_path, check_writable, is_same_file
from ..options import export_options
from .outputs import FROZEN_SUFFIXES, announce, refuse_replacing, sparing_deepmd_model


def frozen_names(arguments: Namespace, suffix: str) -> list[Path]:
    """`arguments.output`, with `suffix` if the name is bare; and the link to it, if there is to be one."""
    name = arguments.output
    if Path(name).suffix in FROZEN_SUFFIXES | {".dpaot"}:
        return [Path(name)]
    if arguments.backend:
        return [Path(name + suffix)]
    # With no backend flag DeePMD-kit writes NAME.pb, so the next line of a script may ask for that.
    return [Path(name + suffix), Path(f"{name}.pb")]


def write_frozen(source: Path, arguments: Namespace, suffix: str, hessian_mode: bool | None = None) -> Artefact:
    target, *links = frozen_names(arguments, suffix)
    if not links:
        return write_artefact(source, target, arguments, hessian_mode)

    link = links[0]
    check_writable(link)
    if not is_same_file(link, target):
        refuse_replacing(source, link)
    artefact = write_artefact(source, target, arguments, hessian_mode)
    with sparing_deepmd_model(link):
        _link(link, target)
    print(f"linked {link} to it")
    return artefact


def write_artefact(source: Path, target: Path, arguments: Namespace, hessian_mode: bool | None = None) -> Artefact:
    if not is_artefact(source):  # an artefact may gain programs in place
        refuse_replacing(source, target)
    with sparing_deepmd_model(target):
        export_quickly(source, target, **export_options(arguments), hessian_mode=hessian_mode, report=print)
    return announce(target)


def _link(link: Path, target: Path) -> None:
    """A hard link, because scripts move and send a model without its twin."""
    with atomic_path(link) as scratch:
        try:
            scratch.hardlink_to(target)
        except OSError:  # a file system without links
            shutil.copyfile(target, scratch)
