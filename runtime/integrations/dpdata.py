"""dpdata's driver."""
