"""`pair_style deepmd` for LAMMPS, as a plugin."""

__all__: list[str] = []
