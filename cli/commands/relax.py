"""`dp relax`."""

import sys
import time
import warnings
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

import ase.io
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian

from ...model.data import Request
from ...model.data.as_atoms import read_atoms, structure_files
from ...model.data.structures.xyz_output import check_xyz_output, writing_xyz
from ...model.training.run.stopping import catching_signals
from ...runtime import Runtime
from ...runtime.info import HOW_TO_NAME, ModelInfo, is_unnamed
from ...runtime.integrations.atoms_inputs import watched_keys
from ...runtime.integrations.opening import open_energy_model
from ...runtime.integrations.relaxation import MOST_ATOMS_FOR_BFGS, OPTIMIZERS, Relaxation, Settings, relax
from ..data_options import add_type_map_option, type_names
from ..files.inputs import model_named
from ..files.overwrites import Files, attempt
from ..options import HEAD_HELP, MODEL_HELP, at_least, finite, positive
from ..streams import printing_at_no_risk

QUIET_SECONDS = 30  # after so long with no structure finished, a line says how they stand
MOST_LISTED = 20
KEYS_OF_EARLIER_LABELS = ("relax_fmax", "relax_error", "relax_unseen", "model", "model_checksum", "model_head")
HEADER = f"{'done':>13} {'number':>7}  {'formula':<18}{'steps':>6}{'energy (eV)':>16}{'fmax (eV/A)':>13}  status"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", required=True, help=MODEL_HELP)
    add("-s", "--structures", "--system", nargs="+", action="extend", required=True, help="files or folders")
    add("-o", "--output", required=True, metavar="OUT.xyz", help="gets every structure, in the order of the input")
    add("--cell", action="store_true", help="relax the cells too")
    add("--fmax", type=positive, default=0.05, metavar="F", help="the largest force, in eV/A (default: 0.05)")
    add("--steps", type=at_least(0), default=500, metavar="N", help="the most for a structure (default: 500)")
    add("--pressure", type=finite, default=0.0, metavar="P", help="in GPa, with --cell (default: 0)")
    add(
        "--optimizer",
        "--optimiser",
        type=str.lower,
        choices=("auto", *OPTIMIZERS),
        default="auto",
        help=f"default: bfgs up to {MOST_ATOMS_FOR_BFGS} atoms, and lbfgs beyond",
    )
    add("--batch-atoms", type=at_least(1), default=2000, metavar="N", help="in one call of the model (default: 2000)")
    add("--head", "--model-branch", help=HEAD_HELP)
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add_type_map_option(parser)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    listed = [file for path in arguments.structures for file in attempt(structure_files, path) or []]
    model = attempt(model_named, arguments.model, arguments.backend)
    return Files([model, *listed], arguments.structures, [arguments.output])


def run(arguments: Namespace) -> int:
    output = Path(arguments.output)
    check_xyz_output(output)
    if arguments.pressure and not arguments.cell:
        raise ValueError("--pressure acts on the cell; add --cell")
    for path in arguments.structures:  # a wrong path is refused before the model is converted
        structure_files(path)
    model = model_named(arguments.model, arguments.backend)
    runtime = open_energy_model(model, arguments.device, "auto", None, arguments.head)
    if is_unnamed(runtime.type_map):
        raise ValueError(f"{model} names no elements; {HOW_TO_NAME}")

    relaxations, n_unread = _read(arguments, runtime._info)
    maker = f"{model.name}, head {arguments.head}" if arguments.head else model.name
    with printing_at_no_risk(), catching_signals() as received:
        _relax(runtime, relaxations, arguments.batch_atoms, received)
        structures = [_with_outcome(each, where, maker, runtime._info) for each, where in relaxations.items()]
        with writing_xyz(output) as file:
            ase.io.write(file, structures, format="extxyz")
        _summarise(output, relaxations, n_unread)
    if received:
        print(f"stopped by a signal; to go on, give {output} to -s, with another -o", file=sys.stderr)
        return 128 + received[0]
    return int(n_unread > 0 or any(each.status == "failed" for each in relaxations))


