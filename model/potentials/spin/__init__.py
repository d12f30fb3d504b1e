"""Models whose energy also depends on the magnetic moment of each atom."""
