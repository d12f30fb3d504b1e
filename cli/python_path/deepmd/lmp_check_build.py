"""Where DeePMD-kit is installed, its entry point makes `import lammps` call `get_op_dir`."""

from pathlib import Path


def get_op_dir() -> str:
    """A folder without plugins. dpaot's own entry point supplies `pair_style deepmd`."""
    return str(Path(__file__).parent)
