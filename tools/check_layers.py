"""Holds the rules of docs/architecture.md that are not about imports. `make lint` runs it on the source folders."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE_FOLDERS = ("cli", "export", "lammps_interface", "model", "runtime")

PARTS = ("descriptor", "fitting_net", "head")  # of a fitted potential
MAY_REACH_INTO_PARTS = ("model/potentials/", "model/descriptors/", "model/heads/", "export/targets/fused/")
HAVE_ANOTHER_HEAD = ("arguments", "order")  # they name the head of a multi-task file

TORCH_PRIVATE = "runtime/torch_private.py"
MAY_NAME_DPA4 = (
    "model/descriptors/dpa4/",
    "model/descriptors/__init__.py",
    "model/heads/__init__.py",
    "model/potentials/__init__.py",
    "model/formats/names.py",
    "runtime/artefact/published.py",
)


def faults_in(name: str, source: str) -> Iterator[str]:
    """`name` is the file's path from the root of the project."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        for fault in _faults_of_node(name, node):
            yield f"{name}:{getattr(node, 'lineno', 1)}: {fault}"
    for node in tree.body if name == TORCH_PRIVATE else ():
        is_public = isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
        if is_public and not re.search(r"(?s)\w.*\n\s*Known on torch \d", ast.get_docstring(node) or ""):
            yield f"{name}:{node.lineno}: give the reason, and then the releases: 'Known on torch ...'"


def _faults_of_node(name: str, node: ast.AST) -> Iterator[str]:
    if _reaches_into_parts(node) and not name.startswith(MAY_REACH_INTO_PARTS):
        yield f"{ast.unparse(node)} reaches into a model; go through `Potential`"
    for dotted in _dotted_names(node):
        if re.match(r"torch\b.*\._(?!_)", dotted) and name != TORCH_PRIVATE:
            yield f"{dotted} is private to torch; call it through {TORCH_PRIVATE}"
        if dotted.startswith("unittest"):
            yield f"{dotted} is for tests"
    if _names_dpa4(node) and not name.startswith(MAY_NAME_DPA4):
        yield "DPA-4 has no special case outside its folder"


def _reaches_into_parts(node: ast.AST) -> bool:
    if not isinstance(node, ast.Attribute) or node.attr not in PARTS:
        return False
    return node.attr != "head" or ast.unparse(node.value) not in (*HAVE_ANOTHER_HEAD, "self")


def _dotted_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [f"{node.module}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
        return [ast.unparse(node)]
    return []


def _names_dpa4(node: ast.AST) -> bool:
    words = [value for _, value in ast.iter_fields(node) if isinstance(value, str)]
    return any(re.search("dpa4(?!c)|sezm", word, re.IGNORECASE) for word in words)


def main(root: Path) -> int:
    paths = [path for folder in SOURCE_FOLDERS for path in sorted((root / folder).rglob("*.py"))]
    faults = [
        fault for path in paths for fault in faults_in(path.relative_to(root).as_posix(), path.read_text("utf-8"))
    ]
    print(*faults, f"{len(paths)} files, {len(faults)} fault(s) in the layers", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parents[1]))
