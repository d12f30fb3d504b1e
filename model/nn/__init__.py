"""Layers and nets, which know nothing of atoms."""