def _read(arguments: Namespace, info: ModelInfo) -> tuple[dict[Relaxation, str], int]:
    """Each structure with its file and frame, and the number of faults in reading."""
    settings = Settings(arguments.fmax, arguments.steps, arguments.cell, arguments.pressure, arguments.optimizer)
    request = Request(info.type_map, info.cutoff, inputs=info.inputs, type_names=type_names(arguments))
    relaxations, n_unread = {}, 0
    for where, found in read_atoms(arguments.structures, request, watched_keys(info)):
        if isinstance(found, str):
            print(f"left out: {where}: {found}", file=sys.stderr)
            n_unread += 1
        else:
            relaxations[Relaxation(found, settings)] = where
    if not relaxations:
        raise ValueError("no structure could be read")

    constraints = [constraint for each in relaxations for constraint in each.atoms.constraints]
    if lost := {type(each).__name__ for each in constraints if not isinstance(each, FixAtoms | FixCartesian)}:
        message = f"the constraint {', '.join(sorted(lost))} is obeyed, but extended XYZ cannot hold it"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return relaxations, n_unread


def _relax(runtime: Runtime, relaxations: dict[Relaxation, str], batch_atoms: int, received: list[int]) -> None:
    numbers = {each: k for k, each in enumerate(relaxations)}
    n_atoms = sum(len(each.atoms) for each in relaxations)
    print(f"relaxing {len(numbers):,} structure(s) of {n_atoms:,} atoms in all ({runtime.backend}, {runtime.device})")
    print(HEADER)
    n_done = n_calls = 0
    start = last_line = time.monotonic()
    for batch in relax(runtime, list(relaxations), batch_atoms):
        n_calls += sum(each.status != "failed" for each in batch)
        for each in batch:
            if each.status != "running":
                n_done += 1
                print(f"{f'{n_done}/{len(numbers)}':>13} {numbers[each]:>7}  {_row(each)}")
                last_line = time.monotonic()
        if time.monotonic() > last_line + QUIET_SECONDS:
            steps, force = max(each.steps for each in batch), max(each.largest_force for each in batch)
            print(f"{len(batch)} structure(s) are under way, at up to {steps} steps and {force:.3g} eV/A")
            last_line = time.monotonic()
        if received:
            break
    print(f"{n_calls:,} force calls in {time.monotonic() - start:.1f} s")


def _row(relaxation: Relaxation) -> str:
    start = f"{relaxation.atoms.get_chemical_formula():<18}{relaxation.steps:>6}"
    if relaxation.status == "failed":
        return f"{start}{'':>29}  failed: {relaxation.fault}"
    energy = relaxation.atoms.calc.results["energy"]
    return f"{start}{energy:>16.6f}{relaxation.largest_force:>13.3g}  {relaxation.status}"


def _with_outcome(relaxation: Relaxation, where: str, maker: str, info: ModelInfo) -> Atoms:
    atoms = relaxation.atoms
    if str(atoms.info.get("labels")) == "model-labelled":
        for key in KEYS_OF_EARLIER_LABELS:
            atoms.info.pop(key, None)
    atoms.info |= {"labels": "model-labelled", "relax_model": maker}
    is_cut_short = relaxation.status in ("waiting", "running")
    atoms.info["relax_status"] = "stopped" if is_cut_short else relaxation.status
    atoms.info["relax_steps"] = relaxation.steps
    atoms.info.setdefault("relax_source", where)
    if relaxation.fault:
        atoms.info["relax_error"] = relaxation.fault
    elif atoms.calc is not None:
        atoms.info["relax_fmax"] = relaxation.largest_force
    if atoms.calc is not None and "force_mag" in atoms.calc.results:  # ASE writes only results that it knows
        atoms.arrays["force_mag"] = atoms.calc.results["force_mag"]
    if unseen := {info.type_map[t] for t in info.unseen_types}.intersection(atoms.get_chemical_symbols()):
        atoms.info["relax_unseen"] = ",".join(sorted(unseen))
    for key, value in atoms.info.items():
        if isinstance(value, str):  # a line break would end the frame's second line
            atoms.info[key] = " ".join(value.splitlines())
    return atoms


def _summarise(output: Path, relaxations: dict[Relaxation, str], n_unread: int) -> None:
    for status in ("unconverged", "failed"):
        lines = [
            f"{status}: number {k} ({where}): {each.fault or f'{each.largest_force:.3g} eV/A after {each.steps} steps'}"
            for k, (each, where) in enumerate(relaxations.items())
            if each.status == status
        ]
        if len(lines) > MOST_LISTED:
            lines[MOST_LISTED:] = [f"{status}: {len(lines) - MOST_LISTED} more; see relax_status in {output}"]
        for line in lines:
            print(line, file=sys.stderr)
    counts = Counter(each.atoms.info["relax_status"] for each in relaxations)
    tally = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
    left_out = f"; {n_unread:,} part(s) of the input could not be read, and are left out" if n_unread else ""
    print(f"wrote {output}: {tally}{left_out}")
