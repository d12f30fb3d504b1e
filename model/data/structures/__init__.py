"""Readers of structure files and of the outputs of DFT codes."""
