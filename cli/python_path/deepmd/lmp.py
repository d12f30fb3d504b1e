"""Older releases of DeePMD-kit have their entry point for LAMMPS in this module."""

from .lmp_check_build import get_op_dir

__all__ = ["get_op_dir"]
