"""Energies of pairs of atoms, which are added to a net's or take its place at short range. All are in float64."""
